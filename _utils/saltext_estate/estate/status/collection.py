"""Collects the health of the hosts of one stage, through its provider."""

from __future__ import annotations

from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.providers.base import Health
from saltext_estate.core.providers.discovery import find_provider
from saltext_estate.core.providers.stage import Stage
from saltext_estate.estate.commands import format_runner_command
from saltext_estate.estate.pillar_snapshot import PillarSnapshot

from .rows import StatusRow


def collect_stage_status(snapshot: PillarSnapshot, stage: Stage, timeout: float) -> list[StatusRow]:
    """Return a row for each host of the stage. ``timeout`` is the seconds that a host has to answer."""
    try:
        health_by_host = find_provider(stage.system).collect_health(stage, snapshot, timeout)
    except EstateError as error:
        log_failure(error)
        return unknown_rows(stage, stage.hosts, str(error))
    return [_row_from_health(stage, host, health_by_host[host]) for host in stage.hosts]


def unknown_rows(stage: Stage, hosts: list[str], reason: str) -> list[StatusRow]:
    """Return the rows for hosts whose health could not be checked."""
    return [StatusRow(stage.system, stage.name, host, "unknown", problems=[reason]) for host in hosts]


def _row_from_health(stage: Stage, host: str, health: Health) -> StatusRow:
    if health.reachable is None:
        return unknown_rows(stage, [host], "\n".join(health.problems))[0]
    status = "unreachable" if not health.reachable else "unhealthy" if health.problems else "healthy"
    row = StatusRow(
        stage.system, stage.name, host, status, health.versions, health.problems, health.certificates
    )
    for plan in health.plans:
        arguments = {"approval": plan["id"], "tgt": host, "account": plan["account"]}
        command = format_runner_command(f"{stage.system}.approve", arguments)
        row.approvals[plan["id"]] = {"reason": plan["reason"], "command": command}
    return row
