"""A runner's return as a table for the terminal."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any


def printable(line: str) -> str:
    """Text from a minion must not steer the terminal."""
    return "".join(char if char.isprintable() else "?" for char in line)


def _lines(value: Any) -> list[str]:
    if isinstance(value, Mapping) and set(value) == {"old", "new"}:
        return [
            printable(
                " -> ".join("none" if value[end] is None else str(value[end]) for end in ("old", "new"))
            )
        ]
    if isinstance(value, Mapping):
        return [f"{key}: {line}" for key, item in value.items() for line in _lines(item)]
    if isinstance(value, list):
        return [line for item in value for line in _lines(item)]
    return [] if value is None else [printable(line) for line in str(value).expandtabs().splitlines()]


def render(report: Mapping[str, Any]) -> str:
    """One row a target, with a column for each key of its result that any target fills."""
    rows = [
        {"target": [target], "status": ["failed" if target in report["failed"] else "ok"]}
        | {key: _lines(value) for key, value in result.items() if key != "result"}
        for target, result in report["results"].items()
    ]
    columns = list(dict.fromkeys(key for row in rows for key, cell in row.items() if cell))
    lines = [[column.upper() for column in columns]] if rows else []
    for row in rows:
        lines += map(list, zip_longest(*(row.get(column, []) for column in columns), fillvalue=""))
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    table = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    return "\n".join([*table, *[""] * bool(table), f"{report['status']}: {report['summary']}"])
