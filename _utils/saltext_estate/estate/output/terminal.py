"""Formats a plan or an apply as one table for the terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

from saltext_estate.core.output import text_table

from .grouping import Line, group_lines

_HOST_COLUMN_WIDTH = 30  # characters, after which a list of hosts wraps


def _format_line(line: Line) -> list[str]:
    """Return a line's text and values. If they span several lines, all but the first are indented."""
    text = line.text
    if line.values:
        text += ": " + " -> ".join("none" if value is None else value for value in line.values)
    first_line, *later_lines = text.expandtabs().split("\n")
    return [first_line, *(f"  {later_line}" for later_line in later_lines)]


def render(report: Mapping[str, Any]) -> str:
    """Return the table for a runner's return, followed by its status and summary."""
    table_rows: list[list[str]] = []
    for group in group_lines(report["results"]):
        hosts = textwrap.wrap(
            " ".join(group.hosts), _HOST_COLUMN_WIDTH, break_long_words=False, break_on_hyphens=False
        )
        details = [text for line in group.lines for text in _format_line(line)]
        table_rows += map(list, zip_longest([group.kind], [group.system], hosts, details, fillvalue=""))
    return text_table.format_table(["kind", "system", "host", "what"], table_rows, report)
