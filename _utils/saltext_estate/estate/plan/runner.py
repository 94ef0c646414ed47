"""A dry run of every stage at once."""

from __future__ import annotations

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
from saltext_estate.estate import rows, scope
from saltext_estate.estate.output import html_page
from saltext_estate.estate.pillar_snapshot import PillarSnapshot

from . import plan_file as plan_plan_file

_AT_ONCE = 8  # stages


def plan_stages(found: scope.Scope) -> Report:
    work = {name: partial(driver.run, dry=True) for name, driver in found.drivers.items()}
    done = dict(forks.run_parallel(work, _AT_ONCE))
    every = list(found.warnings)
    for name, driver in found.drivers.items():
        own = done[name]
        every += driver.all("failed", f"The process that planned {name} has died.") if own is None else own
    return rows.build_report(every, dry=True)


def plan(opts: Mapping[str, Any], stages: Any, save: Any, html: Any, user: str) -> Report:
    plan_file = output_files.parse_output_file("save", save, plan_plan_file.KIND)
    page_file = output_files.parse_output_file("html", html, html_page.KIND)
    if plan_file and page_file and plan_file.resolve() == page_file.resolve():
        raise InputError("html: this is the file of save too. Name another.")

    def work(found: scope.Scope, is_first: bool = True) -> Report:
        if not plan_file:
            return plan_stages(found)
        facts, basis, report = found.census.facts(), plan_plan_file.basis(found.census), plan_stages(found)
        if report.failed:
            return _noted(report, f"{plan_file} was not written")
        if is_first and found.census.facts() != facts and plan_plan_file.basis(PillarSnapshot(opts)) != basis:
            return scope.run_in_scope(
                opts, stages, partial(work, is_first=False)
            )  # it would be stale at once
        plan_plan_file.write(plan_file, basis, validation.parse_names(stages), report, user)
        return _noted(report, f"saved as {plan_file}")

    report = progress.run_with_end_event(opts, "plan", lambda: scope.run_in_scope(opts, stages, work))
    return _with_page(report, page_file) if page_file else report


def _with_page(report: Report, file: Path) -> Report:
    """Also of a plan that failed, so that a page which is served never shows an older one as current."""
    file_io.write_atomic(file, html_page.render(report).encode(), 0o644)
    return _noted(report, f"wrote {file}")


def _noted(report: Report, note: str) -> Report:
    return report._replace(summary=f"{report.summary}; {note}")
