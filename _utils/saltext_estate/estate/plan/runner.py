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
from saltext_estate.core.runtime import salt_jobs
from saltext_estate.core.runtime.pillar_commit import describe_pillar_commit
from saltext_estate.estate.commands import format_apply_command
from saltext_estate.estate.output import html_page, markdown
from saltext_estate.estate.pillar_snapshot import PillarSnapshot
from saltext_estate.estate.removal import former_scopes, managed_hosts
from saltext_estate.estate.rows import Row, build_report
from saltext_estate.estate.selection import Selection, run_checked, select
from saltext_estate.estate.targets import Targets

from . import branch, dry_run, pins, plan_file
from .saved_plan import PlannedScope, SavedPlan

log = logging.getLogger(__name__)

# Both are by the runner's argument.
_FILE_KINDS = {"save": plan_file.FILE_KIND, "html": html_page.FILE_KIND, "markdown": markdown.FILE_KIND}
_RENDERERS = {"html": html_page.render, "markdown": markdown.render}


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
        pillarenv: str | None = None,
    ) -> None:
        """
        ``path`` is where to save the plan, if anywhere. ``pillarenv`` must come from ``branch.parse_name``.

        Without ``lists_removals``, what left pillar is only noted, as in an apply without a saved plan.
        """
        self._lists_removals = lists_removals
        self._pillarenv = pillarenv
        self._errors_by_host: dict[str, str] = {}  # of those that did not list their recorded scopes
        self._opts = opts
        self._stage_names = stage_names
        self._targets = targets
        self._path = path
        self._user = user
        self._may_repeat = True

    def run(self) -> Report:
        """Check pillar, plan the selected scopes, and save the plan."""
        snapshot = PillarSnapshot(self._opts, pillarenv=self._pillarenv, fetch=True, targets=self._targets)

        def discover_and_select() -> Selection:
            declared = select(snapshot, self._stage_names, [self._targets])
            silent_minions = dry_run.find_silent_minions(declared)
            snapshot.opts = salt_jobs.with_skipped_minions(snapshot.opts, silent_minions)
            self._errors_by_host = former_scopes.discover(snapshot, self._stage_names, self._targets)
            return self._select(snapshot)

        with snapshot.devices.restoring_facts(snapshot.pillars if self._pillarenv else ()):
            return run_checked(snapshot, discover_and_select, self.plan)

    def _select(self, snapshot: PillarSnapshot) -> Selection:
        return select(snapshot, self._stage_names, [self._targets], must_match=self._targets)

    def plan(self, selection: Selection, pillar_rows: list[Row]) -> Report:
        """Plan a selection whose pillar has been checked, and save the plan."""
        snapshot = selection.snapshot
        commit = describe_pillar_commit(snapshot.opts) if self._path or self._pillarenv else None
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
        if self._lists_removals and not snapshot.pillarenv:  # neither test=True nor a branch stores anything
            managed_hosts.remember(self._opts, rows)
        rows += former_scopes.build_failed_rows(self._errors_by_host, rows)
        if not self._stage_names:
            rows += managed_hosts.build_rows(managed_hosts.find_unmanaged(selection))
        report = build_report(rows, dry_run=True)
        origin = _describe_pillar(self._pillarenv, commit)
        if not self._path:
            return _extend_summary(report, origin)
        scopes = [
            PlannedScope.from_result(stage.system, stage.name, host, scope, result)
            for stage in selection.stages
            for host, results_by_scope in results.get(stage.name, {}).items()
            for scope, result in results_by_scope.items()
            if result.ok
        ]
        plan_pins = pins.compute(snapshot, scopes, new_minions)
        if self._may_repeat and snapshot.nodegrid_grains() != grains_before:
            later_snapshot = PillarSnapshot(self._opts, new_minions, self._pillarenv, targets=self._targets)
            if pins.compute(later_snapshot, scopes, new_minions) != plan_pins:
                log.debug("Planning again: the plan collected grains that change pillar, so it is stale")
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
            commit=commit,
        )
        plan_id = plan_file.write(plan, load_or_create_key(self._opts["cachedir"]))
        left_out = ", without what failed" if report.failed else ""
        return _extend_summary(report, origin, f"plan {plan_id} saved as {self._path}{left_out}")


def run_plan(opts: Mapping[str, Any], arguments: Mapping[str, Any], user: str) -> Report:
    """Plan what the runner's arguments select, and write the files that they name."""
    paths = _parse_output_files(arguments)

    def parse_and_plan() -> Report:
        return Planner(
            opts,
            validation.parse_argument("stages", validation.parse_names, arguments["stages"]),
            Targets.parse(arguments["target"], arguments["exclude"]),
            paths.get("save"),
            user,
            pillarenv=branch.parse_name(opts, arguments["pillarenv"]),
        ).run()

    return _write_pages(progress.run_with_end_event(opts, "plan", parse_and_plan), paths)


def read_plan(opts: Mapping[str, Any], plan: Any) -> SavedPlan:
    """Return the saved plan that a runner's argument names."""
    path = validation.parse_argument("plan", output_files.parse_path, plan)
    return plan_file.read(path, load_or_create_key(opts["cachedir"]))


def run_show(opts: Mapping[str, Any], plan: Any, html_file: Any, markdown_file: Any = None) -> Report:
    """Return the report in a saved plan, and write it to the files that are given."""
    paths = _parse_output_files({"html": html_file, "markdown": markdown_file})
    saved_plan = read_plan(opts, plan)
    origin = f"saved at {saved_plan.made} by {saved_plan.by}"
    if saved_plan.id:
        note = f"plan {saved_plan.id}, {origin}"
    else:
        note = f"NOT AUTHENTICATED: {origin} with an earlier release, and cannot be applied"
    pillar_note = _describe_pillar(saved_plan.pillarenv, saved_plan.commit)
    return _write_pages(_extend_summary(saved_plan.report, pillar_note, note), paths)


def _describe_pillar(pillarenv: str | None, commit: str | None) -> str:
    parts = [pillarenv and f"the branch {pillarenv}", commit and f"commit {commit}"]
    return f"pillar of {' at '.join(filter(None, parts))}" if any(parts) else ""


def _parse_output_files(arguments: Mapping[str, Any]) -> dict[str, Path]:
    """Return the files to write, by the argument that names each."""
    paths: dict[str, Path] = {}
    for name, kind in _FILE_KINDS.items():
        path = output_files.parse_output_file(name, arguments.get(name), kind)
        if path is None:
            continue
        for other_name, other_path in paths.items():
            if path.resolve() == other_path.resolve():
                raise InputError(f"{name}: this is the same file as {other_name}. Name a different one.")
        paths[name] = path
    return paths


def _write_pages(report: Report, paths: Mapping[str, Path]) -> Report:
    """Write the pages even for a failed plan, so that none shows an old plan as current."""
    notes = []
    for name, render in _RENDERERS.items():
        if name in paths:
            file_io.write_atomic(paths[name], render(report).encode(), 0o644)
            notes.append(f"wrote {paths[name]}")
    return _extend_summary(report, *notes)


def _extend_summary(report: Report, *notes: str) -> Report:
    return report._replace(summary="; ".join([report.summary, *filter(None, notes)]))
