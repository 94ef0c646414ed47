"""Formats the doctor's findings for the terminal."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.output import text_table

from .findings import LEVELS

_SCREEN_WIDTH = 110


def _wrap(text: str, prefix: str) -> list[str]:
    return textwrap.wrap(
        text,
        _SCREEN_WIDTH,
        initial_indent=prefix,
        subsequent_indent=" " * len(prefix),
        break_long_words=False,
        break_on_hyphens=False,
    )


def render(report: Mapping[str, Any]) -> str:
    """Return the findings as text, errors first. A finding that several hosts share is shown once."""
    hosts_by_finding = defaultdict(list)
    for host, result in report["results"].items():
        for finding in result["findings"]:
            hosts_by_finding[finding["level"], finding["problem"], finding["advice"]].append(host)
    lines = []
    for level, problem, advice in sorted(hosts_by_finding, key=lambda finding: LEVELS.index(finding[0])):
        lines += _wrap(format_names(hosts_by_finding[level, problem, advice]), f"{level}: ")
        lines += [*_wrap(problem, "  "), *_wrap(advice, "  To do: "), ""]
    return "\n".join([*map(text_table.make_printable, lines), text_table.format_status_line(report)])
