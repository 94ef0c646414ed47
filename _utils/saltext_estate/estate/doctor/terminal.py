"""The findings for the terminal, errors first. One that several hosts share is said once."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.output import text_table

from .findings import LEVELS


def _wrapped(text: str, lead: str) -> list[str]:
    rest = " " * len(lead)
    return textwrap.wrap(
        text, 110, initial_indent=lead, subsequent_indent=rest, break_long_words=False, break_on_hyphens=False
    )


def render(report: Mapping[str, Any]) -> str:
    hosts = defaultdict(list)
    for host, result in report["results"].items():
        for one in result["findings"]:
            hosts[one["level"], one["problem"], one["advice"]].append(host)
    lines = []
    for level, problem, advice in sorted(hosts, key=lambda finding: LEVELS.index(finding[0])):
        lines += _wrapped(format_names(hosts[level, problem, advice]), f"{level}: ")
        lines += [*_wrapped(problem, "  "), *_wrapped(advice, "  To do: "), ""]
    return "\n".join([*map(text_table.make_printable, lines), text_table.format_status_line(report)])
