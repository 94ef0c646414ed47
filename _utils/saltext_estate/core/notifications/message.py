"""Decides whether a runner's report is news, and words it. It does no I/O."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.output.results import Report
from saltext_estate.core.output.text_table import make_printable

from .config import Kind

_MAX_BODY_LENGTH = 1800  # Discord, the strictest of the common chats, takes 2,000 characters
_MAX_LINE_LENGTH = 300
_MAX_SUMMARY_LINES = 3

# What starts a mention, a tag, a link's target or a code span. A zero-width space after it keeps it text.
_MARKUP_START = re.compile(r"[@<`]|\](?=[(\[:])")

_HEADLINES: dict[Kind, str] = {"failure": "failed", "approval": "waits for approval", "drift": "found drift"}


class Message(NamedTuple):
    """What is sent about one run, as plain text."""

    kinds: list[Kind]  # the most urgent first
    title: str
    body: str


def compose(runner: str, master: str, user: str, report: Report, checks_drift: bool) -> Message | None:
    """Return the message about a run, or None if it has no news. A drift check's changes are drift."""
    rows = report.results.items()
    lines: dict[Kind, list[str]] = {
        "failure": [_describe_failure(name, report.results.get(name, {})) for name in report.failed],
        "approval": [] if checks_drift else _describe_approvals(report.results),
        "drift": [line for name, row in rows for line in _describe_drift(name, row, checks_drift)],
    }
    kind_of_status = {"failed": "failure", "pending": "approval", "changes": checks_drift and "drift"}
    kinds = [kind for kind in lines if lines[kind] or kind == kind_of_status.get(report.status)]
    if not kinds:
        return None
    title = f"{runner} on {master} {' and '.join(_HEADLINES[kind] for kind in kinds)}"
    heading = [*report.summary.split("\n")[:_MAX_SUMMARY_LINES], f"Run by {user}."]
    details = [line for kind in kinds for line in lines[kind]]
    return make_message(kinds, title, [*heading, *details])


def make_message(kinds: list[Kind], title: str, lines: list[str]) -> Message:
    """Return a message of limited length, in which no text is taken for markup."""
    return Message(kinds, _to_inert_text(title), _join_within_limit(lines))


def _describe_failure(name: str, row: Mapping[str, Any]) -> str:
    """Return only the first line of a comment, since later ones quote a program's output."""
    first_line = str(row.get("comment") or "").partition("\n")[0]
    return f"{name} failed: {first_line}" if first_line else f"{name} failed"


def _describe_approvals(rows: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Return each thing that waits once, with the rows that it holds back."""
    names_by_text: dict[str, list[str]] = {}
    for name, row in rows.items():
        approvals = row.get("approvals") or ()
        if isinstance(approvals, Mapping):
            texts = [f"{subject}: {reason}" for subject, reason in approvals.items()]
        else:
            texts = [f"To approve: salt-run infralib.approve {plan_id}" for plan_id in approvals]
        if not texts and row.get("status") == "pending":
            texts = [str(row.get("comment"))]
        for text in texts:
            names_by_text.setdefault(text, []).append(name)
    return [
        line
        for text, names in names_by_text.items()
        for line in f"Waiting on {format_names(names)}: {text}".split("\n")
    ]


def _describe_drift(name: str, row: Mapping[str, Any], checks_drift: bool) -> Iterator[str]:
    """Yield what a backup has found changed, and for a drift check where it differs, without values."""
    for difference in row.get("differences", ()):
        yield f"{name}: {difference}"
    if checks_drift and "resource_changes" in row:
        for change in row["resource_changes"]:
            yield f"{change['action']} {change['address']}"
    elif checks_drift and row.get("changes"):
        yield f"{name}: {format_names(list(row['changes']))}"


def _to_inert_text(line: str) -> str:
    """Return a line of limited length that mentions nobody, whatever a device or a minion has put in it."""
    if len(line) > _MAX_LINE_LENGTH:
        line = f"{line[:_MAX_LINE_LENGTH]}..."
    return _MARKUP_START.sub("\\g<0>\N{ZERO WIDTH SPACE}", make_printable(line))


def _join_within_limit(lines: list[str]) -> str:
    body = ""
    for index, line in enumerate(map(_to_inert_text, lines)):
        if len(body) + len(line) > _MAX_BODY_LENGTH:
            return f"{body}... and {format_count(len(lines) - index, 'more line')}"
        body += f"{line}\n"
    return body.rstrip()
