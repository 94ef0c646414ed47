"""Rolls the monky-deployd pull agent out in waves."""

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
_check_arguments = make_argument_checker("deployd", lambda: __context__)


def __virtual__() -> str | tuple[bool, str]:
    return _imports.virtual()


@_check_arguments
def rollout(
    approve: str | list[str] | None = None, pillar_id: str | None = None, test: bool = False
) -> dict[str, Any]:
    """
    Bring the hosts of ``deployd:rollout:waves`` to the state in their pillar, wave by wave. A rerun resumes.

    The settings come from the pillar of the master's id, or of ``pillar_id``. ``approve`` names the
    gated waves that may start. ``test`` shows what would change, and mints and downloads nothing.

    CLI Example:

    .. code-block:: bash

        salt-run deployd.rollout test=True
        salt-run deployd.rollout approve=last
    """
    from saltext_estate.deployd.rollout import runner as rollout_runner

    recorder = run_history.RunRecorder(
        __opts__, __user__, "deployd.rollout", test, approve=approve, pillar_id=pillar_id
    )
    return runner_return(
        __context__, recorder.wrap(lambda: rollout_runner.run_rollout(__opts__, pillar_id, approve, test))
    )


@_check_arguments
def fleet(
    tgt: str | list[str] | None = None, tgt_type: str = "glob", pillar_id: str | None = None
) -> dict[str, Any]:
    """
    Show each host's version and health.

    Without ``tgt``, it shows every host that is in a wave or has pillar ``deployd``.

    CLI Example:

    .. code-block:: bash

        salt-run deployd.fleet
    """
    from saltext_estate.deployd.rollout import fleet_status

    return runner_return(__context__, lambda: fleet_status.report_fleet(__opts__, tgt, tgt_type, pillar_id))
