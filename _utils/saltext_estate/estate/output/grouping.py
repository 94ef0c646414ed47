"""Groups and sorts the rows of a plan or an apply into the lines that the terminal and the page show."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from saltext_estate.core.providers.discovery import all_providers
from saltext_estate.estate.rows import Row, rows_from_results

# The kinds of line in display order: what a reader must not miss comes first.
_LINE_KINDS = ("destroy", "approve", "failed", "waiting", "change", "note")


class Line(NamedTuple):
    """One change, approval, failure or note."""

    text: str
    values: tuple[str | None, str | None] | None = None  # the old and new value of a change


class LineGroup(NamedTuple):
    """Lines of one kind and one system. Each of ``hosts`` has all of them."""

    kind: str
    system: str
    hosts: list[str]
    lines: tuple[Line, ...]


def _format_value(value: Any) -> str | None:
    """Return a value as text. JSON is used for all but a plain string, so that spaces and "" are visible."""
    if value is None or (isinstance(value, str) and value and value == value.strip()):
        return value
    return json.dumps(value, default=str, ensure_ascii=False)


def _lines_with_kinds(row: Row) -> Iterator[tuple[str, Line]]:
    for change_key, change in row.changes.items():
        kind = "destroy" if change_key in row.destructive else "change"
        yield kind, Line(change_key, (_format_value(change["old"]), _format_value(change["new"])))
    for name, reason in row.approvals.items():
        yield "approve", Line(f"{name}: {reason}")
    for comment_line in row.comment.splitlines():
        yield "failed" if row.status == "failed" else "waiting", Line(comment_line)
    for note in dict.fromkeys(row.notes):
        yield "note", Line(note)


def group_lines(results: Mapping[str, Mapping[str, Any]]) -> list[LineGroup]:
    """Return the lines in display order. A line that several hosts of a system share appears only once."""
    hosts_by_line: dict[tuple[str, str, Line], list[str]] = {}
    # A comment's first line is the cause. It sorts before the advice, however many hosts share the advice.
    causes: set[Line] = set()
    for row in rows_from_results(results):
        causes.update(map(Line, row.comment.splitlines()[:1]))
        for kind, line in _lines_with_kinds(row):
            hosts_by_line.setdefault((kind, row.system, line), []).append(row.host)
    lines_by_hosts: dict[tuple[str, str, tuple[str, ...]], list[Line]] = {}
    for (kind, system, line), hosts in hosts_by_line.items():
        lines_by_hosts.setdefault((kind, system, tuple(hosts)), []).append(line)
    groups = [
        LineGroup(kind, system, list(hosts), tuple(lines))
        for (kind, system, hosts), lines in lines_by_hosts.items()
    ]
    system_positions = {system: position for position, system in enumerate(all_providers())}

    def sort_key(group: LineGroup) -> tuple[int, ...]:
        return (
            _LINE_KINDS.index(group.kind),
            system_positions.get(group.system, -1),
            group.lines[0] not in causes,
            -len(group.hosts),
        )

    return sorted(groups, key=sort_key)
