"""Finds the gates at which runs are waiting for approval, from the runs' journals."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from saltext_estate.core.errors import EstateError
from saltext_estate.core.waves import journal
from saltext_estate.estate.commands import format_runner_command

log = logging.getLogger(__name__)


class Gate(NamedTuple):
    """A gate that waits: the hosts behind it, its question, and the command that approves it."""

    system: str
    name: str
    hosts: list[str]
    question: str
    approve_command: str


def find_waiting_gates(opts: Mapping[str, Any]) -> Iterator[Gate]:
    """Yield the gate, if any, at which the latest run of each runner and target has stopped."""
    for folder in sorted(Path(opts["cachedir"], "estate", "runs").glob("*/*/")):
        latest_journal = journal.latest_path(folder)
        if not latest_journal:
            continue
        gate = _waiting_gate(folder.parent, _read_journal(latest_journal))
        if gate:
            log.debug("%s waits at the gate %s", latest_journal, gate.name)
            yield gate


def _read_journal(path: Path) -> list[journal.Entry]:
    try:
        return journal.read_entries(path)
    except (EstateError, OSError) as error:
        log.warning("A gate that is waiting may not be listed: %s", error)
        return []


def _waiting_gate(runner_folder: Path, entries: list[journal.Entry]) -> Gate | None:
    """Return the gate at which this journal ends, unless a rerun has begun or its hosts were changed."""
    # A gate's entry is followed by the run's end, unless the run was killed in between.
    gate_entry = next((entry for entry in entries[-2:] if entry.get("event") == "gate"), None)
    if not gate_entry or entries[-1].get("event") == "begin":
        return None
    changed_hosts = _hosts_changed_since(runner_folder, gate_entry["time"])
    hosts = [host for host in gate_entry["hosts"] if host not in changed_hosts]
    if not hosts:
        return None
    runner = runner_folder.name
    name, approve_command = _name_and_approve_command(runner, gate_entry)
    return Gate(runner.partition(".")[0], name, hosts, gate_entry["question"], approve_command)


def _hosts_changed_since(runner_folder: Path, timestamp: float) -> set[str]:
    """
    Return the hosts that any run of this runner has changed since ``timestamp``.

    A run with another target has a journal of its own, and may have taken hosts past the gate.
    """
    paths = (path for path in runner_folder.glob("*/[0-9]*.jsonl") if path.stat().st_mtime >= timestamp - 1)
    entries = (entry for path in paths for entry in _read_journal(path) if entry.get("time", 0) > timestamp)
    return {host for entry in entries for host in entry.get("changed", ())}


def _name_and_approve_command(runner: str, gate_entry: journal.Entry) -> tuple[str, str]:
    """Return a gate's name, and the command that repeats its run with the gate approved."""
    wave = gate_entry["wave"]
    # Every runner with gates is recorded for estate.history, so the entry always has its call.
    called_runner = gate_entry["call"]["runner"]
    arguments = gate_entry["call"]["arguments"]
    if called_runner != "estate.stage":
        return f"{runner}/{wave}", format_runner_command(called_runner, {**arguments, "approve": wave})
    name = f"{arguments['stage']}/{wave}"
    selection = {"plan": arguments["plan"]} if arguments.get("plan") else {"stages": arguments["stage"]}
    selection |= {key: arguments.get(key) for key in ("target", "exclude")}
    return name, format_runner_command("estate.apply", {**selection, "approve": name})
