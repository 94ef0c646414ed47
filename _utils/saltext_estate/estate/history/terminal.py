"""Formats the history as a table. The newest run is last, next to the prompt."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import Any

from saltext_estate.core.output import text_table

_DESCRIPTION_WIDTH = 58  # characters


def _format_duration(total_seconds: float | None) -> str:
    if total_seconds is None:
        return "-"
    minutes, seconds = divmod(round(total_seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def _format_call(run: Mapping[str, Any]) -> str:
    arguments = [
        f"{name}={','.join(map(str, value)) if isinstance(value, list) else value}"
        for name, value in run["arguments"].items()
    ]
    return " ".join([run["runner"] or "-", *arguments])


def _table_rows(
    run: Mapping[str, Any], leading_cells: list[str], description: str, indent: str
) -> list[list[str]]:
    """Return a run's table rows. Its summary is added only if it did not succeed and has no stages."""
    lines = textwrap.wrap(
        description, _DESCRIPTION_WIDTH, initial_indent=indent, max_lines=1, placeholder=" ..."
    )
    if run["status"] != "ok" and not run["stages"]:
        summary_indent = f"{indent}  "
        lines += textwrap.wrap(
            run["summary"],
            _DESCRIPTION_WIDTH,
            initial_indent=summary_indent,
            subsequent_indent=summary_indent,
            max_lines=3,
            placeholder=" ...",
        )
    return [
        [*leading_cells, _format_duration(run["seconds"]), run["status"], lines[0]],
        *(["", "", "", "", line] for line in lines[1:]),
    ]


def render(report: Mapping[str, Any]) -> str:
    """Return the table for the return of ``estate.history``, followed by its summary."""
    table_rows = []
    for _, run in sorted(report["results"].items()):
        started = (run["started"] or "-")[:16].replace("T", " ")
        table_rows += _table_rows(run, [started, run["user"] or "-"], _format_call(run), "")
        for stage in run["stages"]:
            table_rows += _table_rows(stage, ["", ""], f"stage {stage['arguments'].get('stage')}", "  ")
    return text_table.format_table(["started (UTC)", "user", "took", "status", "what"], table_rows, report)
