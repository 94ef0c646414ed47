"""The checked estate that a command works on."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.errors import InputError
from saltext_estate.core.output.results import Report
from saltext_estate.estate.drivers.base import Driver

from . import drivers, rows, stages
from .pillar_snapshot import PillarSnapshot


class Scope(NamedTuple):
    census: PillarSnapshot
    drivers: dict[str, Driver]  # by stage, each after those that it waits for
    warnings: list[rows.Row]


def run_in_scope(opts: Mapping[str, Any], names: Any, work: Callable[[Scope], Report]) -> Report:
    """``work`` gets the stages in ``names``, or all. An error in anyone's pillar ends the command first."""
    wanted, census = validation.parse_argument("stages", validation.parse_names, names), PillarSnapshot(opts)
    found = []
    for one, findings in census.findings().items():
        found.append(rows.Row(rows.PILLAR, rows.PILLAR, one, notes=findings.warnings))
        if findings.errors:
            found[-1].set_status("failed", "\n".join(findings.errors))
    if (report := rows.build_report(found, dry=True)).failed:
        summary = f"the pillar of {format_count(len(report.failed), 'id')} has errors, so no host was asked"
        return report._replace(summary=summary)
    if not census.hosts_by_system:
        raise InputError("No pillar declares a system of saltext-estate. Check the pillar's top.sls.")
    chosen = stages.select_stages(
        stages.arrange_stages(census.settings.stages, census.hosts_by_system), wanted
    )
    made = {stage.name: drivers.of(census, stage) for stage in chosen}
    for driver in made.values():
        driver.beside = chosen
    return work(Scope(census, made, found))


def listing(found: Scope) -> Report:
    results = {
        name: {"result": True, "system": one.stage.system, "after": one.stage.after, "hosts": one.hosts}
        for name, one in found.drivers.items()
    }
    return Report("ok", format_count(len(results), "stage"), results, [])
