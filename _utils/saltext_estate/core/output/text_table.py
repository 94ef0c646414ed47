"""Formats a runner's return as a table for the terminal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any


def make_printable(line: str) -> str:
    """Replace control characters with ``?``, so that text from a minion cannot control the terminal."""
    return "".join(char if char.isprintable() else "?" for char in line)


def _cell_lines(value: Any) -> list[str]:
    """Return a value as the lines of one cell. A change reads ``old -> new``."""
    if isinstance(value, Mapping) and set(value) == {"old", "new"}:
        if isinstance(value["old"], Mapping) and value["old"] and value["new"] is None:
            return _cell_lines({key: {"old": item, "new": None} for key, item in value["old"].items()})
        sides = ["none" if value[side] is None else str(value[side]) for side in ("old", "new")]
        return [make_printable(" -> ".join(sides))]
    if isinstance(value, Mapping):
        return [f"{key}: {line}" for key, item in value.items() for line in _cell_lines(item)]
    if isinstance(value, list):
        return [line for item in value for line in _cell_lines(item)]
    return [] if value is None else [make_printable(line) for line in str(value).expandtabs().splitlines()]


def render_report(report: Mapping[str, Any]) -> str:
    """Return a table with one row for each target, and a column for each key that any result fills."""
    rows = [
        {"target": [target], "status": ["failed" if target in report["failed"] else "ok"]}
        | {key: _cell_lines(value) for key, value in result.items() if key != "result"}
        for target, result in report["results"].items()
    ]
    columns = list(dict.fromkeys(key for row in rows for key, cell in row.items() if cell))
    lines: list[Sequence[str]] = []
    for row in rows:
        lines += zip_longest(*(row.get(column, []) for column in columns), fillvalue="")
    return format_table(columns, lines, report)


def align_columns(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the lines of a table: the headings, the rows and an empty line. No rows give no lines."""
    if not rows:
        return []
    table = [[heading.upper() for heading in headings]]
    table += [[make_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [*("  ".join(map(str.ljust, row, widths)).rstrip() for row in table), ""]


def format_status_line(report: Mapping[str, Any]) -> str:
    """Return ``status: summary``, which ends every runner's output."""
    return "\n".join(map(make_printable, f"{report['status']}: {report['summary']}".split("\n")))


def format_table(headings: Sequence[str], rows: Sequence[Sequence[str]], report: Mapping[str, Any]) -> str:
    """Return the rows under their headings, followed by the report's status line."""
    return "\n".join([*align_columns(headings, rows), format_status_line(report)])
