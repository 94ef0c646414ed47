"""Runners that span every system of the estate."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import saltext_estate
from saltext_estate.core.output.results import Report, runner_return
from saltext_estate.core.runtime.runner_arguments import make_argument_checker
from saltext_estate.estate.doctor.runner import run_doctor

with saltext_estate.ImportGuard(__file__) as _imports:
    from saltext_estate.core.notifications.notifier import run_and_notify
    from saltext_estate.core.runtime.run_history import RunRecorder, calling_user
    from saltext_estate.estate.apply.runner import run_apply
    from saltext_estate.estate.apply.stage_runner import run_stage
    from saltext_estate.estate.history.direct_jobs import record_jobs
    from saltext_estate.estate.history.listing import list_runs
    from saltext_estate.estate.pillar_checks.runner import validate_target
    from saltext_estate.estate.pillar_snapshot import PillarSnapshot
    from saltext_estate.estate.plan.runner import run_plan, run_show
    from saltext_estate.estate.plan.transfer import run_download, run_upload
    from saltext_estate.estate.removal.forget import run_forget
    from saltext_estate.estate.selection import list_stages
    from saltext_estate.estate.status.runner import run_status

__context__: dict[str, Any]
__opts__: dict[str, Any]

__user__ = ""  # Salt sets it for a call that it runs as a job
_check_arguments = make_argument_checker("estate", lambda: __context__)
_PLAN_OUTPUTTER = "estate_plan"


def __virtual__() -> str:
    """Always load, so that ``doctor`` can say what is wrong. The other functions then fail instead."""
    return "estate"


def _run(work: Callable[[], Report], outputter: str = "estate") -> dict[str, Any]:
    """Return the report of ``work`` in a runner's form, or a failure if the library did not load."""
    problem = _imports.problem()
    if problem:
        return runner_return(__context__, lambda: Report("failed", f"{problem} See estate.doctor.", {}, []))
    return runner_return(__context__, work, outputter)


def _run_recorded(name: str, work: Callable[[], Report], **arguments: Any) -> dict[str, Any]:
    """Like ``_run``, and record the run with its arguments for ``estate.history``."""

    def recorded_work() -> Report:
        return RunRecorder(__opts__, __user__, f"estate.{name}", **arguments).wrap(work)()

    return _run(recorded_work, _PLAN_OUTPUTTER)


@_check_arguments
def validate(tgt: str | list[str] = "*", tgt_type: str = "glob") -> dict[str, Any]:
    """
    Check the pillar of the targeted minions on the master. It works while they are down.

    An id that is given in full needs no accepted key. ``sdb://`` addresses are not looked up, since their
    profiles belong to the minions. The execution function of the same name does look them up.

    CLI Example:

    .. code-block:: bash

        salt-run estate.validate 'con-*'
    """
    return _run(lambda: validate_target(__opts__, tgt, tgt_type))


@_check_arguments
def stages() -> dict[str, Any]:
    """
    Check all pillar, and list the stages in order. No host is contacted.

    Each has its ``system``, its ``hosts``, the stages that it comes ``after``, and whether it ``deletes`` any
    VM or cluster that pillar declares absent.

    CLI Example:

    .. code-block:: bash

        salt-run estate.stages
    """
    return _run(lambda: list_stages(PillarSnapshot(__opts__)))


@_check_arguments
def plan(
    stages: str | list[str] | None = None,
    save: str | None = None,
    html: str | None = None,
    target: str | list[str] | None = None,
    exclude: str | list[str] | None = None,
    pillarenv: str | None = None,
    markdown: str | None = None,
) -> dict[str, Any]:
    """
    Check pillar, and show what ``apply`` would change on every system. Exits 3 if it finds changes.

    ``stages`` limits it to some of ``estate:stages``, and ``target`` and ``exclude`` by globs on
    ``SYSTEM:SCOPE``. ``save`` writes a plan for ``apply`` to that file. ``html`` writes the plan as a page
    that needs no other file, and ``markdown`` as a comment for a pull request. ``pillarenv`` plans a branch
    of pillar, which must match the master's option ``estate_plan_pillarenvs``.

    CLI Example:

    .. code-block:: bash

        salt-run estate.plan
        salt-run estate.plan save=plan.json html=plan.html
        salt-run estate.plan target='nodegrid:con-lon-*' exclude=con-lon-03
        salt-run estate.plan pillarenv=feature/ntp save=plan.json markdown=plan.md
    """
    arguments = {
        "stages": stages,
        "save": save,
        "html": html,
        "target": target,
        "exclude": exclude,
        "pillarenv": pillarenv,
        "markdown": markdown,
    }

    def plan_and_notify() -> Report:
        user = calling_user(__user__)
        work = partial(run_plan, __opts__, arguments, user)
        if pillarenv is not None:  # a branch's changes are not drift
            return work()
        return run_and_notify(__opts__, "estate.plan", user, work, checks_drift=True)

    return _run(plan_and_notify, _PLAN_OUTPUTTER)


@_check_arguments
def show(plan: str, html: str | None = None, markdown: str | None = None) -> dict[str, Any]:
    """
    Show a saved plan, with the exit code that it had. No host is contacted. An edited file is refused.

    ``html`` also writes it as a page, and ``markdown`` as a comment for a pull request.

    CLI Example:

    .. code-block:: bash

        salt-run estate.show plan.json
    """
    return _run(lambda: run_show(__opts__, plan, html, markdown), _PLAN_OUTPUTTER)


@_check_arguments
def download(file: str) -> dict[str, Any]:
    """
    Return the text of a file that ``plan`` wrote, as ``content``. This is for a caller through salt-api.

    Such a caller can read only from the output folder.

    CLI Example:

    .. code-block:: bash

        salt-run estate.download plan.md --out=json
    """
    return _run(lambda: run_download(__opts__, file))


