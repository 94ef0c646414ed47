"""``salt-run estate.status``: collects the status of all stages at once."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.errors import InputError, log_failure
from saltext_estate.core.output.results import Report
from saltext_estate.core.providers.discovery import all_providers
from saltext_estate.core.providers.stage import Stage
from saltext_estate.core.runtime import forks
from saltext_estate.estate.pillar_checks.validate import validate_pillar
from saltext_estate.estate.pillar_snapshot import PillarSnapshot
from saltext_estate.estate.rows import PILLAR
from saltext_estate.estate.selection import NO_SYSTEMS, NOTHING_SELECTED, Selection, select
from saltext_estate.estate.targets import Targets

from .collection import collect_stage_status, unknown_rows
from .gates import find_waiting_gates
from .rows import StatusRow, build_status_report

log = logging.getLogger(__name__)

_MAX_PARALLEL_STAGES = 8

PillarErrors = dict[str, list[str]]  # by id


def run_status(opts: Mapping[str, Any], stage_names: Any, wait: Any, target: Any, exclude: Any) -> Report:
    """Return the health of the hosts of the named stages, or of all. One host's bad pillar hides no other."""
    selected_names = validation.parse_argument("stages", validation.parse_names, stage_names)
    timeout = validation.parse_argument("wait", _parse_timeout, wait)
    targets = Targets.parse(target, exclude)
    snapshot = PillarSnapshot(opts)
    pillar_errors = _find_pillar_errors(snapshot)
    selection = _select(snapshot, selected_names, targets, pillar_errors)
    if not snapshot.hosts_by_system and not pillar_errors:
        raise InputError(NO_SYSTEMS)
    host_rows = _collect_rows(snapshot, selection.stages, pillar_errors, timeout)
    _add_gates(opts, host_rows)
    # An id whose pillar does not render is in no stage but may be meant for any, so only a target hides it.
    managed_hosts = {host for hosts in snapshot.hosts_by_system.values() for host in hosts}
    untargeted_ids = {
        host
        for host in snapshot.pillars
        if not any(targets.selects(system, host) for system in all_providers())
    }
    unselected_hosts = (managed_hosts | untargeted_ids) - {row.host for row in host_rows}
    pillar_rows = [
        StatusRow(PILLAR, PILLAR, host_id, "unhealthy", problems=errors)
        for host_id, errors in pillar_errors.items()
        if host_id not in unselected_hosts
    ]
    if selection.must_have_units and not (pillar_rows or host_rows):
        raise InputError(NOTHING_SELECTED)
    return build_status_report([*pillar_rows, *host_rows])


def _parse_timeout(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= 3600:
        raise ValueError("need a number of seconds, above 0 and up to 3600.")
    return value


def _find_pillar_errors(snapshot: PillarSnapshot) -> PillarErrors:
    pillar_errors = {}
    for host_id, pillar in snapshot.pillars.items():
        errors = validate_pillar(pillar, None)["errors"]
        if errors:
            log.debug("Skipping %s, whose pillar has %d errors", host_id, len(errors))
            pillar_errors[host_id] = errors
    return pillar_errors


def _select(
    snapshot: PillarSnapshot, names: list[str], targets: Targets, pillar_errors: PillarErrors
) -> Selection:
    """
    Return the targeted hosts of the named stages, or of all.

    Here stages only select hosts. So if the declared stages are wrong and none was named, their errors are
    added to ``pillar_errors`` and the default stages are used.
    """
    try:
        return select(snapshot, names, [targets], must_match=targets)
    except InputError as error:
        if names:
            raise
        selection = select(snapshot, names, [targets], must_match=targets, use_declared=False)
        log_failure(error)
        pillar_errors[snapshot.opts["id"]] = str(error).split("\n")
        return selection


def _collect_rows(
    snapshot: PillarSnapshot, stages: list[Stage], pillar_errors: PillarErrors, timeout: float
) -> list[StatusRow]:
    """Query each stage in a process of its own, leaving out the hosts whose pillar has errors."""
    # A runner's waves may add hosts that have no pillar of the system, and so no health of their own.
    declared_hosts = {system: set(hosts) for system, hosts in snapshot.hosts_by_system.items()}
    valid_hosts = {
        stage.name: [
            host for host in stage.hosts if host in declared_hosts[stage.system] and host not in pillar_errors
        ]
        for stage in stages
    }
    tasks = {
        stage.name: partial(
            collect_stage_status, snapshot, dataclasses.replace(stage, hosts=valid_hosts[stage.name]), timeout
        )
        for stage in stages
        if valid_hosts[stage.name]
    }
    rows_by_stage = dict(forks.run_parallel(tasks, _MAX_PARALLEL_STAGES))
    rows = []
    for stage in stages:
        stage_rows = rows_by_stage.get(stage.name)
        if not stage_rows:
            stage_rows = unknown_rows(stage, valid_hosts[stage.name], "The process that checked it has died.")
        rows += stage_rows
        skipped_hosts = [host for host in stage.hosts if host in pillar_errors]
        rows += unknown_rows(stage, skipped_hosts, "Not checked, since its pillar has errors.")
    return rows


def _add_gates(opts: Mapping[str, Any], rows: list[StatusRow]) -> None:
    """Add each waiting gate to the approvals of the hosts behind it."""
    for gate in find_waiting_gates(opts):
        for row in rows:
            if row.system == gate.system and row.host in gate.hosts:
                row.approvals[gate.name] = {"reason": gate.question, "command": gate.approve_command}
