"""
Manages Rancher custom clusters, their nodes and their kubeconfigs.

Each state reads pillar ``rancher`` itself, so no rendered state holds a secret.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import saltext_estate

with saltext_estate.ImportGuard(__file__) as _imports:
    from saltext_estate.core.output.results import state_return
    from saltext_estate.core.plan.recorder import Recorder
    from saltext_estate.rancher import clusters, kubeconfig, nodes, pillar
    from saltext_estate.rancher.maintenance import node_removal
    from saltext_estate.rancher.manager import Manager
    from saltext_estate.rancher.removal import deletion
    from saltext_estate.rancher.rollout import readiness

__context__: Any
__opts__: dict[str, Any]
__pillar__: Any
__salt__: Any


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


def _run_state(
    name: str, step: Callable[[Manager, Recorder], str | None], cluster: str = ""
) -> dict[str, Any]:
    """Run ``step``, and turn its changes or its error into the return of the state ``name``."""
    manager = Manager(__pillar__.value(), __opts__, __salt__.value(), __context__)
    test = bool(__opts__["test"])
    recorder = Recorder(pillar.KEY, cluster or name, test)
    return state_return(name, test, lambda: recorder.run(lambda _: step(manager, recorder)).to_salt())


def checked(name: str) -> dict[str, Any]:
    """
    Check the whole pillar, and fail with every error before anything changes.

    It warns of each cluster that has left pillar.

    .. code-block:: yaml

        rancher-checked:
          rancher.checked: []
    """

    def check(manager: Manager, recorder: Recorder) -> str:
        config = pillar.load(manager.pillar, manager.resolve_sdb)
        recorder.warnings += deletion.note_dropped(manager, config, recorder.dry_run)
        return "The pillar is valid."

    return _run_state(name, check)


def cluster_present(name: str) -> dict[str, Any]:
    """
    Ensure that the cluster exists as pillar declares it. A change that would need a new cluster fails.

    .. code-block:: yaml

        workers:
          rancher.cluster_present: []
    """

    def converge(manager: Manager, recorder: Recorder) -> None:
        clusters.ensure_present(manager, name, recorder)
        node_removal.note_leaving(manager, name, recorder)

    return _run_state(name, converge)


def cluster_absent(name: str) -> dict[str, Any]:
    """
    Ensure that the custom cluster and its kubeconfig are gone, if ``allow_delete`` names it.

    .. code-block:: yaml

        workers:
          rancher.cluster_absent: []
    """
    return _run_state(name, lambda manager, recorder: deletion.ensure_absent(manager, name, recorder))


def node_registered(name: str, cluster: str) -> dict[str, Any]:
    """
    Ensure that a node is registered with ``cluster``, and has its declared labels and taints.

    This state can register only the minion that it runs on. For any other node that has not registered,
    it fails: use ``salt-run rancher.provision``.

    .. code-block:: yaml

        node-1:
          rancher.node_registered:
            - cluster: workers
    """
    return _run_state(
        name, lambda manager, recorder: nodes.ensure_registered(manager, cluster, name, recorder), cluster
    )


def cluster_active(name: str) -> dict[str, Any]:
    """
    Wait until the cluster is active, and all nodes run its version. At the deadline, fail with the reason.

    .. code-block:: yaml

        workers:
          rancher.cluster_active: []
    """
    return _run_state(name, lambda manager, recorder: readiness.wait_until_active(manager, name, recorder))


def kubeconfig_managed(name: str, path: str | None = None) -> dict[str, Any]:
    """
    Ensure that ``path`` holds a valid kubeconfig for the cluster, which only its owner can read.

    It is renewed shortly before it expires, and the old token is then revoked.

    .. code-block:: yaml

        workers:
          rancher.kubeconfig_managed:
            - path: /root/workers.yaml
    """
    return _run_state(
        name, lambda manager, recorder: kubeconfig.ensure_kubeconfig(manager, name, path, recorder)
    )


def mod_watch(name: str, sfun: str, **kwargs: Any) -> dict[str, Any]:
    """Make ``cluster_active`` check for longer after a change, when a cluster can still appear active."""
    if sfun != "cluster_active":
        return {"name": name, "result": True, "changes": {}, "comment": "Already as declared."}
    return _run_state(
        name,
        lambda manager, recorder: readiness.wait_until_active(manager, name, recorder, recently_changed=True),
    )
