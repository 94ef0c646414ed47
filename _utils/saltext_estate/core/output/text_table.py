"""A runner's return as a table for the terminal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any


def make_printable(line: str) -> str:
    """Text from a minion must not steer the terminal."""
    return "".join(char if char.isprintable() else "?" for char in line)


def _lines(value: Any) -> list[str]:
    if isinstance(value, Mapping) and set(value) == {"old", "new"}:
        return [
            make_printable(
                " -> ".join("none" if value[end] is None else str(value[end]) for end in ("old", "new"))
            )
        ]
    if isinstance(value, Mapping):
        return [f"{key}: {line}" for key, item in value.items() for line in _lines(item)]
    if isinstance(value, list):
        return [line for item in value for line in _lines(item)]
    return [] if value is None else [make_printable(line) for line in str(value).expandtabs().splitlines()]


def render_report(report: Mapping[str, Any]) -> str:
    """One row a target, with a column for each key of its result that any target fills."""
    rows = [
        {"target": [target], "status": ["failed" if target in report["failed"] else "ok"]}
        | {key: _lines(value) for key, value in result.items() if key != "result"}
        for target, result in report["results"].items()
    ]
    columns = list(dict.fromkeys(key for row in rows for key, cell in row.items() if cell))
    lines: list[Sequence[str]] = []
    for row in rows:
        lines += zip_longest(*(row.get(column, []) for column in columns), fillvalue="")
    return format_table(columns, lines, report)


def align_columns(columns: Sequence[str], lines: Sequence[Sequence[str]]) -> list[str]:
    """The lines under their headings, and an empty one."""
    if not lines:
        return []
    cells = [[column.upper() for column in columns], *([*map(make_printable, line)] for line in lines)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [*("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells), ""]


def format_status_line(report: Mapping[str, Any]) -> str:
    return "\n".join(map(make_printable, f"{report['status']}: {report['summary']}".split("\n")))


def format_table(columns: Sequence[str], lines: Sequence[Sequence[str]], report: Mapping[str, Any]) -> str:
    """The lines under their headings, and then how the runner ended."""
    return "\n".join([*align_columns(columns, lines), format_status_line(report)])
