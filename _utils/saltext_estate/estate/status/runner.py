"""The status of every stage at once."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.errors import InputError
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime import forks
from saltext_estate.estate import stages
from saltext_estate.estate.pillar_checks import validate
from saltext_estate.estate.pillar_snapshot import PillarSnapshot
from saltext_estate.estate.rows import PILLAR

from . import collection, gates, rows
from .rows import Row

_AT_ONCE = 8  # stages


def seconds(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= 3600:
        raise ValueError("need a number of seconds, above 0 and up to 3600.")
    return value


def _stages(census: PillarSnapshot, wanted: list[str], errors: dict[str, list[str]]) -> list[stages.Stage]:
    """Stages only pick hosts here, so an error in them need not hide any."""
    try:
        every = stages.arrange_stages(census.settings.stages, census.hosts_by_system)
    except InputError as err:
        if wanted:
            raise
        errors[census.opts["id"]], every = (
            str(err).split("\n"),
            stages.arrange_stages({}, census.hosts_by_system),
        )
    return stages.select_stages(every, wanted)


def _add_gates(opts: Mapping[str, Any], every: list[Row]) -> None:
    for gate in gates.waiting(opts):
        for row in every:
            if row.system == gate.system and (row.host in gate.hosts or not gate.hosts):
                row.approvals[gate.name] = {"reason": gate.reason, "command": gate.command}


def status(opts: Mapping[str, Any], names: Any, wait: Any) -> Report:
    wanted, limit = (
        validation.parse_argument("stages", validation.parse_names, names),
        validation.parse_argument("wait", seconds, wait),
    )
    census = PillarSnapshot(opts)
    errors = {one: validate.validate_pillar(pillar, None)["errors"] for one, pillar in census.pillars.items()}
    errors = {one: found for one, found in errors.items() if found}
    chosen = _stages(census, wanted, errors)
    if not census.hosts_by_system and not errors:
        raise InputError("No pillar declares a system of saltext-estate. Check the pillar's top.sls.")
    sound = [stage._replace(hosts=[one for one in stage.hosts if one not in errors]) for stage in chosen]
    work = {stage.name: partial(collection.ask, census, stage, limit) for stage in sound if stage.hosts}
    done, every = dict(forks.run_parallel(work, _AT_ONCE)), []
    for stage, asked in zip(chosen, sound, strict=True):
        every += done.get(stage.name) or collection.unknown(
            stage, asked.hosts, "The process that asked has died."
        )
        broken = [one for one in stage.hosts if one in errors]
        every += collection.unknown(stage, broken, "Not asked, since its pillar has errors.")
    _add_gates(opts, every)
    # An id whose pillar does not render is in no stage, and may be meant for any.
    elsewhere = {one for hosts in census.hosts_by_system.values() for one in hosts} - {
        row.host for row in every
    }
    faults = [
        Row(PILLAR, PILLAR, one, "unhealthy", problems=errors[one]) for one in errors if one not in elsewhere
    ]
    return rows.report([*faults, *every])
