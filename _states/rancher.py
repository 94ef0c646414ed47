"""Rancher custom clusters. Each state reads pillar ``rancher``, so no rendered state holds a secret."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__) as _imports:
    from saltext_estate.core.output.results import state_return
    from saltext_estate.core.plan import edits
    from saltext_estate.rancher import clusters, kubeconfig, nodes, pillar
    from saltext_estate.rancher.manager import Manager

__context__: Any
__opts__: dict[str, Any]
__pillar__: Any
__salt__: Any


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


def _converge(name: str, step: Callable[[Manager, edits.Edits], str | None]) -> dict[str, Any]:
    manager = Manager(__pillar__.value(), __opts__, __salt__.value(), __context__)
    test = bool(__opts__["test"])
    return state_return(name, test, lambda: edits.converge(lambda made: step(manager, made), test))


def checked(name: str) -> dict[str, Any]:
    """
    Check the whole pillar, and fail with every error before anything changes.

    .. code-block:: yaml

        rancher-checked:
          rancher.checked: []
    """

    def check(manager: Manager, made: edits.Edits) -> str:
        pillar.load(manager.pillar, manager.resolve)
        return "The pillar is sound."

    return _converge(name, check)


def cluster_present(name: str) -> dict[str, Any]:
    """
    Ensure the cluster with its declared keys. A change that would need a new cluster fails.

    .. code-block:: yaml

        workers:
          rancher.cluster_present: []
    """
    return _converge(name, lambda manager, made: clusters.ensure_present(manager, name, made))


def cluster_absent(name: str) -> dict[str, Any]:
    """
    Ensure that the custom cluster is gone, if ``allow_delete`` names it. Its hosts keep their data.

    .. code-block:: yaml

        workers:
          rancher.cluster_absent: []
    """
    return _converge(name, lambda manager, made: clusters.ensure_absent(manager, name, made))


def node_registered(name: str, cluster: str) -> dict[str, Any]:
    """
    Ensure a node's labels and taints. If it has not registered, this fails, unless it is this very minion.

    .. code-block:: yaml

        node-1:
          rancher.node_registered:
            - cluster: workers
    """
    return _converge(name, lambda manager, made: nodes.ensure_registered(manager, cluster, name, made))


def cluster_active(name: str) -> dict[str, Any]:
    """
    Wait until the cluster is active. At the deadline, fail with what Rancher says.

    .. code-block:: yaml

        workers:
          rancher.cluster_active: []
    """
    return _converge(name, lambda manager, made: clusters.wait_until_active(manager, name, made))


def kubeconfig_managed(name: str, path: str | None = None) -> dict[str, Any]:
    """
    Ensure a kubeconfig that only its owner can read. Near its end it is renewed, and the old token revoked.

    .. code-block:: yaml

        workers:
          rancher.kubeconfig_managed:
            - path: /root/workers.yaml
    """
    return _converge(name, lambda manager, made: kubeconfig.managed(manager, name, path, made))


def mod_watch(name: str, sfun: str, **kwargs: Any) -> dict[str, Any]:
    """Just after a change, a cluster can still look active, so ``cluster_active`` then looks for longer."""
    if sfun != "cluster_active":
        return {"name": name, "result": True, "changes": {}, "comment": "Already as declared."}
    return _converge(
        name, lambda manager, made: clusters.wait_until_active(manager, name, made, is_moving=True)
    )
