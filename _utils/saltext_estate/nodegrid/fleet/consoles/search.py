"""``nodegrid.find``: say which unit and port a piece of equipment is on."""

from __future__ import annotations

import glob
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.errors import InputError
from saltext_estate.core.output.results import Report
from saltext_estate.core.providers.base import get_mapping
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.nodegrid.console.ports import list_ports
from saltext_estate.nodegrid.fleet.dispatch import Fleet
from saltext_estate.nodegrid.fleet.tasks import FleetDevice, task
from saltext_estate.nodegrid.settings.text import syntax
from saltext_estate.nodegrid.settings.text.choices import suggest


@task("consoles.list", read_only=True)
def read_port_rows(device: FleetDevice) -> dict[str, Any]:
    """Return the rows of ``nodegrid.ports``."""
    return {"ports": list_ports(device)}


@dataclass
class Match:
    """A port whose name matches, on the unit or in pillar."""

    name: str
    device_id: str
    port: str | None  # None for equipment on the network
    state: str = "unknown"
    users: list[str] | None = None
    error: str = ""  # why it cannot be relied on that this equipment is on this port


@dataclass
class Search:
    """The result of looking for names on the targeted units."""

    matches: dict[str, Match]  # by name, followed by the unit and port if several have it
    errors: dict[str, str]  # by unit: why one that may have further matches was not searched
    has_globs: bool

    def build_report(self, fleet: Fleet, replies: Mapping[str, Reply], summary: str) -> Report:
        """Return a report of ``replies``. A unit that was not searched fails it if a glob is incomplete."""
        if self.has_globs:
            replies = {**replies, **{unit: Reply({}, error) for unit, error in self.errors.items()}}
        elif self.errors:
            summary += f"; not searched: {format_names(list(self.errors))}"
        return fleet.build_report(replies, summary)


def _parse_patterns(value: Any) -> list[str]:
    texts = map(syntax.parse_text_argument, value if isinstance(value, list) else [value])
    patterns = [pattern.strip() for text in texts for pattern in text.split(",") if pattern.strip()]
    if not patterns:
        raise ValueError("need the name of a port, or a glob.")
    return patterns


def _is_selected(name: str, port: str | None, patterns: list[str]) -> bool:
    """Return whether a pattern matches the name. A glob passes over the ports that have not been named."""
    return name in patterns or (name != port and any(fnmatchcase(name, pattern) for pattern in patterns))


def _read_declared_names(fleet: Fleet, device_id: str) -> dict[str, str]:
    """Return the names in a unit's pillar by physical port. A mistake elsewhere in it must not stop this."""
    ports = get_mapping(get_mapping(fleet.get_pillar(device_id), "nodegrid"), "ports")
    names = {str(port): get_mapping(ports, port).get("name") for port in ports}
    return {port: str(name) for port, name in names.items() if name is not None}


def _match_unit(
    device_id: str, declared: Mapping[str, str], reply: Reply, patterns: list[str]
) -> list[Match]:
    """Return a unit's matches. One on which pillar and the unit disagree has an error."""
    advice = "Apply pillar, or name the unit and port with nodegrid.call."
    matches = []
    rows = reply.data.get("ports", [])
    for row in rows:
        name = row["name"]
        if _is_selected(name, row["port"], patterns):
            match = Match(name, device_id, row["port"], row["state"], row["users"])
            if declared.get(row["port"], name) != name:
                match.error = f"Pillar calls this port {declared[row['port']]}. {advice}"
            matches.append(match)
    names_on_unit = {row["port"]: row["name"] for row in rows}
    for port, name in declared.items():
        if _is_selected(name, port, patterns) and names_on_unit.get(port) != name:
            difference = (
                f"calls this port {names_on_unit[port]}" if port in names_on_unit else "lacks this port"
            )
            error = reply.error or f"This is where pillar has it, but the unit {difference}. {advice}"
            matches.append(Match(name, device_id, port, error=error))
    return matches


def search(fleet: Fleet, names: Any) -> Search:
    """
    Find the ports that ``names`` match. Raises ``InputError`` if a name or a glob matches none.

    For names that pillar declares, only their units are asked. Otherwise every targeted unit is.
    """
    patterns = validation.parse_argument("name", _parse_patterns, names)
    declared = {device_id: _read_declared_names(fleet, device_id) for device_id in fleet.device_ids}
    known_names = {name for port_names in declared.values() for name in port_names.values()}
    device_ids = fleet.device_ids
    if known_names.issuperset(patterns):
        device_ids = [unit for unit in device_ids if not set(patterns).isdisjoint(declared[unit].values())]
    replies = fleet.run_task(read_port_rows, device_ids)
    matches = [
        match
        for unit, reply in replies.items()
        for match in _match_unit(unit, declared[unit], reply, patterns)
    ]
    errors = {unit: reply.error for unit, reply in replies.items() if reply.error}
    known_names |= {row["name"] for reply in replies.values() for row in reply.data.get("ports", ())}
    for pattern in patterns:
        if not any(_is_selected(match.name, match.port, [pattern]) for match in matches):
            lines = [f"No port is called {pattern}.{suggest(pattern, known_names)}"]
            lines += [f"{unit} was not searched: {error}" for unit, error in list(errors.items())[:20]]
            raise InputError("\n".join(lines))
    counts = Counter(match.name for match in matches)
    labelled = {
        match.name if counts[match.name] == 1 else f"{match.name} ({match.device_id} {match.port})": match
        for match in matches
    }
    has_globs = any(map(glob.has_magic, patterns))
    matched_units = set() if has_globs else {match.device_id for match in matches}
    return Search(labelled, {unit: errors[unit] for unit in errors if unit not in matched_units}, has_globs)


def find_ports(fleet: Fleet, names: Any) -> Report:
    """Report the unit, port, state and users for each match."""
    result = search(fleet, names)
    replies = {
        label: Reply(
            {"device": match.device_id, "port": match.port, "state": match.state, "users": match.users},
            match.error,
        )
        for label, match in result.matches.items()
    }
    return result.build_report(fleet, replies, f"found {format_count(len(replies), 'port')}")
