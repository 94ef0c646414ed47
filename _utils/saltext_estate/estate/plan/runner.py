"""``salt-run estate.plan``: a dry run of all stages at once."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io
from saltext_estate.core.output import output_files, progress
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime import forks
from saltext_estate.estate.output import html_page
from saltext_estate.estate.pillar_snapshot import PillarSnapshot
from saltext_estate.estate.rows import build_report
from saltext_estate.estate.scope import Scope, run_in_scope

from . import plan_file

log = logging.getLogger(__name__)

_MAX_PARALLEL_STAGES = 8


def plan_stages(scope: Scope) -> Report:
    """Do a dry run of each stage in a process of its own, and return one report for all."""
    tasks = {name: partial(driver.run, dry=True) for name, driver in scope.drivers.items()}
    rows_by_stage = dict(forks.run_parallel(tasks, _MAX_PARALLEL_STAGES))
    rows = list(scope.warning_rows)
    for name, driver in scope.drivers.items():
        stage_rows = rows_by_stage[name]
        if stage_rows is None:
            stage_rows = driver.all("failed", f"The process that planned {name} has died.")
        rows += stage_rows
    return build_report(rows, dry=True)


def run_plan(opts: Mapping[str, Any], stages: Any, save: Any, html: Any, user: str) -> Report:
    """Plan the stages. Save the plan to the file ``save``, and write it as a page to ``html``, if given."""
    plan_path = output_files.parse_output_file("save", save, plan_file.FILE_KIND)
    page_path = output_files.parse_output_file("html", html, html_page.FILE_KIND)
    if plan_path and page_path and plan_path.resolve() == page_path.resolve():
        raise InputError("html: this is the same file as save. Name a different one.")

    def plan_and_save(scope: Scope, may_repeat: bool = True) -> Report:
        if not plan_path:
            return plan_stages(scope)
        grains_before = scope.snapshot.nodegrid_grains()
        digests = plan_file.digest_inputs(scope.snapshot)
        report = plan_stages(scope)
        if report.failed:
            return _extend_summary(report, f"{plan_path} was not written")
        if (
            may_repeat
            and scope.snapshot.nodegrid_grains() != grains_before
            and plan_file.digest_inputs(PillarSnapshot(opts)) != digests
        ):
            log.debug("Planning again: the plan collected grains that change pillar, so it is already stale")
            return run_in_scope(opts, stages, partial(plan_and_save, may_repeat=False))
        plan_file.write(plan_path, digests, validation.parse_names(stages), report, user)
        return _extend_summary(report, f"saved as {plan_path}")

    report = progress.run_with_end_event(opts, "plan", lambda: run_in_scope(opts, stages, plan_and_save))
    return _write_page(report, page_path) if page_path else report


def _write_page(report: Report, path: Path) -> Report:
    """Write the page even for a failed plan, so that a served page never shows an old plan as current."""
    file_io.write_atomic(path, html_page.render(report).encode(), 0o644)
    return _extend_summary(report, f"wrote {path}")


def _extend_summary(report: Report, note: str) -> Report:
    return report._replace(summary=f"{report.summary}; {note}")
