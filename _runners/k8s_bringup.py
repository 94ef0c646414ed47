"""
Bring up a Kubernetes cluster, and keep it.

Each function reads ``k8s_bringup:run`` from the pillar of the master's id, or of ``pillar_id``. A
``controller`` that it does not name is a cluster of its own. ``test`` checks everything, and changes nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import saltext_estate
from saltext_estate.core.runtime.runner_arguments import make_argument_checker

# Salt loads every runner for each call, so a function imports what only it needs.
with saltext_estate.ImportGuard(__file__) as _imports:
    saltext_estate.require_packages("filelock")
    from saltext_estate.core.output.results import Report, runner_return
    from saltext_estate.core.runtime import run_history

if TYPE_CHECKING:
    from saltext_estate.k8s_bringup.runner.maintenance.operation import Operation

__context__: dict[str, Any]
__opts__: dict[str, Any]

__user__ = ""  # Salt sets it for a call that it runs as a job
_checked = make_argument_checker("k8s_bringup", lambda: __context__)


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


@_checked
def run(
    controller: str | None = None,
    approve: str | list[str] | None = None,
    pillar_id: str | None = None,
    test: bool = False,
) -> dict[str, Any]:
    """
    Bring up the controllers one by one, then join the workers of ``k8s_bringup:run:waves``. A rerun resumes.

    ``approve`` names the gated waves that may start. ``test`` creates no join token.

    CLI Example:

    .. code-block:: bash

        salt-run k8s_bringup.run test=True
        salt-run k8s_bringup.run controller-0
    """
    from saltext_estate.k8s_bringup.runner import bringup

    arguments = {"controller": controller, "approve": approve, "pillar_id": pillar_id}
    recorder = run_history.RunRecorder(__opts__, __user__, "k8s_bringup.run", test, **arguments)
    return runner_return(
        __context__, recorder.wrap(lambda: bringup.run(__opts__, controller, pillar_id, approve, test))
    )


def _maintain(
    function: str,
    work: Callable[[Operation], Report],
    controller: Any,
    pillar_id: Any,
    test: Any,
    **arguments: Any,
) -> dict[str, Any]:
    from saltext_estate.k8s_bringup.runner.maintenance import operation

    runner = f"k8s_bringup.{function}"

    def run_work() -> Report:
        with operation.start(__opts__, runner, controller, pillar_id, test) as started:
            return work(started)

    recorder = run_history.RunRecorder(
        __opts__, __user__, runner, test, controller=controller, pillar_id=pillar_id, **arguments
    )
    return runner_return(__context__, recorder.wrap(run_work))


@_checked
def upgrade(
    approve: str | list[str] | None = None,
    controller: str | None = None,
    pillar_id: str | None = None,
    test: bool = False,
) -> dict[str, Any]:
    """
    Upgrade to pillar's ``kubernetes_version``: the controllers singly, then the workers in their waves.

    It takes a snapshot first, drains each node, and stops at the first that does not come back. A rerun
    resumes. ``approve`` names the gated waves that may start.

    CLI Example:

    .. code-block:: bash

        salt-run k8s_bringup.upgrade test=True
        salt-run k8s_bringup.upgrade
    """
    from saltext_estate.k8s_bringup.runner.maintenance import upgrade as _upgrade

    return _maintain(
        "upgrade",
        lambda started: _upgrade.upgrade(started, approve),
        controller,
        pillar_id,
        test,
        approve=approve,
    )


@_checked
def renew_certificates(
    force: bool = False, controller: str | None = None, pillar_id: str | None = None, test: bool = False
) -> dict[str, Any]:
    """
    Renew kubeadm's certificates and kubeconfigs, and restart the control plane, one controller at a time.

    Without ``force``, it leaves a controller whose certificates have more than ``renew_days`` left.

    CLI Example:

    .. code-block:: bash

        salt-run k8s_bringup.renew_certificates
    """
    from saltext_estate.k8s_bringup.runner.maintenance import renewal

    return _maintain(
        "renew_certificates",
        lambda started: renewal.renew(started, force),
        controller,
        pillar_id,
        test,
        force=force,
    )


@_checked
def snapshot(
    controller: str | None = None, pillar_id: str | None = None, test: bool = False
) -> dict[str, Any]:
    """
    Save etcd and the PKI on each controller, and verify the files.

    CLI Example:

    .. code-block:: bash

        salt-run k8s_bringup.snapshot
    """
    from saltext_estate.k8s_bringup.runner.maintenance import backups

    return _maintain("snapshot", backups.snapshot, controller, pillar_id, test)


@_checked
def restore(
    snapshot: str,
    confirm: str | None = None,
    controller: str | None = None,
    pillar_id: str | None = None,
    test: bool = False,
) -> dict[str, Any]:
    """
    Bring all controllers back from a ``snapshot``. ``confirm`` must repeat its name.

    CLI Example:

    .. code-block:: bash

        salt-run k8s_bringup.restore 20270104T090000Z-manual test=True
    """
    from saltext_estate.k8s_bringup.runner.maintenance import backups

    return _maintain(
        "restore",
        lambda started: backups.restore(started, snapshot, confirm),
        controller,
        pillar_id,
        test,
        snapshot=snapshot,
    )


@_checked
def remove_node(
    node: str,
    minion: str | None = None,
    controller: str | None = None,
    pillar_id: str | None = None,
    test: bool = False,
) -> dict[str, Any]:
    """
    Drain a ``node``, take it out of etcd, reset its host, and delete it. A dead host is left as it is.

    ``minion`` is needed only if the pack does not know the node, and its minion has another name.

    CLI Example:

    .. code-block:: bash

        salt-run k8s_bringup.remove_node worker-3 test=True
    """
    from saltext_estate.k8s_bringup.runner.maintenance import node_removal

    return _maintain(
        "remove_node",
        lambda started: node_removal.remove(started, node, minion),
        controller,
        pillar_id,
        test,
        node=node,
        minion=minion,
    )


@_checked
def status(controller: str | None = None, pillar_id: str | None = None) -> dict[str, Any]:
    """
    Show the nodes, the pods that are not Ready with their reasons, and when the certificates expire.

    CLI Example:

    .. code-block:: bash

        salt-run k8s_bringup.status
    """
    from saltext_estate.k8s_bringup.runner import status_table

    return runner_return(__context__, lambda: status_table.build_report(__opts__, controller, pillar_id))
