"""``salt-run estate.plan`` and ``estate.show``."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import saltext_estate
from saltext_estate.core.config import validation
from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io
from saltext_estate.core.output import output_files, progress
from saltext_estate.core.output.results import Report
from saltext_estate.core.plan.fingerprints import load_or_create_key
from saltext_estate.core.providers.stage_run import StageRun
from saltext_estate.core.runtime.pillar_commit import describe_pillar_commit
from saltext_estate.estate.commands import format_apply_command
from saltext_estate.estate.output import html_page
from saltext_estate.estate.pillar_snapshot import PillarSnapshot
from saltext_estate.estate.removal import former_scopes, managed_hosts
from saltext_estate.estate.rows import Row, build_report
from saltext_estate.estate.selection import Selection, run_checked, select
from saltext_estate.estate.targets import Targets

from . import dry_run, pins, plan_file
from .saved_plan import PlannedScope, SavedPlan

log = logging.getLogger(__name__)


class Planner:
    """One call of ``estate.plan``."""

    def __init__(
        self,
        opts: Mapping[str, Any],
        stage_names: list[str],
        targets: Targets,
        path: Path | None,
        user: str,
        *,
        lists_removals: bool = True,
    ) -> None:
        """
        ``path`` is where to save the plan, if anywhere.

        Without ``lists_removals``, what left pillar is only noted, as in an apply without a saved plan.
        """
        self._lists_removals = lists_removals
        self._errors_by_host: dict[str, str] = {}  # of those that did not list their recorded scopes
        self._opts = opts
        self._stage_names = stage_names
        self._targets = targets
        self._path = path
        self._user = user
        self._may_repeat = True

    def run(self) -> Report:
        """Check pillar, plan the selected scopes, and save the plan."""
        snapshot = PillarSnapshot(self._opts)

        def discover_and_select() -> Selection:
            self._errors_by_host = former_scopes.discover(snapshot, self._stage_names, self._targets)
            return self._select(snapshot)

        return run_checked(snapshot, discover_and_select, self.plan)

    def _select(self, snapshot: PillarSnapshot) -> Selection:
        return select(snapshot, self._stage_names, [self._targets], must_match=self._targets)

    def plan(self, selection: Selection, pillar_rows: list[Row]) -> Report:
        """Plan a selection whose pillar has been checked, and save the plan."""
        snapshot = selection.snapshot
        grains_before = snapshot.nodegrid_grains()
        command = format_apply_command(self._path, self._stage_names, self._targets)
        results = dry_run.plan_stages(
            StageRun(
                stage,
                snapshot,
                dry_run=True,
                other_stages=selection.stages,
                is_targeted=selection.is_targeted,
                apply_command=command,
                lists_removals=self._lists_removals,
            )
            for stage in selection.stages
        )
        new_minions = dry_run.find_new_minions(snapshot, results)
        if snapshot.add_ids(new_minions):
            selection = self._select(snapshot)
            pillar_rows = selection.check_pillars()
            if any(row.status == "failed" for row in pillar_rows):  # the apply would refuse the whole plan
                return build_report(pillar_rows, dry_run=True)
        dry_run.defer_new_minions(selection.stages, results, new_minions)
        rows = list(pillar_rows)
        for stage in selection.stages:
            rows += dry_run.build_rows(stage, results.get(stage.name, {}), dry_run=True)
        if not snapshot.pillarenv:
            managed_hosts.remember(self._opts, rows)
        rows += former_scopes.build_failed_rows(self._errors_by_host, rows)
        if not self._stage_names:
            rows += managed_hosts.build_rows(managed_hosts.find_unmanaged(selection))
        report = build_report(rows, dry_run=True)
        if not self._path:
            return report
        scopes = [
            PlannedScope.from_result(stage.system, stage.name, host, scope, result)
            for stage in selection.stages
            for host, results_by_scope in results.get(stage.name, {}).items()
            for scope, result in results_by_scope.items()
            if result.ok
        ]
        plan_pins = pins.compute(snapshot, scopes, new_minions)
        if (
            self._may_repeat
            and snapshot.nodegrid_grains() != grains_before
            and pins.compute(PillarSnapshot(self._opts, new_minions), scopes, new_minions) != plan_pins
        ):
            log.debug("Planning again: the plan collected grains that change pillar, so it is already stale")
            self._may_repeat = False
            return self.run()
        plan = SavedPlan(
            self._path,
            report,
            f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%SZ}",
            self._user,
            self._stage_names,
            self._targets,
            scopes,
            new_minions,
            plan_pins,
            saltext_estate.__version__,
            former_scopes=snapshot.former_scopes,
            pillarenv=snapshot.pillarenv,
            commit=describe_pillar_commit(snapshot.opts),
        )
        plan_file.write(plan, load_or_create_key(self._opts["cachedir"]))
        left_out = ", without what failed" if report.failed else ""
        return _extend_summary(report, f"saved as {self._path}{left_out}")


def run_plan(
    opts: Mapping[str, Any], stages: Any, save: Any, html: Any, target: Any, exclude: Any, user: str
) -> Report:
    """Plan the stages. Save the plan to the file ``save``, and write it as a page to ``html``, if given."""
    plan_path = output_files.parse_output_file("save", save, plan_file.FILE_KIND)
    page_path = output_files.parse_output_file("html", html, html_page.FILE_KIND)
    if plan_path and page_path and plan_path.resolve() == page_path.resolve():
        raise InputError("html: this is the same file as save. Name a different one.")
    stage_names = validation.parse_argument("stages", validation.parse_names, stages)
    planner = Planner(opts, stage_names, Targets.parse(target, exclude), plan_path, user)
    report = progress.run_with_end_event(opts, "plan", planner.run)
    return _write_page(report, page_path) if page_path else report


def read_plan(opts: Mapping[str, Any], plan: Any) -> SavedPlan:
    """Return the saved plan that a runner's argument names."""
    path = validation.parse_argument("plan", output_files.parse_path, plan)
    return plan_file.read(path, load_or_create_key(opts["cachedir"]))


def run_show(opts: Mapping[str, Any], plan: Any, html: Any) -> Report:
    """Return the report in a saved plan, and write it as a page to ``html``, if given."""
    page_path = output_files.parse_output_file("html", html, html_page.FILE_KIND)
    saved_plan = read_plan(opts, plan)
    origin = f"saved at {saved_plan.made} by {saved_plan.by}"
    if saved_plan.id:
        note = f"plan {saved_plan.id}, {origin}"
    else:
        note = f"NOT AUTHENTICATED: {origin} with an earlier release, and cannot be applied"
    report = _extend_summary(saved_plan.report, note)
    return _write_page(report, page_path) if page_path else report


def _write_page(report: Report, path: Path) -> Report:
    """Write the page even for a failed plan, so that a served page never shows an old plan as current."""
    file_io.write_atomic(path, html_page.render(report).encode(), 0o644)
    return _extend_summary(report, f"wrote {path}")


def _extend_summary(report: Report, note: str) -> Report:
    return report._replace(summary=f"{report.summary}; {note}")
