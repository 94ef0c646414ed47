"""Checks all pillar and prepares the stages that a plan or an apply works on."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.errors import InputError
from saltext_estate.core.output.results import Report

from . import drivers
from .drivers.base import Driver
from .pillar_snapshot import PillarSnapshot
from .rows import PILLAR, Row, build_report
from .stages import arrange_stages, select_stages

log = logging.getLogger(__name__)


class Scope(NamedTuple):
    """The checked pillar, and a driver for each selected stage."""

    snapshot: PillarSnapshot
    drivers: dict[str, Driver]  # by stage name, each after the stages that it waits for
    warning_rows: list[Row]  # one for each id whose pillar has warnings


def run_in_scope(opts: Mapping[str, Any], stage_names: Any, work: Callable[[Scope], Report]) -> Report:
    """
    Call ``work`` with the named stages, or with all, and return its report.

    If any id's pillar has an error, report that instead, before any host is contacted.
    """
    selected_names = validation.parse_argument("stages", validation.parse_names, stage_names)
    snapshot = PillarSnapshot(opts)
    pillar_rows = _check_pillars(snapshot)
    pillar_report = build_report(pillar_rows, dry=True)
    if pillar_report.failed:
        id_count = format_count(len(pillar_report.failed), "id")
        return pillar_report._replace(summary=f"the pillar of {id_count} has errors, so no host was asked")
    if not snapshot.hosts_by_system:
        raise InputError("No pillar declares a system of saltext-estate. Check the pillar's top.sls.")
    all_stages = arrange_stages(snapshot.estate_config.stages, snapshot.hosts_by_system)
    stages = select_stages(all_stages, selected_names)
    for stage in stages:
        log.debug(
            "Stage %s: %s on %d hosts, after %s", stage.name, stage.system, len(stage.hosts), stage.after
        )
    drivers_by_stage = {stage.name: drivers.of(snapshot, stage) for stage in stages}
    for driver in drivers_by_stage.values():
        driver.beside = stages
    return work(Scope(snapshot, drivers_by_stage, pillar_rows))


def _check_pillars(snapshot: PillarSnapshot) -> list[Row]:
    """Return a row for each id whose pillar has warnings or errors."""
    rows = []
    for host_id, diagnostics in snapshot.validate_all().items():
        row = Row(PILLAR, PILLAR, host_id, notes=diagnostics.warnings)
        if diagnostics.errors:
            row.set_status("failed", "\n".join(diagnostics.errors))
        rows.append(row)
    return rows


def listing(scope: Scope) -> Report:
    """Return the report of ``estate.stages``: each stage's system, its hosts, and what it waits for."""
    results = {
        name: {
            "result": True,
            "system": driver.stage.system,
            "after": driver.stage.after,
            "hosts": driver.hosts,
        }
        for name, driver in scope.drivers.items()
    }
    return Report("ok", format_count(len(results), "stage"), results, [])
