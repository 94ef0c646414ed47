"""Formats the status to fit one screen, however many hosts there are. What does not fit is counted."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.output import text_table
from saltext_estate.estate.rows import PILLAR

ResultRow = Mapping[str, Any]
Item = list[str]  # the lines about one problem, certificate or approval

_SCREEN_WIDTH = 110
_VERSIONS_WIDTH = 48


def _truncate(line: str, width: int = _SCREEN_WIDTH) -> str:
    return line if len(line) <= width else f"{line[: width - 3]}..."


def _format_hosts(rows: Iterable[ResultRow]) -> str:
    return format_names(list(dict.fromkeys(row["host"] for row in rows)), 3)


def _system_cells(system: str, rows: list[ResultRow]) -> list[str]:
    """Return a system's line of the table: its name, how many hosts answer, their health and versions."""
    status_counts = Counter(row["status"] for row in rows)
    version_counts = Counter(version for row in rows for version in row["versions"])
    versions = format_names([f"{version} ({count})" for version, count in version_counts.most_common()], 3)
    bad_statuses = [
        f"{status_counts[status]} {status}"
        for status in ("unreachable", "unhealthy", "unknown")
        if status_counts[status]
    ]
    answering = f"{status_counts['healthy'] + status_counts['unhealthy']} of {len(rows)}"
    return [
        system,
        answering,
        ", ".join(bad_statuses) or "healthy",
        _truncate(versions or "-", _VERSIONS_WIDTH),
    ]


def _problem_items(rows: list[ResultRow]) -> list[Item]:
    """
    Return an item for each problem, with pillar errors first and then the most common.

    Messages that differ only in the host and in numbers count as one problem, and the first host's is shown.
    """
    rows_by_problem = defaultdict(list)
    for row in rows:
        if row["problems"]:
            generic_message = re.sub(r"\d+", "", row["problems"][0].replace(row["host"], ""))
            rows_by_problem[row["system"], row["status"], generic_message].append(row)
    items = []
    for group in sorted(
        rows_by_problem.values(), key=lambda group: (group[0]["system"] != PILLAR, -len(group))
    ):
        first_row = group[0]
        first_problem, *more_problems = first_row["problems"]
        suffix = f" (and {len(more_problems)} more)" if more_problems else ""
        if first_row["system"] == PILLAR:
            heading = "pillar has errors"
        else:
            heading = f"{first_row['system']}, {first_row['status']}"
        message = _truncate(f"    {' '.join(first_problem.split())}", _SCREEN_WIDTH - len(suffix))
        items.append([_truncate(f"  {heading}: {_format_hosts(group)}"), message + suffix])
    return items


def _certificate_items(rows: list[ResultRow]) -> list[Item]:
    """Return an item for each host and day of expiry, since a cluster's certificates expire together."""
    names_by_expiry = defaultdict(list)
    for row in rows:
        for name, certificate in row["certificates"].items():
            if certificate["expiring"]:
                day = certificate["expires"][:10]
                names_by_expiry[day, certificate["days_left"] < 0, row["system"], row["host"]].append(name)
    items = []
    for (day, has_expired, system, host), names in sorted(names_by_expiry.items()):
        verb = "expired" if has_expired else "expires"
        items.append([_truncate(f"  {verb} {day}, {system} on {host}: {format_names(names, 1)}")])
    return items


def _approval_items(rows: list[ResultRow]) -> list[Item]:
    """Return an item for each approval. Its command is never truncated, so that it can be pasted."""
    rows_by_approval = defaultdict(list)
    for row in rows:
        for name, approval in row["approvals"].items():
            rows_by_approval[name, approval["reason"], approval["command"]].append(row)
    return [
        [_truncate(f"  {name}, for {_format_hosts(group)}: {' '.join(reason.split())}"), f"    {command}"]
        for (name, reason, command), group in rows_by_approval.items()
    ]


def _section_lines(title: str, items: list[Item], max_items: int) -> list[str]:
    if not items:
        return []
    lines = [title, *(line for item in items[:max_items] for line in item)]
    if len(items) > max_items:
        lines.append(f"  and {len(items) - max_items} more: see --out=json")
    return [*lines, ""]


def render(report: Mapping[str, Any]) -> str:
    """Return the screen for ``estate.status``: a table of systems, then what needs attention."""
    rows = list(report["results"].values())
    rows_by_system = defaultdict(list)
    for row in rows:
        if row["system"] != PILLAR:
            rows_by_system[row["system"]].append(row)
    table_rows = [_system_cells(system, system_rows) for system, system_rows in rows_by_system.items()]
    table = text_table.align_columns(["system", "answer", "health", "versions"], table_rows)
    sections = [
        *_section_lines("Problems", _problem_items(rows), max_items=6),
        *_section_lines("Certificates", _certificate_items(rows), max_items=3),
        *_section_lines("Approvals", _approval_items(rows), max_items=4),
    ]
    return "\n".join(
        [*table, *map(text_table.make_printable, sections), text_table.format_status_line(report)]
    )
