"""The gates at which runs have stopped, as their journals have them."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from saltext_estate.core.errors import EstateError
from saltext_estate.core.waves import journal

from .rows import command

log = logging.getLogger(__name__)


class Gate(NamedTuple):
    system: str
    name: str
    hosts: list[str]  # empty if the journal does not say
    reason: str
    command: str


def _entries(path: Path) -> list[journal.Entry]:
    try:
        return journal.read_entries(path)
    except (EstateError, OSError) as err:
        log.warning("A gate that waits may not show: %s", err)
        return []


def _changed_since(runs: Path, time: float) -> set[str]:
    """A run with another target has a journal of its own, and may have taken these hosts past the gate."""
    later = (path for path in runs.glob("*/[0-9]*.jsonl") if path.stat().st_mtime >= time - 1)
    entries = (entry for path in later for entry in _entries(path) if entry.get("time", 0) > time)
    return {host for entry in entries for host in entry.get("changed", ())}


def _approving(runner: str, gate: journal.Entry) -> tuple[str, str]:
    """Its name, and the command that passes it."""
    call, wave = gate.get("call") or {"runner": runner, "arguments": {}}, gate["wave"]
    if call["runner"] != "estate.stage":
        return f"{runner}/{wave}", command(call["runner"], {**call["arguments"], "approve": wave})
    stage, plan = call["arguments"]["stage"], call["arguments"].get("plan")
    scope = {"plan": plan} if plan else {"stages": stage}
    return f"{stage}/{wave}", command("estate.apply", {**scope, "approve": f"{stage}/{wave}"})


def _gate(runs: Path, entries: list[journal.Entry]) -> Gate | None:
    runner, system = runs.name, runs.name.partition(".")[0]
    before, last = [{}, {}, *entries][-2:]
    if gate := next((one for one in (before, last) if one.get("event") == "gate"), None):
        if last.get("event") == "begin":  # a rerun is under way
            return None
        passed = _changed_since(runs, gate["time"])
        name, passing = _approving(runner, gate)
        hosts = [host for host in gate["hosts"] if host not in passed]
        return Gate(system, name, hosts, gate["question"], passing) if hosts else None
    if last.get("status") == "pending":  # a journal without gate entries names the wave only in its summary
        name, passing = _approving(runner, {"wave": last["summary"].rpartition("approve=")[2]})
        return Gate(system, name, [], "Add the target of the run that waits.", passing)
    return None


def waiting(opts: Mapping[str, Any]) -> Iterator[Gate]:
    for folder in sorted(Path(opts["cachedir"], "estate", "runs").glob("*/*/")):
        latest = journal.latest_path(folder)
        if latest and (gate := _gate(folder.parent, _entries(latest))):
            yield gate
