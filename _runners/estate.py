"""Commands for the estate as a whole."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import saltext_estate
from saltext_estate.core.output.results import Report, runner_return
from saltext_estate.core.runtime.runner_arguments import make_argument_checker
from saltext_estate.estate.doctor import runner as _doctor

with saltext_estate.ImportGuard(__file__) as _imports:
    from saltext_estate.core.runtime.run_history import RunRecorder
    from saltext_estate.estate import scope
    from saltext_estate.estate.apply import runner as _runner
    from saltext_estate.estate.history import listing
    from saltext_estate.estate.pillar_checks import runner
    from saltext_estate.estate.plan import runner as plan_runner
    from saltext_estate.estate.status import runner as status_runner

__context__: dict[str, Any]
__opts__: dict[str, Any]

__user__ = ""  # Salt sets it for a call that it runs as a job
_checked = make_argument_checker("estate", lambda: __context__)
_TABLE = "estate_plan"


def __virtual__() -> str:
    """It always loads, so that ``doctor`` can say what is wrong. The other functions refuse instead."""
    return "estate"


def _answer(work: Callable[[], Report], outputter: str = "estate") -> dict[str, Any]:
    problem = _imports.problem()
    if problem:
        return runner_return(__context__, lambda: Report("failed", f"{problem} See estate.doctor.", {}, []))
    return runner_return(__context__, work, outputter)


def _recorded(name: str, work: Callable[[], Report], **given: Any) -> dict[str, Any]:
    return _answer(lambda: RunRecorder(__opts__, __user__, f"estate.{name}", **given).wrap(work)(), _TABLE)


@_checked
def validate(tgt: str | list[str] = "*", tgt_type: str = "glob") -> dict[str, Any]:
    """
    Check the pillar of the targeted minions on the master, so it works when they are down.

    An id that is spelt out needs no accepted key. ``sdb://`` addresses are not looked up, since
    their profiles belong to the minions: the execution function of the same name does that.

    CLI Example:

    .. code-block:: bash

        salt-run estate.validate 'con-*'
    """
    return _answer(lambda: runner.validate_target(__opts__, tgt, tgt_type))


@_checked
def stages() -> dict[str, Any]:
    """
    Check all pillar, and list the stages in order. No host is asked.

    Each has its ``system``, its ``hosts``, and the stages that it comes ``after``.

    CLI Example:

    .. code-block:: bash

        salt-run estate.stages
    """
    return _answer(lambda: scope.run_in_scope(__opts__, None, scope.listing))


@_checked
def plan(
    stages: str | list[str] | None = None, save: str | None = None, html: str | None = None
) -> dict[str, Any]:
    """
    Check all pillar, and show what ``apply`` would change on every system. Exits 3 if there is something.

    ``stages`` limits it to some of ``estate:stages``. ``save`` writes a plan for ``apply`` to that file,
    unless a host has failed. ``html`` writes the table as a page that needs no other file.

    CLI Example:

    .. code-block:: bash

        salt-run estate.plan
        salt-run estate.plan save=plan.json html=plan.html
    """
    return _answer(lambda: plan_runner.plan(__opts__, stages, save, html, __user__), _TABLE)


@_checked
def apply(
    stages: str | list[str] | None = None,
    plan: str | None = None,
    approve: str | list[str] | None = None,
    test: bool = False,
) -> dict[str, Any]:
    """
    Bring every system to its pillar, in the order of ``estate:stages``. A rerun resumes.

    With a saved ``plan``, it refuses if pillar has changed since. ``approve`` names the gates that may
    pass, each as ``STAGE/WAVE``. ``test`` makes it a plan.

    CLI Example:

    .. code-block:: bash

        salt-run estate.apply plan=plan.json
        salt-run estate.apply approve=deployd/last
    """
    given = {"stages": stages, "plan": plan, "approve": approve}
    return _recorded(
        "apply", lambda: _runner.apply(__opts__, stages, plan, approve, test), test=test, **given
    )


@_checked
def stage(
    stage: str,
    plan: str | None = None,
    approve: str | list[str] | None = None,
    test: bool = False,
    part_of: int | None = None,
) -> dict[str, Any]:
    """
    Converge one stage, whatever comes before it. This is the step for an orchestration.

    The arguments are those of ``apply``. If the process ``part_of`` ends, so does this one.

    CLI Example:

    .. code-block:: bash

        salt-run estate.stage nodegrid
    """
    given = {"stage": stage, "plan": plan, "approve": approve, "test": test, "part_of": part_of}
    return _recorded("stage", lambda: _runner.stage(__opts__, stage, plan, approve, test, part_of), **given)


@_checked
def status(stages: str | list[str] | None = None, wait: float = 30) -> dict[str, Any]:
    """
    Show on one screen which hosts answer, their versions and health, and what needs a person.

    Exits 1 if a host is not healthy or a certificate has under 30 days left, and otherwise 4 if an approval
    waits. ``stages`` limits it to some of ``estate:stages``. ``wait`` is the most seconds for a host.

    CLI Example:

    .. code-block:: bash

        salt-run estate.status
    """
    return _answer(lambda: status_runner.status(__opts__, stages, wait), "estate_status")


@_checked
def history(limit: int = 20, runner: str | list[str] | None = None) -> dict[str, Any]:
    """
    Show who ran the runners that change something, when, for how long, and how each run ended.

    ``runner`` picks some by name, such as ``infralib.approve``, or ``infralib`` for all of that system's.

    CLI Example:

    .. code-block:: bash

        salt-run estate.history limit=5 runner=estate.apply
    """
    return _answer(lambda: listing.list_runs(__opts__, limit, runner), "estate_history")


@_checked
def doctor(tgt: str | list[str] | None = None, tgt_type: str = "glob") -> dict[str, Any]:
    """
    Check how the pack is installed on the master and on minions, and say what to do. An error exits 1.

    By default the minions are those that pillar gives a part in any system.

    CLI Example:

    .. code-block:: bash

        salt-run estate.doctor
    """
    return runner_return(
        __context__,
        lambda: _doctor.examine(__opts__, tgt, tgt_type, _imports.version, _imports.import_error),
        "estate_doctor",
    )
