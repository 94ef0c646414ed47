"""A dry run of every stage at once."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ..core import config, files, forks, output_files, progress
from ..core.errors import InputError
from ..core.results import Report
from . import page, rows, saved, scope
from .census import Census

_AT_ONCE = 8  # stages


def foresee(found: scope.Scope) -> Report:
    work = {name: partial(driver.run, dry=True) for name, driver in found.drivers.items()}
    done = dict(forks.side_by_side(work, _AT_ONCE))
    every = list(found.warnings)
    for name, driver in found.drivers.items():
        own = done[name]
        every += driver.all("failed", f"The process that planned {name} has died.") if own is None else own
    return rows.report(every, dry=True)


def plan(opts: Mapping[str, Any], stages: Any, save: Any, html: Any, user: str) -> Report:
    plan_file = output_files.writable("save", save, saved.KIND)
    page_file = output_files.writable("html", html, page.KIND)
    if plan_file and page_file and plan_file.resolve() == page_file.resolve():
        raise InputError("html: this is the file of save too. Name another.")

    def work(found: scope.Scope, is_first: bool = True) -> Report:
        if not plan_file:
            return foresee(found)
        facts, basis, report = found.census.facts(), saved.basis(found.census), foresee(found)
        if report.failed:
            return _noted(report, f"{plan_file} was not written")
        if is_first and found.census.facts() != facts and saved.basis(Census(opts)) != basis:
            return scope.within(opts, stages, partial(work, is_first=False))  # it would be stale at once
        saved.write(plan_file, basis, config.names(stages), report, user)
        return _noted(report, f"saved as {plan_file}")

    report = progress.announced(opts, "plan", lambda: scope.within(opts, stages, work))
    return _with_page(report, page_file) if page_file else report


def _with_page(report: Report, file: Path) -> Report:
    """Also of a plan that failed, so that a page which is served never shows an older one as current."""
    files.write_atomic(file, page.render(report).encode(), 0o644)
    return _noted(report, f"wrote {file}")


def _noted(report: Report, note: str) -> Report:
    return report._replace(summary=f"{report.summary}; {note}")
