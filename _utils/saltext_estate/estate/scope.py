"""The checked estate that a command works on."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..core import config
from ..core.errors import InputError
from ..core.findings import count
from ..core.results import Report
from . import drivers, rows, stages
from .census import Census
from .drivers.base import Driver


class Scope(NamedTuple):
    census: Census
    drivers: dict[str, Driver]  # by stage, each after those that it waits for
    warnings: list[rows.Row]


def within(opts: Mapping[str, Any], names: Any, work: Callable[[Scope], Report]) -> Report:
    """``work`` gets the stages in ``names``, or all. An error in anyone's pillar ends the command first."""
    wanted, census = config.argument("stages", config.names, names), Census(opts)
    found = []
    for one, findings in census.findings().items():
        found.append(rows.Row(rows.PILLAR, rows.PILLAR, one, notes=findings.warnings))
        if findings.errors:
            found[-1].hold("failed", "\n".join(findings.errors))
    if (report := rows.report(found, dry=True)).failed:
        summary = f"the pillar of {count(len(report.failed), 'id')} has errors, so no host was asked"
        return report._replace(summary=summary)
    if not census.hosts:
        raise InputError("No pillar declares a system of saltext-estate. Check the pillar's top.sls.")
    chosen = stages.chosen(stages.arrange(census.settings.stages, census.hosts), wanted)
    made = {stage.name: drivers.of(census, stage) for stage in chosen}
    for driver in made.values():
        driver.beside = chosen
    return work(Scope(census, made, found))


def listing(found: Scope) -> Report:
    results = {
        name: {"result": True, "system": one.stage.system, "after": one.stage.after, "hosts": one.hosts}
        for name, one in found.drivers.items()
    }
    return Report("ok", count(len(results), "stage"), results, [])
