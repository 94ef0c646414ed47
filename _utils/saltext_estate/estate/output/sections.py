"""Sorts the rows of a plan or an apply into the sections and counts that each kind of output shows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from saltext_estate.core.plan.changes import RESTART, Action
from saltext_estate.estate.rows import PILLAR, UNMANAGED, Row, is_destructive_entry, rows_from_results

from .folding import Block, Resource, ResourceChange, fold_changes, fold_messages
from .values import escape

Tone = Literal["danger", "warning", "plain"]

_PARTICIPLES = {
    Action.CREATE: "created",
    Action.UPDATE: "updated",
    Action.REPLACE: "replaced",
    Action.DELETE: "deleted",
    Action.FORGET: "forgotten",
}
_HEADLINES_BY_STATUS = {
    "ok": "No changes",
    "changes": "Changes found",
    "pending": "Work is pending",
    "failed": "The plan failed",
}
_STOPPED_STATUSES = ("failed", "pending", "waiting", "skipped", UNMANAGED)


class Section(NamedTuple):
    """One heading and its blocks."""

    name: str
    title: str
    count_text: str
    tone: Tone
    blocks: list[Block]
    noun: str = "host"  # what its blocks list
    verb: str = ""  # for resource changes, the words before "created"

    @property
    def heading(self) -> str:
        """The title and the count."""
        return f"{self.title} ({self.count_text})" if self.count_text else self.title

    def describe(self, resource: Resource) -> str:
        """Return what happens to a resource, such as ``will be imported and replaced``."""
        verb = "cannot yet be" if resource.needs_consent else self.verb
        if resource.left_pillar:
            if resource.action is Action.DELETE:
                return f"left pillar, and {verb} deleted"
            if resource.action is Action.FORGET:
                return f"{verb} kept as it is, and what left pillar forgotten"
            return f"{verb} {_PARTICIPLES[resource.action]}, to undo what left pillar"
        if resource.label.partition(" ")[0] == RESTART:
            return f"{verb} made"
        participles = ["imported"] if resource.importing else []
        if not resource.importing or resource.attributes or resource.action is not Action.UPDATE:
            participles.append(_PARTICIPLES[resource.action])
        return f"{verb} {' and '.join(participles)}"


class Outline(NamedTuple):
    """All that is shown of a report, except its status line."""

    sections: list[Section]
    closing_count: str  # empty if there are no changes
    unchanged: list[Block]


def format_headline(status: str, outline: Outline) -> str:
    """Return a few words on how a plan ended."""
    if status == "failed" and outline.closing_count:
        return "Changes found, but the plan is incomplete"
    return _HEADLINES_BY_STATUS[status]


def count_actions(blocks: Iterable[Block]) -> dict[Action, int]:
    """Return how many resource changes of each action the blocks stand for."""
    counts = dict.fromkeys(_PARTICIPLES, 0)
    for block in blocks:
        for resource in block.resources:
            counts[resource.action] += len(block.scopes)
    return counts


def _format_closing_count(changes: list[ResourceChange], dry_run: bool) -> str:
    """Return the count of each action. They add up to the summary's count of changes."""
    if not changes:
        return ""
    counts = Counter(change["action"] for change in changes)
    parts = [
        f"{counts[action.value]} {f'to {action.value}' if dry_run else participle}"
        for action, participle in _PARTICIPLES.items()
        if action is not Action.FORGET or counts[action.value]
    ]
    text = f"{'Plan' if dry_run else 'Applied'}: {', '.join(parts)}."
    import_count = sum(bool(change.get("importing")) for change in changes)
    return (
        f"{text} Of these, {import_count} {'to import' if dry_run else 'imported'}." if import_count else text
    )