@_check_arguments
def upload(file: str, content: str) -> dict[str, Any]:
    """
    Write a downloaded plan back to the master, for ``apply``. This is for a caller through salt-api.

    ``content`` is the file's text. It is refused unless this master saved it, and it has not been edited.

    CLI Example:

    .. code-block:: bash

        salt-run estate.upload reviewed.json content="$(cat plan.json)" --no-parse=content
    """
    return _run(lambda: run_upload(__opts__, file, content))


@_check_arguments
def apply(
    stages: str | list[str] | None = None,
    plan: str | None = None,
    approve: str | list[str] | None = None,
    test: bool = False,
    target: str | list[str] | None = None,
    exclude: str | list[str] | None = None,
    signatures: str | list[str] | None = None,
) -> dict[str, Any]:
    """
    Apply pillar to every system, in the order of ``estate:stages``. A rerun resumes.

    With a saved ``plan``, it does at most what that shows, and only then does it undo what has left pillar.
    ``signatures`` are the approvers' signatures of that file, each as a file or as its text. ``approve``
    names the gates that may pass, each as ``STAGE/WAVE``. With ``test``, it changes nothing. ``stages``,
    ``target`` and ``exclude`` are as for ``plan``.

    CLI Example:

    .. code-block:: bash

        salt-run estate.apply plan=plan.json
        salt-run estate.apply approve=deployd/last
    """
    arguments = {"plan": plan, "approve": approve, "test": test, "target": target, "exclude": exclude}
    work = partial(run_apply, __opts__, stages, {**arguments, "signatures": signatures})
    return _run_recorded("apply", work, stages=stages, **arguments)


@_check_arguments
def stage(
    stage: str,
    plan: str | None = None,
    approve: str | list[str] | None = None,
    test: bool = False,
    part_of: int | None = None,
    target: str | list[str] | None = None,
    exclude: str | list[str] | None = None,
    postpone: str | list[str] | None = None,
    plan_id: str | None = None,
    signatures: str | list[str] | None = None,
) -> dict[str, Any]:
    """
    Apply one stage, without waiting for those before it. Use this as a step of an orchestration.

    The arguments are those of ``apply``, which itself passes three more. The stage stops if the process with
    the id ``part_of`` ends, leaves out each ``SYSTEM:SCOPE`` in ``postpone``, and refuses a plan whose id is
    not ``plan_id``.

    CLI Example:

    .. code-block:: bash

        salt-run estate.stage nodegrid
    """
    arguments = {
        "plan": plan,
        "approve": approve,
        "test": test,
        "part_of": part_of,
        "target": target,
        "exclude": exclude,
        "postpone": postpone,
        "plan_id": plan_id,
    }
    work = partial(run_stage, __opts__, stage, {**arguments, "signatures": signatures})
    return _run_recorded("stage", work, stage=stage, **arguments)


@_check_arguments
def forget(address: str | list[str], test: bool = False) -> dict[str, Any]:
    """
    Stop managing what has left pillar, and leave it as it is. Plans then no longer remove it.

    ``address`` is ``SYSTEM:SCOPE:KIND:NAME``, or ``SYSTEM:SCOPE`` for all of a scope, and may be a glob. It
    is an error if nothing on record matches. With ``test``, it only lists the matches.

    CLI Example:

    .. code-block:: bash

        salt-run estate.forget 'nodegrid:con-*:setting:/settings/local_accounts/oncall' test=True
        salt-run estate.forget proxmox_vm:web-3
    """
    return _run_recorded("forget", lambda: run_forget(__opts__, address, test), address=address, test=test)


@_check_arguments
def status(
    stages: str | list[str] | None = None,
    wait: float = 30,
    target: str | list[str] | None = None,
    exclude: str | list[str] | None = None,
) -> dict[str, Any]:
    """
    Show on one screen which hosts answer, their versions and health, and what waits for approval.

    Exits 1 if a host is not healthy or a certificate has under 30 days left, and otherwise 4 if an approval
    waits. ``stages``, ``target`` and ``exclude`` are as for ``plan``. A host has ``wait`` seconds to answer.

    CLI Example:

    .. code-block:: bash

        salt-run estate.status
    """
    return _run(lambda: run_status(__opts__, stages, wait, target, exclude), "estate_status")


@_check_arguments
def history(
    limit: int = 20, runner: str | list[str] | None = None, target: str | list[str] | None = None
) -> dict[str, Any]:
    """
    Show what each run changed and when, who planned, approved and ran it, and how it ended.

    ``runner`` selects by name, such as ``infralib.approve``, or ``infralib`` for all of that system's.
    ``target`` selects changes, by globs as for ``plan`` or by their address, and shows all that match.

    CLI Example:

    .. code-block:: bash

        salt-run estate.history limit=5 runner=estate.apply
        salt-run estate.history target=con-ams-07
    """

    def list_runs_and_jobs() -> Report:
        record_jobs(__opts__)
        return list_runs(__opts__, limit, runner, target)

    return _run(list_runs_and_jobs, "estate_history")


@_check_arguments
def doctor(tgt: str | list[str] | None = None, tgt_type: str = "glob") -> dict[str, Any]:
    """
    Check how the pack is installed on the master and on minions, and say what to do. An error exits 1.

    By default it checks each minion that has a system in pillar, or is a gateway or Rancher node.

    CLI Example:

    .. code-block:: bash

        salt-run estate.doctor
    """
    return runner_return(
        __context__,
        lambda: run_doctor(__opts__, tgt, tgt_type, _imports.version, _imports.import_error),
        "estate_doctor",
    )
