"""Collects the health of the hosts of one stage, from their minions or by logging in to Nodegrids."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, cast

from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.output import progress
from saltext_estate.core.runtime import salt_jobs
from saltext_estate.core.waiting import Deadline
from saltext_estate.estate import drivers
from saltext_estate.estate.pillar_snapshot import PillarSnapshot
from saltext_estate.estate.stages import Stage

from .health import Health
from .rows import StatusRow, format_runner_command


def collect_stage_status(snapshot: PillarSnapshot, stage: Stage, timeout: float) -> list[StatusRow]:
    """Return a row for each host of the stage. ``timeout`` is the seconds that a host has to answer."""
    if stage.system != "nodegrid":
        return _query_minions(snapshot.opts, stage, stage.hosts, timeout)
    try:
        return _query_nodegrids(snapshot, stage, timeout)
    except EstateError as error:
        log_failure(error)
        return unknown_rows(stage, stage.hosts, str(error))


def unknown_rows(stage: Stage, hosts: list[str], reason: str) -> list[StatusRow]:
    """Return the rows for hosts whose health could not be checked."""
    return [StatusRow(stage.system, stage.name, host, "unknown", problems=[reason]) for host in hosts]


def _row_from_health(stage: Stage, host: str, health: Health) -> StatusRow:
    status = "unreachable" if not health.reachable else "unhealthy" if health.problems else "healthy"
    row = StatusRow(
        stage.system, stage.name, host, status, health.versions, health.problems, health.certificates
    )
    for plan in health.plans:
        arguments = {"approval": plan["id"], "tgt": host, "account": plan["account"]}
        command = format_runner_command("infralib.approve", arguments)
        row.approvals[plan["id"]] = {"reason": plan["reason"], "command": command}
    return row


def _query_minions(
    opts: Mapping[str, Any], stage: Stage, hosts: list[str], timeout: float
) -> list[StatusRow]:
    """Run ``estate.health`` on the minions."""
    try:
        if not progress.bus_is_up(opts):
            raise EstateError("The master is not running, so no minion was asked.")
        replies = salt_jobs.JobClient(opts).run(
            hosts, "estate.health", Deadline(timeout), system=stage.system
        )
    except EstateError as error:
        log_failure(error)
        return unknown_rows(stage, hosts, str(error))
    rows = []
    for host, (data, job_error) in replies.items():
        if data:
            # A minion with a later release may return more keys.
            health = Health(**{key: value for key, value in data.items() if key in vars(Health())})
        else:
            health = Health(reachable=job_error != salt_jobs.NO_ANSWER, problems=[job_error])
        rows.append(_row_from_health(stage, host, health))
    return rows


def _query_nodegrids(snapshot: PillarSnapshot, stage: Stage, timeout: float) -> list[StatusRow]:
    """
    Query the devices that have a proxy through it, and log in to the others.

    A login renews the cached grains, which hold the version. A device that is down keeps its last version.
    """
    # This comes first because it says what to install if the imports below would fail.
    driver = drivers.of(snapshot, stage)
    from saltext_estate.estate.drivers.nodegrid import Consoles
    from saltext_estate.nodegrid.fleet.dispatch import check_login

    nodegrid_driver = cast(Consoles, driver)
    rows = _query_minions(snapshot.opts, stage, nodegrid_driver.proxied, timeout)
    fleet = nodegrid_driver.fleet(lambda *progress_event: None)
    for host, (_, login_error) in fleet.run_task(check_login, seconds=timeout).items():
        health = Health(reachable=not login_error, problems=[login_error] if login_error else [])
        rows.append(_row_from_health(stage, host, health))
    for row in rows:
        if not row.versions:
            cached_version = snapshot.devices.cached_facts(row.host).get("version")
            row.versions = [cached_version] if cached_version else []
    return sorted(rows, key=lambda row: row.host)
