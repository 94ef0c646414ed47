"""``salt-run estate.stage``: applies one stage."""

from __future__ import annotations

import dataclasses
import logging
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.errors import InputError
from saltext_estate.core.output import change_log, progress
from saltext_estate.core.output.results import Report
from saltext_estate.core.plan.result import Result
from saltext_estate.core.providers.stage import Stage
from saltext_estate.core.providers.stage_run import StageResults, StageRun
from saltext_estate.core.runtime import forks
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.core.waves import claims
from saltext_estate.estate.plan.dry_run import build_rows
from saltext_estate.estate.plan.saved_plan import SavedPlan
from saltext_estate.estate.removal import managed_hosts
from saltext_estate.estate.rows import Row, build_report
from saltext_estate.estate.selection import Selection, narrow
from saltext_estate.estate.stage_claims import claim_hosts

from . import deletion_order
from .plan_journal import PlanJournal
from .request import ApplyRequest, set_aside

log = logging.getLogger(__name__)

_SHARED_HOST_TIMEOUT = 86400  # seconds that a stage waits for hosts which another stage is using
_ALREADY_APPLIED = Result(warnings=["This plan has been applied here already."])


def run_stage(opts: Mapping[str, Any], name: Any, arguments: Mapping[str, Any]) -> Report:
    """
    Apply one stage. Pillar is rendered again, since an earlier stage may have added minions.

    ``part_of`` is the process id of the ``estate.apply`` that started it, if any. That has checked the
    targets, and lists the units that it keeps for its last pass in ``postpone``. ``plan_id`` is the id of the
    plan that it has read.
    """
    is_part_of_apply = arguments["part_of"] is not None
    if is_part_of_apply:
        forks.exit_with_parent(validation.parse_argument("part_of", int, arguments["part_of"]))
    request = ApplyRequest.parse(
        opts, [validation.parse_argument("stage", validation.parse_text, name)], arguments
    )
    if arguments["plan_id"] is not None and arguments["plan_id"] != (request.plan and request.plan.id):
        raise InputError(f"{arguments['plan']} was replaced by another plan during the apply. Review it.")
    request.record_in_history()
    postponed_units = validation.parse_argument("postpone", validation.parse_names, arguments["postpone"])

    def apply_stage(selection: Selection, pillar_rows: list[Row]) -> Report:
        if not selection.stages:
            return build_report([], request.dry_run)
        (stage,) = selection.stages
        run = request.new_stage_run(selection, stage)
        if request.dry_run:
            skip_finished(run, request.plan)
            return build_report(build_rows(stage, run.execute(), dry_run=True), dry_run=True)
        if postponed_units:
            narrow(stage, lambda host, scope: f"{stage.system}:{scope}" not in postponed_units)
        elif not is_part_of_apply:
            _skip_waiting_deletions(run, selection, request.plan)
        report = _apply_when_free(run, request.plan)
        return report._replace(lets_later_steps_run=is_part_of_apply and _has_done_planned_work(run))

    return request.run_checked(apply_stage, must_match=not is_part_of_apply)


def skip_finished(run: StageRun, plan: SavedPlan | None) -> PlanJournal | None:
    """Take out of the run what an earlier apply of the plan has finished, and return the plan's journal."""
    if not plan:
        return None
    journal = PlanJournal(run.opts, plan.id, run.stage.name)
    finished = dict.fromkeys(journal.finished, _ALREADY_APPLIED)
    set_aside(run.stage, run.results, lambda host, scope: finished.get((host, scope)))
    return journal


def _skip_waiting_deletions(run: StageRun, selection: Selection, plan: SavedPlan | None) -> None:
    """Leave each deletion that must follow one which has not been made. A later run of the stage makes it."""
    waiting_units = deletion_order.find_waiting_units(selection, plan)
    if not waiting_units:
        return
    finished_units = deletion_order.find_finished_units(run.opts, plan) if plan else set()

    def reason_to_wait(host: str, scope: str) -> Result | None:
        earlier_units = sorted(set(waiting_units.get(f"{run.stage.system}:{scope}", ())) - finished_units)
        comment = f"{scope} is deleted after {format_names(earlier_units)}. Then run this stage again."
        return Result(comment, status="skipped") if earlier_units else None

    set_aside(run.stage, run.results, reason_to_wait)


