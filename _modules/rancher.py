"""
Rancher custom clusters, from the minion that has pillar ``rancher``. Its API key needs to be unscoped.

Except for ``settings``, these functions render pillar afresh.
"""

from __future__ import annotations

from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__) as _imports:
    from saltext_estate.core.config import validation
    from saltext_estate.core.errors import as_salt_error
    from saltext_estate.core.plan import edits
    from saltext_estate.core.runtime import pillar_loader
    from saltext_estate.rancher import clusters as _clusters
    from saltext_estate.rancher import handlers, pillar
    from saltext_estate.rancher import kubeconfig as _kubeconfig
    from saltext_estate.rancher import nodes as _nodes
    from saltext_estate.rancher.join import tokens
    from saltext_estate.rancher.manager import Manager

__grains__: dict[str, Any]
__opts__: dict[str, Any]
__pillar__: Any
__salt__: Any


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


def _manager() -> Manager:
    return Manager(
        pillar_loader.render_pillar(__opts__, __grains__, __opts__["id"]), __opts__, __salt__.value(), {}
    )


def clusters() -> dict[str, Any]:
    """
    Return every cluster by name, with its ``id``, ``type``, ``state``, version and number of ``nodes``.

    CLI Example:

    .. code-block:: bash

        salt infra rancher.clusters
    """
    with as_salt_error():
        return _clusters.list_clusters(_manager().client)


def nodes(name: str) -> dict[str, Any]:
    """
    Return a cluster's nodes by name, each with its ``roles``, ``state``, ``message`` and ``address``.

    CLI Example:

    .. code-block:: bash

        salt infra rancher.nodes workers
    """
    with as_salt_error():
        return _nodes.list_nodes(_manager(), str(name))


def node_command(name: str, reveal: bool = False) -> str:
    """
    Return the command that registers a node, less its roles. ``reveal`` puts its token in the job cache too.

    CLI Example:

    .. code-block:: bash

        salt infra rancher.node_command workers
    """
    with as_salt_error():
        return tokens.node_command(
            _manager(), str(name), validation.parse_argument("reveal", validation.parse_flag, reveal)
        )


def kubeconfig(name: str, path: str | None = None, test: bool = False) -> dict[str, Any]:
    """
    Ensure a good kubeconfig at ``path`` on the minion, by default the one in pillar. It is never returned.

    CLI Example:

    .. code-block:: bash

        salt infra rancher.kubeconfig workers path=/root/workers.yaml
    """
    with as_salt_error():
        dry = validation.parse_argument("test", validation.parse_flag, test)
        return dict(edits.converge(lambda made: _kubeconfig.managed(_manager(), str(name), path, made), dry))


def settings() -> dict[str, Any]:
    """
    Return what the formula needs of each cluster. None of it is a secret.

    CLI Example:

    .. code-block:: bash

        salt infra rancher.settings
    """
    return pillar.for_formula(__pillar__.value())


def duty(name: str, given: dict[str, Any] | None = None) -> dict[str, Any]:
    """
    Do this minion's part in ``salt-run rancher.provision``. It is of no use by hand.

    CLI Example:

    .. code-block:: bash

        salt node-1 rancher.duty facts given="{kind: rke2}"
    """
    with as_salt_error():
        return handlers.do(_manager(), name, given or {})
