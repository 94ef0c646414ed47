"""A plan or an apply as one table for the terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

from saltext_estate.core.output import text_table

from .grouping import Line, groups

_HOSTS = 30  # characters, before a list of hosts takes another line


def _shown(line: Line) -> list[str]:
    text = line.what
    if line.values:
        text += ": " + " -> ".join("none" if value is None else value for value in line.values)
    first, *rest = text.expandtabs().split("\n")
    return [first, *(f"  {one}" for one in rest)]


def render(report: Mapping[str, Any]) -> str:
    lines: list[list[str]] = []
    for group in groups(report["results"]):
        hosts = textwrap.wrap(" ".join(group.hosts), _HOSTS, break_long_words=False, break_on_hyphens=False)
        details = [text for line in group.lines for text in _shown(line)]
        lines += map(list, zip_longest([group.kind], [group.system], hosts, details, fillvalue=""))
    return text_table.format_table(["kind", "system", "host", "what"], lines, report)
