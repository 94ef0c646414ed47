"""
Inspects Rancher custom clusters. Run these functions on the minion that has pillar ``rancher``.

The API key must be unscoped. Except for ``settings``, each function renders pillar afresh.
"""

from __future__ import annotations

from functools import partial as _partial
from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__) as _imports:
    from saltext_estate.core.config import validation
    from saltext_estate.core.errors import as_salt_error
    from saltext_estate.core.plan.recorder import Recorder
    from saltext_estate.core.runtime import pillar_loader
    from saltext_estate.rancher import clusters as _clusters
    from saltext_estate.rancher import handlers, lookup, pillar
    from saltext_estate.rancher import kubeconfig as _kubeconfig
    from saltext_estate.rancher import nodes as _nodes
    from saltext_estate.rancher.join import tokens
    from saltext_estate.rancher.manager import Manager
    from saltext_estate.rancher.rollout import snapshots as _snapshots

__grains__: dict[str, Any]
__opts__: dict[str, Any]
__pillar__: Any
__salt__: Any


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


def _manager() -> Manager:
    fresh_pillar = pillar_loader.render_pillar(__opts__, __grains__, __opts__["id"])
    return Manager(fresh_pillar, __opts__, __salt__.value(), {})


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


def snapshots(name: str) -> dict[str, Any]:
    """
    Return a cluster's etcd snapshots by name, each with when it was ``created``, its version and ``status``.

    CLI Example:

    .. code-block:: bash

        salt infra rancher.snapshots workers
    """
    with as_salt_error():
        client = _manager().client
        existing = _snapshots.fetch_snapshots(client, lookup.require_cluster(client, str(name)))
        return {snapshot_name: snapshot._asdict() for snapshot_name, snapshot in existing.items()}


def node_command(name: str, reveal: bool = False) -> str:
    """
    Return the command that registers a node with the cluster ``name``, without the flags for its roles.

    Its secrets are masked. ``reveal=True`` shows them, which also puts them in the job cache.

    CLI Example:

    .. code-block:: bash

        salt infra rancher.node_command workers
    """
    with as_salt_error():
        reveal = validation.parse_argument("reveal", validation.parse_flag, reveal)
        return tokens.fetch_node_command(_manager(), str(name), reveal)


def kubeconfig(name: str, path: str | None = None, test: bool = False) -> dict[str, Any]:
    """
    Write a kubeconfig for the cluster ``name`` to ``path`` on the minion, unless a valid one is there.

    ``path`` defaults to the cluster's ``kubeconfig`` in pillar. The content is never returned.

    CLI Example:

    .. code-block:: bash

        salt infra rancher.kubeconfig workers path=/root/workers.yaml
    """
    with as_salt_error():
        dry_run = validation.parse_argument("test", validation.parse_flag, test)
        step = _partial(_kubeconfig.ensure_kubeconfig, _manager(), str(name), path)
        return Recorder(pillar.KEY, str(name), dry_run).run(step).to_salt()


def settings() -> dict[str, Any]:
    """
    Return each cluster's ``ensure``, its ``nodes`` and whether it has a ``kubeconfig``, for the formula.

    None of this is a secret.

    CLI Example:

    .. code-block:: bash

        salt infra rancher.settings
    """
    return pillar.formula_settings(__pillar__.value())


def duty(name: str, given: dict[str, Any] | None = None) -> dict[str, Any]:
    """
    Run one step of ``salt-run rancher.provision`` on this minion. This function is internal to the runner.

    ``name`` is the step, and ``given`` holds its arguments.

    CLI Example:

    .. code-block:: bash

        salt node-1 rancher.duty facts given="{kind: rke2}"
    """
    with as_salt_error():
        return handlers.dispatch(_manager(), name, given or {})
