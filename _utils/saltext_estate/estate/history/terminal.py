"""Formats the history as a table. The newest run is last, next to the prompt."""

from __future__ import annotations

import re
import textwrap
from collections import Counter
from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.output import change_log, text_table

_DESCRIPTION_WIDTH = 58  # characters
_MAX_CHANGES = 5  # of one run, unless a target has selected them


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
        description,
        _DESCRIPTION_WIDTH,
        initial_indent=indent,
        subsequent_indent=f"{indent}    ",
        max_lines=3,
        placeholder=" ...",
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


def _shorten_commit(commit: Any) -> str:
    return re.sub(r"\b([0-9a-f]{12})[0-9a-f]+", r"\1", str(commit))


def _describe_origin(run: Mapping[str, Any]) -> list[str]:
    """Return the lines about a run's pillar, plan and approvals."""
    lines = [f"pillar at {_shorten_commit(run['commit'])}"] if run["commit"] else []
    plan = run["plan"]
    if plan:
        line = f"plan {plan['id']} by {plan['by']}"
        line += f", of {plan['pillarenv']}" if plan["pillarenv"] else ""
        line += f", at {_shorten_commit(plan['commit'])}" if plan["commit"] else ""
        lines.append(line)
    for approval in run["approvals"]:
        lines.append(f"{approval['by'] or 'someone'} approved {approval['of']}")
    return lines


def _describe_changes(run: Mapping[str, Any]) -> list[str]:
    """Return a line for each change, or for the first few and one that counts them all."""
    changes = run["changes"]
    lines = []
    for change in changes if run["target"] else changes[:_MAX_CHANGES]:
        note = "" if change["outcome"] == change_log.MADE else f" ({change['outcome']})"
        lines.append(f"{change['action']} {change['address']}{note}")
    if len(lines) < len(changes):
        counts = Counter(change["outcome"] for change in changes)
        tally = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
        lines.append(f"... {format_count(len(changes), 'change')}: {tally}. See target=")
    return lines


def render(report: Mapping[str, Any]) -> str:
    """Return the table for the return of ``estate.history``, followed by its summary."""
    table_rows = []
    for _, run in sorted(report["results"].items()):
        started = (run["started"] or "-")[:16].replace("T", " ")
        table_rows += _table_rows(run, [started, run["user"] or "-"], _format_call(run), "")
        details = [*_describe_origin(run), *_describe_changes(run)]
        table_rows += [["", "", "", "", f"  {line}"] for line in details]
        for stage in () if run["target"] else run["stages"]:
            table_rows += _table_rows(stage, ["", ""], f"stage {stage['arguments'].get('stage')}", "  ")
    return text_table.format_table(["started (UTC)", "user", "took", "status", "what"], table_rows, report)
