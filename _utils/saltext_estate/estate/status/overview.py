"""The status of every stage at once."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from ...core import config, forks
from ...core.errors import InputError
from ...core.results import Report
from .. import stages, validate
from ..census import Census
from ..rows import PILLAR
from . import asking, gates, rows
from .rows import Row

_AT_ONCE = 8  # stages


def seconds(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= 3600:
        raise ValueError("need a number of seconds, above 0 and up to 3600.")
    return value


def _stages(census: Census, wanted: list[str], errors: dict[str, list[str]]) -> list[stages.Stage]:
    """Stages only pick hosts here, so an error in them need not hide any."""
    try:
        every = stages.arrange(census.settings.stages, census.hosts)
    except InputError as err:
        if wanted:
            raise
        errors[census.opts["id"]], every = str(err).split("\n"), stages.arrange({}, census.hosts)
    return stages.chosen(every, wanted)


def _add_gates(opts: Mapping[str, Any], every: list[Row]) -> None:
    for gate in gates.waiting(opts):
        for row in every:
            if row.system == gate.system and (row.host in gate.hosts or not gate.hosts):
                row.approvals[gate.name] = {"reason": gate.reason, "command": gate.command}


def status(opts: Mapping[str, Any], names: Any, wait: Any) -> Report:
    wanted, limit = config.argument("stages", config.names, names), config.argument("wait", seconds, wait)
    census = Census(opts)
    errors = {one: validate.validate(pillar, None)["errors"] for one, pillar in census.pillars.items()}
    errors = {one: found for one, found in errors.items() if found}
    chosen = _stages(census, wanted, errors)
    if not census.hosts and not errors:
        raise InputError("No pillar declares a system of saltext-estate. Check the pillar's top.sls.")
    sound = [stage._replace(hosts=[one for one in stage.hosts if one not in errors]) for stage in chosen]
    work = {stage.name: partial(asking.ask, census, stage, limit) for stage in sound if stage.hosts}
    done, every = dict(forks.side_by_side(work, _AT_ONCE)), []
    for stage, asked in zip(chosen, sound, strict=True):
        every += done.get(stage.name) or asking.unknown(
            stage, asked.hosts, "The process that asked has died."
        )
        broken = [one for one in stage.hosts if one in errors]
        every += asking.unknown(stage, broken, "Not asked, since its pillar has errors.")
    _add_gates(opts, every)
    # An id whose pillar does not render is in no stage, and may be meant for any.
    elsewhere = {one for hosts in census.hosts.values() for one in hosts} - {row.host for row in every}
    faults = [
        Row(PILLAR, PILLAR, one, "unhealthy", problems=errors[one]) for one in errors if one not in elsewhere
    ]
    return rows.report([*faults, *every])
