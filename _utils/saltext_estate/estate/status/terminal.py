"""A status on one screen, however many hosts there are. What is left out is counted."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.output import text_table
from saltext_estate.estate.rows import PILLAR

Result = Mapping[str, Any]
Item = list[str]  # the lines about one thing

_WIDTH = 110


def _cut(line: str, width: int = _WIDTH) -> str:
    return line if len(line) <= width else f"{line[: width - 3]}..."


def _hosts(rows: Iterable[Result]) -> str:
    return format_names(list(dict.fromkeys(row["host"] for row in rows)), 3)


def _system(name: str, rows: list[Result]) -> list[str]:
    words = Counter(row["status"] for row in rows)
    versions = Counter(version for row in rows for version in row["versions"])
    spread = format_names([f"{version} ({number})" for version, number in versions.most_common()], 3)
    bad = [f"{words[word]} {word}" for word in ("unreachable", "unhealthy", "unknown") if words[word]]
    answering = f"{words['healthy'] + words['unhealthy']} of {len(rows)}"
    return [name, answering, ", ".join(bad) or "healthy", _cut(spread or "-", 48)]


def _troubles(rows: list[Result]) -> list[Item]:
    """Messages that differ only in the host and in numbers are folded. The first host's stands for all."""
    alike = defaultdict(list)
    for row in (row for row in rows if row["problems"]):
        gist = re.sub(r"\d+", "", row["problems"][0].replace(row["host"], ""))
        alike[row["system"], row["status"], gist].append(row)
    items = []
    for (system, status, _), group in sorted(
        alike.items(), key=lambda pair: (pair[0][0] != PILLAR, -len(pair[1]))
    ):
        first, *others = group[0]["problems"]
        more = f" (and {len(others)} more)" if others else ""
        heading = "pillar has errors" if system == PILLAR else f"{system}, {status}"
        said = _cut(f"    {' '.join(first.split())}", _WIDTH - len(more))
        items.append([_cut(f"  {heading}: {_hosts(group)}"), said + more])
    return items


def _certificates(rows: list[Result]) -> list[Item]:
    """A cluster's are made together, so those of one host and one day are folded."""
    alike = defaultdict(list)
    for row in rows:
        for name, one in row["certificates"].items():
            if one["expiring"]:
                alike[one["expires"][:10], one["days_left"] < 0, row["system"], row["host"]].append(name)
    return [
        [_cut(f"  {'expired' if past else 'expires'} {day}, {system} on {host}: {format_names(names, 1)}")]
        for (day, past, system, host), names in sorted(alike.items())
    ]


def _approvals(rows: list[Result]) -> list[Item]:
    """A command is never cut."""
    alike = defaultdict(list)
    for row in rows:
        for name, one in row["approvals"].items():
            alike[name, one["reason"], one["command"]].append(row)
    return [
        [_cut(f"  {name}, for {_hosts(group)}: {' '.join(reason.split())}"), f"    {command}"]
        for (name, reason, command), group in alike.items()
    ]


def _section(title: str, items: list[Item], most: int) -> list[str]:
    rest = [f"  and {len(items) - most} more: see --out=json"] if len(items) > most else []
    return [title, *(line for item in items[:most] for line in item), *rest, ""] if items else []


def render(report: Mapping[str, Any]) -> str:
    rows, systems = list(report["results"].values()), defaultdict(list)
    for row in (row for row in rows if row["system"] != PILLAR):
        systems[row["system"]].append(row)
    lines = [_system(name, own) for name, own in systems.items()]
    top = text_table.align_columns(["system", "answer", "health", "versions"], lines)
    sections = [
        *_section("Problems", _troubles(rows), 6),
        *_section("Certificates", _certificates(rows), 3),
        *_section("Approvals", _approvals(rows), 4),
    ]
    return "\n".join([*top, *map(text_table.make_printable, sections), text_table.format_status_line(report)])