def _change_sections(changes: list[ResourceChange], dry_run: bool) -> Iterator[Section]:
    """Yield the sections that share out the changes. One that destroys and disrupts is in the first."""
    destructive = []
    disruptive = []
    others = []
    for change in changes:
        if is_destructive_entry(change):
            destructive.append(change)
        elif change.get("disruptive"):
            disruptive.append(change)
        else:
            others.append(change)
    both_count = sum(bool(change.get("disruptive")) for change in destructive)
    verb = "will be" if dry_run else "was"
    count = f"{len(destructive)}, of which {both_count} disruptive" if both_count else str(len(destructive))
    yield Section(
        "destructive", "Destructive changes", count, "danger", fold_changes(destructive), "scope", verb
    )
    count = f"{len(disruptive)} more" if both_count else str(len(disruptive))
    yield Section(
        "disruptive", "Disruptive changes", count, "warning", fold_changes(disruptive), "scope", verb
    )
    title = "Other changes" if destructive or disruptive else "Changes"
    yield Section("changes", title, str(len(others)), "plain", fold_changes(others), "scope", verb)


def _deferred_section(rows: list[Row]) -> Section:
    messages = []
    for row in rows:
        for entry in row.deferred:
            system, scope, pattern = entry["address"].split(":", 2)
            label = "everything" if pattern == "*" else escape(pattern.replace(":", " ", 1))
            messages.append((system, scope, f"{label}: {entry['reason']}"))
    return Section("deferred", "Deferred", str(len(messages)), "warning", fold_messages(messages), "scope")


def _approvals_section(rows: list[Row]) -> Section:
    names = {name for row in rows for name in row.approvals}
    blocks = fold_messages(
        (row.system, row.host, f"{escape(name)}: {reason}")
        for row in rows
        for name, reason in row.approvals.items()
    )
    return Section("approvals", "To approve", str(len(names)), "warning", blocks)


def _refused_section(rows: list[Row]) -> Section:
    changes = [change for row in rows for change in row.unplanned]
    title = "Refused as not in the plan"
    return Section("refused", title, str(len(changes)), "danger", fold_changes(changes), "scope", "would be")


def _status_section(rows: list[Row], status: str, title: str, tone: Tone) -> Section:
    """Return the rows with this status, and why they have it. A skipped row says that in its notes."""
    rows = [row for row in rows if row.status == status]
    blocks = fold_messages(
        (row.system, row.host, text)
        for row in rows
        for text in (row.comment, *(row.notes if status == "skipped" else ()))
        if text or not (status == "skipped" and row.notes)
    )
    return Section(status, title, str(len(rows)), tone, blocks)


def _title_of_failures(rows: list[Row], dry_run: bool) -> str:
    failed_rows = [row for row in rows if row.status == "failed"]
    if all(row.system == PILLAR for row in failed_rows):
        return "Pillar with errors"
    return "Not planned" if dry_run and not any(row.unplanned for row in failed_rows) else "Failed"


def _notes_section(rows: list[Row]) -> Section:
    blocks = fold_messages(
        (row.system, row.host, text)
        for row in rows
        if row.status != "skipped"
        for text in (*row.notes, "" if row.status in _STOPPED_STATUSES else row.comment)
        if text
    )
    return Section("notes", "Notes", "", "plain", blocks)


def build_outline(results: Mapping[str, Mapping[str, Any]]) -> Outline:
    """Return the outline of a report's ``results``. It has only the sections that are not empty."""
    rows = rows_from_results(results)
    dry_run = all(result["dry_run"] for result in results.values())
    changes: list[ResourceChange] = [change for row in rows for change in row.resource_changes]
    # A row that only awaits its approval is listed with that.
    pending_rows = [row for row in rows if row.comment or not row.approvals]
    sections = [
        *_change_sections(changes, dry_run),
        _deferred_section(rows),
        _approvals_section(rows),
        _refused_section(rows),
        _status_section(rows, "failed", _title_of_failures(rows, dry_run), "danger"),
        _status_section(pending_rows, "pending", "Pending", "warning"),
        _status_section(rows, "waiting", "Waiting", "warning"),
        _status_section(rows, "skipped", "Skipped", "warning"),
        _status_section(rows, UNMANAGED, "No longer managed", "warning"),
        _notes_section(rows),
    ]
    unchanged = fold_messages(
        (row.system, row.host, "") for row in rows if row.status == "unchanged" and row.system != PILLAR
    )
    return Outline(
        [section for section in sections if section.blocks],
        _format_closing_count(changes, dry_run),
        unchanged,
    )