def _has_done_planned_work(run: StageRun) -> bool:
    """Return whether every scope that did not succeed is one for which the saved plan has no work."""
    return all(
        result.status in ("ok", "skipped")
        or (result.unplanned and f"{run.stage.system}:{scope}" not in run.planned_units.get(host, ()))
        for host, results_by_scope in run.results.items()
        for scope, result in results_by_scope.items()
    )


def _await_consent(results: StageResults, stage: Stage, plan: SavedPlan | None) -> StageResults:
    """
    Return the results, with each scope pending in which a planned deletion lacks consent.

    The rest of its work is done, so it holds back no wave or stage.
    """
    marked_results = {host: dict(results_by_scope) for host, results_by_scope in results.items()}
    for planned in plan.scopes if plan else ():
        result = results.get(planned.host, {}).get(planned.scope)
        if planned.missing_consent and planned.stage == stage.name and result and result.ok:
            marked_results[planned.host][planned.scope] = dataclasses.replace(
                result, status="pending", comment="", approvals=result.approvals | planned.missing_consent
            )
    return marked_results


def _execute_announced(run: StageRun, plan: SavedPlan | None) -> StageResults:
    """
    Execute a stage, with its planned changes in the history as unconfirmed until each scope has a result.

    A minion finishes its job even if this process is killed. Declared waves announce each batch themselves.
    """
    if not plan or run.stage.waves:
        return run.execute()
    announced: dict[str, list[change_log.LoggedChange]] = defaultdict(list)
    for host, scopes in run.stage.scopes.items():
        for change in plan.report.results.get(f"{run.stage.system}:{host}", {}).get("resource_changes", ()):
            scope = change["address"].split(":")[1]
            if scope in scopes and not change.get("needs_consent"):
                announced[scope].append(change_log.LoggedChange(change["address"], change["action"]))
    change_log.append(change_log.UNCONFIRMED, announced)
    results = run.execute()
    ended_scopes = [
        scope
        for results_by_scope in results.values()
        for scope, result in results_by_scope.items()
        if not change_log.is_lost(result.comment)
    ]
    change_log.append(change_log.MADE, dict.fromkeys(ended_scopes, ()))  # also those that were not reported
    return results


def _apply_when_free(run: StageRun, plan: SavedPlan | None) -> Report:
    """
    Apply a stage once no other stage is using its hosts, and report its start and its end.

    Without that wait, the waves of two stages that share a host would refuse each other.
    """
    stage = run.stage
    holder = f"the stage {stage.name}"
    journal_names = [f"the journal of {plan.id} for {stage.name}"] if plan else []
    with ExitStack() as stack:
        stack.callback(progress.LINE_PREFIX.reset, progress.LINE_PREFIX.set(f"[{stage.name}] "))
        emit = stack.enter_context(progress.progress_reporter(run.opts, "apply"))
        retry_until(
            Deadline(_SHARED_HOST_TIMEOUT),
            lambda: stack.enter_context(claim_hosts([stage], run.snapshot, holder, journal_names)),
            also_on=(claims.AlreadyClaimedError,),
            longest_pause=1,
        )
        log.debug("Stage %s has its hosts; approved waves: %s", stage.name, run.approved_waves)
        journal = skip_finished(run, plan)
        if journal:
            journal.record_start(stage)
            run.on_report = journal.record_results
        start_line = f"{stage.system} on {format_count(len(stage.hosts), 'host')}"
        emit("stage", start_line, {"stage": stage.name, "status": "started"})
        rows = build_rows(stage, _await_consent(_execute_announced(run, plan), stage, plan), dry_run=False)
        managed_hosts.remember(run.opts, rows)
        report = build_report(rows, dry_run=False)
        emit("stage", f"{report.status}: {report.summary}", {"stage": stage.name, "status": report.status})
        return report
