"""``nodegrid.console``: run commands on equipment by its name, on many units at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.errors import InputError
from saltext_estate.core.output import change_log
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.nodegrid.console import history, runs
from saltext_estate.nodegrid.console.request import ConsoleRequest
from saltext_estate.nodegrid.fleet.dispatch import Fleet
from saltext_estate.nodegrid.fleet.tasks import FleetDevice, task

from .search import Match, search


@task("consoles.run")
def run_on_unit(
    device: FleetDevice, ports: Mapping[str, str | None], request: Mapping[str, Any]
) -> dict[str, Any]:
    """Do the request on each name in ``ports``, if it is still on the physical port that it was found on."""
    console_runs = runs.run_on_ports(
        device, list(ports), ConsoleRequest.parse(**request), expected_ports=ports
    )
    return {"runs": {name: {**run.to_salt(), "result": run.result.ok} for name, run in console_runs.items()}}


def _refuse_duplicates(matches: Mapping[str, Match]) -> None:
    counts = Counter(match.name for match in matches.values())
    labels = [label for label, match in matches.items() if counts[match.name] > 1]
    if labels:
        raise InputError(
            f"Several ports have the same name, on their unit or in pillar: {format_names(labels, 10)}. "
            "Nothing was sent. Choose the unit with tgt=, or apply pillar."
        )


def _log_changes(
    outcome: str, changes_by_label: Mapping[str, Mapping[str, Any]], matches: Mapping[str, Match]
) -> None:
    change_log.append(
        outcome,
        {
            label: history.list_changes(matches[label].device_id, changes)
            for label, changes in changes_by_label.items()
        },
    )


def run_commands(fleet: Fleet, names: Any, request: Mapping[str, Any]) -> Report:
    """Do ``request``, the arguments of the execution function, on every port that ``names`` match."""
    is_dry_run = ConsoleRequest.parse(**request).test
    result = search(fleet, names)
    _refuse_duplicates(result.matches)
    usable = {label: match for label, match in result.matches.items() if not match.error}
    orders: dict[str, dict[str, Any]] = {}
    for match in usable.values():
        orders.setdefault(match.device_id, {"ports": {}, "request": dict(request)})["ports"][match.name] = (
            match.port
        )
    _log_changes(
        change_log.UNCONFIRMED,
        {label: {match.name: {"console": None}} for label, match in usable.items()},
        usable,
    )
    unit_replies = fleet.run_orders(run_on_unit, orders, None)
    replies = {}
    made = {}
    for label, match in result.matches.items():
        row: dict[str, Any] = {"device": match.device_id, "port": match.port}
        error = match.error or unit_replies[match.device_id].error
        if not error:
            run = unit_replies[match.device_id].data["runs"][match.name]
            made[label] = run["changes"]
            error = "" if run["result"] else run["comment"]
            row |= {key: run[key] for key in ("changes" if is_dry_run else "results", "warnings")}
        replies[label] = Reply(row, error)
    _log_changes(change_log.MADE, made, usable)
    done_count = sum(not reply.error for reply in replies.values())
    verb = "would run" if is_dry_run else "ran"
    report = result.build_report(
        fleet, replies, f"{verb} on {done_count} of {format_count(len(replies), 'port')}"
    )
    return report._replace(status="changes") if is_dry_run and report.status == "ok" else report
