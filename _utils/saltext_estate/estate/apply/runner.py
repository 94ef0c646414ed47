"""``salt-run estate.apply``: applies the stages in order, and last the deletions that had to wait."""

from __future__ import annotations

import glob
import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import InputError
from saltext_estate.core.output import progress
from saltext_estate.core.output.results import Report
from saltext_estate.core.plan.result import Result
from saltext_estate.estate.plan import dry_run
from saltext_estate.estate.plan.runner import Planner
from saltext_estate.estate.rows import Row, build_report, build_row
from saltext_estate.estate.selection import Selection
from saltext_estate.estate.stage_claims import claim_stages
from saltext_estate.estate.stages import select_stages

from . import deletion_order
from .orchestration import orchestrate_stages
from .request import ApplyRequest
from .stage_runner import skip_finished

log = logging.getLogger(__name__)


def run_apply(opts: Mapping[str, Any], stages: Any, arguments: Mapping[str, Any]) -> Report:
    """Apply the named stages, those of the saved ``plan``, or all. With ``test``, only plan them."""
    request = ApplyRequest.parse(
        opts, validation.parse_argument("stages", validation.parse_names, stages), arguments
    )
    if request.plan and request.stage_names:
        raise InputError("stages: a saved plan already names its stages. Give them to estate.plan.")
    if not request.dry_run:
        request.record_in_history()
        return progress.run_with_end_event(
            opts,
            "apply",
            # Each stage finds its own former scopes. Here they matter only to match a target.
            lambda: request.run_checked(
                partial(_apply, request), finds_former_scopes=not request.targets.selects_all
            ),
        )
    if request.plan:
        return progress.run_with_end_event(
            opts, "plan", lambda: request.run_checked(partial(_check, request))
        )
    planner = Planner(opts, request.stage_names, request.targets, None, "", lists_removals=False)
    return progress.run_with_end_event(opts, "plan", lambda: request.run_checked(planner.plan))


def _check(request: ApplyRequest, selection: Selection, pillar_rows: list[Row]) -> Report:
    """Plan again, and fail the scopes that applying the saved plan would refuse."""
    runs = [request.new_stage_run(selection, stage) for stage in selection.stages]
    for run in runs:
        skip_finished(run, request.plan)
    results = dry_run.plan_stages(runs)
    rows = [
        row for run in runs for row in dry_run.build_rows(run.stage, results[run.stage.name], dry_run=True)
    ]
    return build_report([*pillar_rows, *rows], dry_run=True)


def _apply(request: ApplyRequest, selection: Selection, pillar_rows: list[Row]) -> Report:
    arguments = {
        "plan": str(request.plan.path) if request.plan else None,
        "signatures": [signature.text for signature in request.signatures] or None,
        "plan_id": request.plan.id if request.plan else None,
        "target": list(request.targets.target) or None,
        "exclude": list(request.targets.exclude) or None,
    }
    with claim_stages(selection.stages, selection.snapshot, "estate.apply"):
        waiting_units = deletion_order.find_waiting_units(selection, request.plan)
        first_arguments = {**arguments, "postpone": list(waiting_units) or None}
        rows = {row.key: row for row in orchestrate_stages(request, selection.stages, first_arguments)}
        for row in _make_last_deletions(request, selection, waiting_units, list(rows.values()), arguments):
            if row.key in rows:
                rows[row.key].extend(row)
            else:
                rows[row.key] = row
    return build_report([*pillar_rows, *rows.values()], dry_run=False)


def _make_last_deletions(
    request: ApplyRequest,
    selection: Selection,
    waiting_units: deletion_order.WaitingUnits,
    earlier_rows: list[Row],
    arguments: Mapping[str, Any],
) -> list[Row]:
    """Run the stages again for the units whose turn has come, and return rows for all that were waiting."""
    if not waiting_units:
        return []
    done_units = deletion_order.find_done_units(request, selection, earlier_rows)
    unfinished_stages = {row.stage for row in earlier_rows if row.status == "waiting"}
    rows = []
    ready_units: dict[str, list[str]] = {}  # by stage name
    for stage in selection.stages:
        for host, scopes in stage.scopes.items():
            blocked = {}
            for scope in scopes:
                unit = f"{stage.system}:{scope}"
                if unit not in waiting_units or stage.name in unfinished_stages:
                    continue
                earlier_units = sorted(set(waiting_units[unit]) - done_units)
                if earlier_units:
                    blocked[scope] = Result(
                        f"{scope} is deleted after {format_names(earlier_units)}.", status="waiting"
                    )
                else:
                    ready_units.setdefault(stage.name, []).append(unit)
            if blocked:
                rows.append(build_row(stage.system, stage.name, host, blocked, dry_run=False))
    log.debug("The last pass deletes %s", ready_units)
    if ready_units:
        last_units = [unit for units in ready_units.values() for unit in units]
        with progress.progress_reporter(request.opts, "apply") as emit:
            emit("deletions", f"Deleting what had to wait: {format_names(last_units)}", {"units": last_units})
        target = list(map(glob.escape, last_units))
        stages = select_stages(selection.stages, list(ready_units))
        rows += orchestrate_stages(request, stages, {**arguments, "target": target})
    return rows
