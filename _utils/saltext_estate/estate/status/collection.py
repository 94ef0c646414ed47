"""Asks the hosts of one stage how they are."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

from saltext_estate.core.errors import EstateError
from saltext_estate.core.output import progress
from saltext_estate.core.runtime import salt_jobs
from saltext_estate.core.waiting import Deadline
from saltext_estate.estate import drivers
from saltext_estate.estate.pillar_snapshot import PillarSnapshot
from saltext_estate.estate.stages import Stage

from .health import Health
from .rows import Row, command


def unknown(stage: Stage, hosts: list[str], why: str) -> list[Row]:
    return [Row(stage.system, stage.name, host, "unknown", problems=[why]) for host in hosts]


def _row(stage: Stage, host: str, health: Health) -> Row:
    status = "unreachable" if not health.reachable else "unhealthy" if health.problems else "healthy"
    row = Row(stage.system, stage.name, host, status, health.versions, health.problems, health.certificates)
    for plan in health.plans:
        given = {"approval": plan["id"], "tgt": host, "account": plan["account"]}
        row.approvals[plan["id"]] = {"reason": plan["reason"], "command": command("infralib.approve", given)}
    return row


def _minions(opts: Mapping[str, Any], stage: Stage, hosts: list[str], wait: float) -> list[Row]:
    try:
        if not progress.bus_is_up(opts):
            raise EstateError("The master is not running, so no minion was asked.")
        replies = salt_jobs.JobClient(opts).run(hosts, "estate.health", Deadline(wait), system=stage.system)
    except EstateError as err:
        return unknown(stage, hosts, str(err))
    rows = []
    for host, (data, error) in replies.items():
        known = {key: value for key, value in data.items() if key in vars(Health())}
        health = Health(**known) if data else Health(error != salt_jobs.NO_ANSWER, problems=[error])
        rows.append(_row(stage, host, health))
    return rows


def _consoles(census: PillarSnapshot, stage: Stage, wait: float) -> list[Row]:
    """A login renews the grains, which have the version. A device that is away keeps its last one."""
    driver = drivers.of(census, stage)  # says what to install, if the imports below would fail
    from saltext_estate.estate.drivers.nodegrid import Consoles
    from saltext_estate.nodegrid.fleet.dispatch import check_login

    consoles = cast(Consoles, driver)
    rows = _minions(census.opts, stage, consoles.proxied, wait)
    for host, (_, error) in consoles.fleet(lambda *told: None).run_task(check_login, seconds=wait).items():
        rows.append(_row(stage, host, Health(not error, problems=[error] if error else [])))
    for row in rows:
        row.versions = row.versions or list(
            filter(None, [census.devices.cached_facts(row.host).get("version")])
        )
    return sorted(rows, key=lambda row: row.host)


def ask(census: PillarSnapshot, stage: Stage, wait: float) -> list[Row]:
    if stage.system != "nodegrid":
        return _minions(census.opts, stage, stage.hosts, wait)
    try:
        return _consoles(census, stage, wait)
    except EstateError as err:
        return unknown(stage, stage.hosts, str(err))
