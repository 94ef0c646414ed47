"""Bring up a Kubernetes controller, and join its workers in waves."""

from __future__ import annotations

from typing import Any

import saltext_estate
from saltext_estate.core.runtime.runner_arguments import make_argument_checker

with saltext_estate.ImportGuard(__file__) as _imports:
    from saltext_estate.core.output.results import runner_return
    from saltext_estate.core.runtime import run_history
    from saltext_estate.k8s_bringup.runner import bringup, status_table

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
    Bring up the controller step by step, then join the workers of ``k8s_bringup:run:waves``. A rerun resumes.

    The settings come from the pillar of the master's id, or of ``pillar_id``. A ``controller`` that they do
    not name is brought up alone. ``approve`` names the gated waves that may start. ``test`` shows what would
    change, and creates no join token.

    CLI Example:

    .. code-block:: bash

        salt-run k8s_bringup.run test=True
        salt-run k8s_bringup.run controller-0
    """
    arguments = {"controller": controller, "approve": approve, "pillar_id": pillar_id}
    recorder = run_history.RunRecorder(__opts__, __user__, "k8s_bringup.run", test, **arguments)
    return runner_return(
        __context__, recorder.wrap(lambda: bringup.run(__opts__, controller, pillar_id, approve, test))
    )


@_checked
def status(controller: str | None = None, pillar_id: str | None = None) -> dict[str, Any]:
    """
    Show the nodes, the pods that are not Ready with their reasons, and when the certificates expire.

    CLI Example:

    .. code-block:: bash

        salt-run k8s_bringup.status
    """
    return runner_return(__context__, lambda: status_table.build_report(__opts__, controller, pillar_id))
