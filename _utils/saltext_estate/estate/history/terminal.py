"""The history as a table. The newest run is last, next to the prompt."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import Any

from saltext_estate.core.output import text_table

_WHAT = 58  # characters


def _took(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def _call(run: Mapping[str, Any]) -> str:
    words = [
        f"{name}={','.join(map(str, value)) if isinstance(value, list) else value}"
        for name, value in run["arguments"].items()
    ]
    return " ".join([run["runner"] or "-", *words])


def _lines(run: Mapping[str, Any], first: list[str], what: str, indent: str) -> list[list[str]]:
    """Only a run that did not end well has its summary shown."""
    texts = textwrap.wrap(what, _WHAT, initial_indent=indent, max_lines=1, placeholder=" ...")
    if run["status"] != "ok" and not run["stages"]:
        inset = f"{indent}  "
        texts += textwrap.wrap(
            run["summary"],
            _WHAT,
            initial_indent=inset,
            subsequent_indent=inset,
            max_lines=3,
            placeholder=" ...",
        )
    return [
        [*first, _took(run["seconds"]), run["status"], texts[0]],
        *(["", "", "", "", one] for one in texts[1:]),
    ]


def render(report: Mapping[str, Any]) -> str:
    lines = []
    for _, run in sorted(report["results"].items()):
        started = (run["started"] or "-")[:16].replace("T", " ")
        lines += _lines(run, [started, run["user"] or "-"], _call(run), "")
        for stage in run["stages"]:
            lines += _lines(stage, ["", ""], f"stage {stage['arguments'].get('stage')}", "  ")
    return text_table.format_table(["started (UTC)", "user", "took", "status", "what"], lines, report)
