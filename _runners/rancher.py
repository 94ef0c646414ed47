"""Provisions Rancher custom clusters, and takes and restores their etcd snapshots."""

from __future__ import annotations

from typing import Any

import saltext_estate
from saltext_estate.core.runtime.runner_arguments import make_argument_checker

# Salt loads every runner for each call, so a function imports what only it needs.
with saltext_estate.ImportGuard(__file__) as _imports:
    saltext_estate.require_packages("filelock")
    from saltext_estate.core.output.results import runner_return
    from saltext_estate.core.runtime import run_history

__context__: dict[str, Any]
__opts__: dict[str, Any]

__user__ = ""  # Salt sets it for a call that it runs as a job
_checked = make_argument_checker("rancher", lambda: __context__)


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


@_checked
def provision(
    manager: str | None = None,
    clusters: str | list[str] | None = None,
    accept_keys: bool = False,
    test: bool = False,
) -> dict[str, Any]:
    """
    Build the Rancher clusters that pillar declares, or only those in ``clusters``.

    For each cluster, this creates the VMs, waits for their minions, creates the cluster, registers its nodes,
    waits until it is active, and writes its kubeconfig. It also upgrades, and restarts the nodes that
    ``allow_restart`` names. A rerun resumes. Nothing is ever deleted or replaced.

    ``manager`` names the minion with pillar ``rancher``, and is needed only if several have it. With
    ``accept_keys``, a pending minion key is accepted if the QEMU guest agent finds it in the node's VM.

    CLI Example:

    .. code-block:: bash

        salt-run rancher.provision test=True
        salt-run rancher.provision infra clusters=workers accept_keys=True
    """
    from saltext_estate.rancher.runner import provision as _provision

    arguments = {"manager": manager, "clusters": clusters, "accept_keys": accept_keys}
    recorder = run_history.RunRecorder(__opts__, __user__, "rancher.provision", test, **arguments)
    return runner_return(
        __context__,
        recorder.wrap(lambda: _provision.provision(__opts__, manager, clusters, accept_keys, test)),
    )


@_checked
def snapshot(cluster: str, manager: str | None = None, test: bool = False) -> dict[str, Any]:
    """
    Take an etcd snapshot on each etcd node of a cluster, and wait until Rancher lists it.

    CLI Example:

    .. code-block:: bash

        salt-run rancher.snapshot workers
    """
    from saltext_estate.rancher.runner import etcd

    recorder = run_history.RunRecorder(
        __opts__, __user__, "rancher.snapshot", test, cluster=cluster, manager=manager
    )
    return runner_return(__context__, recorder.wrap(lambda: etcd.snapshot(__opts__, cluster, manager, test)))


@_checked
def restore(
    cluster: str, snapshot: str, manager: str | None = None, confirm: str | None = None, test: bool = False
) -> dict[str, Any]:
    """
    Restore a cluster's etcd from a ``snapshot``, with the Kubernetes version of that time.

    The cluster is down meanwhile, and loses every later change. ``confirm`` must be its name.
    ``rancher.snapshots`` lists the snapshots. After an interruption, the same command waits for the restore.

    CLI Example:

    .. code-block:: bash

        salt-run rancher.restore workers SNAPSHOT test=True
        salt-run rancher.restore workers SNAPSHOT confirm=workers
    """
    from saltext_estate.rancher.runner import etcd

    arguments = {"cluster": cluster, "snapshot": snapshot, "manager": manager}
    recorder = run_history.RunRecorder(__opts__, __user__, "rancher.restore", test, **arguments)
    return runner_return(
        __context__, recorder.wrap(lambda: etcd.restore(__opts__, cluster, snapshot, manager, confirm, test))
    )
