"""``salt-run estate.apply`` and ``estate.stage``: check their arguments and pillar, and apply the stages."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import did_you_mean, format_count
from saltext_estate.core.errors import InputError
from saltext_estate.core.output import output_files, progress
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime import forks
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.core.waves import claims
from saltext_estate.estate.drivers.base import Driver
from saltext_estate.estate.plan import plan_file
from saltext_estate.estate.plan.runner import plan_stages
from saltext_estate.estate.rows import build_report
from saltext_estate.estate.scope import Scope, run_in_scope

from .orchestration import orchestrate_stages

log = logging.getLogger(__name__)

_SHARED_HOST_TIMEOUT = 86400  # seconds that a stage waits for hosts which another stage is using


def _parse_approvals(scope: Scope, approve: Any) -> dict[str, list[str]]:
    """Return the approved waves by stage, from an ``approve`` argument of STAGE/WAVE names."""
    gates = [f"{name}/{wave}" for name, driver in scope.drivers.items() for wave in driver.gates]
    waves_by_stage: dict[str, list[str]] = {}
    for gate in validation.parse_argument("approve", validation.parse_names, approve):
        if gate not in gates:
            hint = did_you_mean(gate, gates) or " For an Infralib plan, use infralib.approve."
            raise InputError(f"approve: {gate} is not the STAGE/WAVE of a gate.{hint}")
        stage_name, _, wave = gate.partition("/")
        waves_by_stage.setdefault(stage_name, []).append(wave)
    return waves_by_stage


def _read_saved_plan(plan: Any) -> plan_file.SavedPlan | None:
    if plan is None:
        return None
    return plan_file.read(validation.parse_argument("plan", output_files.parse_path, plan))


def run_apply(opts: Mapping[str, Any], stages: Any, plan: Any, approve: Any, test: Any) -> Report:
    """Apply the named stages, those of the saved ``plan``, or all. With ``test``, only plan them."""
    dry_run = validation.parse_argument("test", validation.parse_flag, test)
    saved_plan = _read_saved_plan(plan)
    if saved_plan and stages is not None:
        raise InputError("stages: a saved plan already names its stages. Give them to estate.plan.")

    def apply_stages(scope: Scope) -> Report:
        approved_waves = _parse_approvals(scope, approve)
        if saved_plan:
            plan_file.require_current(saved_plan, scope.snapshot)
        if dry_run:
            return plan_stages(scope)
        claim_names = [f"the stage {name}" for name in scope.drivers]
        plan_path = saved_plan.path if saved_plan else None
        with claims.claim(Path(opts["cachedir"], "estate", "claims"), claim_names, "estate.apply"):
            stage_rows = orchestrate_stages(opts, scope, approved_waves, plan_path)
        return build_report([*scope.warning_rows, *stage_rows], dry=False)

    stage_names = (saved_plan.stages or None) if saved_plan else stages
    return progress.run_with_end_event(
        opts, "plan" if dry_run else "apply", lambda: run_in_scope(opts, stage_names, apply_stages)
    )


def run_stage(opts: Mapping[str, Any], name: Any, plan: Any, approve: Any, test: Any, part_of: Any) -> Report:
    """
    Apply one stage. ``part_of`` is the process id of the ``estate.apply`` that started it, if any.

    Pillar is rendered again, since an earlier stage may have added minions.
    """
    if part_of is not None:
        forks.exit_with_parent(validation.parse_argument("part_of", int, part_of))
    dry_run = validation.parse_argument("test", validation.parse_flag, test)
    saved_plan = _read_saved_plan(plan)

    def apply_stage(scope: Scope) -> Report:
        (driver,) = scope.drivers.values()
        approved_waves = _parse_approvals(scope, approve).get(driver.stage.name, [])
        if saved_plan:
            plan_file.require_current(saved_plan, scope.snapshot)
        if dry_run:
            return build_report(driver.run(dry=True), dry=True)
        return _run_driver(driver, approved_waves)

    return run_in_scope(opts, [validation.parse_argument("stage", validation.parse_text, name)], apply_stage)


def _run_driver(driver: Driver, approved_waves: list[str]) -> Report:
    """
    Apply a stage once no other stage is using its hosts, and report its start and its end.

    Without that wait, the waves of two stages that share a host would refuse each other.
    """
    name = driver.stage.name
    turns_folder = Path(driver.opts["cachedir"], "estate", "turns")
    with ExitStack() as stack:
        stack.callback(progress.LINE_PREFIX.reset, progress.LINE_PREFIX.set(f"[{name}] "))
        emit = stack.enter_context(progress.progress_reporter(driver.opts, "apply"))
        retry_until(
            Deadline(_SHARED_HOST_TIMEOUT),
            lambda: stack.enter_context(claims.claim(turns_folder, driver.held, f"the stage {name}")),
            also_on=(claims.AlreadyClaimedError,),
            longest_pause=1,
        )
        log.debug("Stage %s has its hosts; approved waves: %s", name, approved_waves)
        start_line = f"{driver.stage.system} on {format_count(len(driver.hosts), 'host')}"
        emit("stage", start_line, {"stage": name, "status": "started"})
        report = build_report(driver.run(dry=False, approved=approved_waves), dry=False)
        emit("stage", f"{report.status}: {report.summary}", {"stage": name, "status": report.status})
        return report
