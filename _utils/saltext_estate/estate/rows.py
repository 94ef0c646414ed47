"""The result rows of a plan or an apply: one for each system on each host, derived from the typed results."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.output.results import Report, Status
from saltext_estate.core.plan.changes import Action, Change, is_destructive, merge_by_address
from saltext_estate.core.plan.removals import format_forget_command
from saltext_estate.core.plan.result import Result

PILLAR = "pillar"  # the system and the stage of a row that is about an id's pillar
UNMANAGED = "unmanaged"  # the status of a host whose pillar no longer declares the row's system

# Any other status has the result None, as a state has in a dry run.
_RESULT_BY_STATUS = {"failed": False, "changed": True, "unchanged": True}
_STATUSES_BEST_FIRST = ("skipped", "unchanged", "would change", "changed", "waiting", "pending", "failed")


@dataclass
class Row:
    """What one system changed on one host, or would change. The field names are keys of the return."""

    system: str
    stage: str
    host: str
    status: str = "unchanged"
    comment: str = ""  # why it failed, or is waiting
    changes: dict[str, dict[str, Any]] = field(default_factory=dict)
    destructive: list[str] = field(default_factory=list)  # keys of ``changes``
    approvals: dict[str, str] = field(default_factory=dict)  # for each thing to approve, the reason
    notes: list[str] = field(default_factory=list)
    resource_changes: list[dict[str, Any]] = field(default_factory=list)
    deferred: list[dict[str, str]] = field(default_factory=list)  # each has an address and a reason
    unplanned: list[dict[str, Any]] = field(default_factory=list)  # resource changes that a saved plan lacks

    @property
    def key(self) -> str:
        """The row's key in a report's ``results``."""
        return f"{self.system}:{self.host}"

    def extend(self, other: Row) -> None:
        """Add the row of a later pass over the same host."""
        self.status = max(self.status, other.status, key=_STATUSES_BEST_FIRST.index)
        self.comment = "\n".join(filter(None, (self.comment, other.comment)))
        self.changes |= other.changes
        self.destructive += other.destructive
        self.approvals |= other.approvals
        self.notes += other.notes
        self.resource_changes += other.resource_changes
        self.deferred += other.deferred
        self.unplanned += other.unplanned


def _list_resource_changes(changes: Iterable[Change]) -> list[dict[str, Any]]:
    """Return an entry for each address. The optional keys are there only where they apply."""
    entries = []
    for change in merge_by_address(changes):
        optional_keys = {
            "disruptive": change.disruptive,
            "importing": change.importing,
            "depends_on": list(map(str, change.depends_on)),
            "left_pillar": change.left_pillar,
            "needs_consent": bool(change.needs_consent),
        }
        entry = {
            "address": str(change.address),
            "action": change.action.value,
            "attributes": change.attributes,
        }
        entries.append(entry | {key: value for key, value in optional_keys.items() if value})
    return entries


def is_destructive_entry(change: Mapping[str, Any]) -> bool:
    """Return whether an entry of ``resource_changes`` is destructive."""
    return is_destructive(Action(change["action"]), bool(change.get("left_pillar")))


def find_missing_consent(changes: Iterable[Change]) -> dict[str, str]:
    """Return, by address, what the operator can do about each change that needs consent."""
    advice = {}
    for change in changes:
        if change.needs_consent:
            alternative = (
                f"\nTo keep it: {format_forget_command(change.address)}" if change.left_pillar else ""
            )
            advice[str(change.address)] = change.needs_consent + alternative
    return advice


def _label_by_scope(host: str, texts_by_scope: Mapping[str, Iterable[str]]) -> list[str]:
    """Return each text once, after the names of its scopes, unless it concerns the host as a whole."""
    scopes_by_text: dict[str, list[str]] = {}
    for scope, texts in texts_by_scope.items():
        for text in filter(None, texts):
            scopes_by_text.setdefault(text, []).append(scope)
    lines = []
    for text, scopes in scopes_by_text.items():
        is_about_host = scopes == [host] or len(scopes) == len(texts_by_scope) > 1
        lines.append(
            text if is_about_host or text.startswith(scopes[0]) else f"{format_names(scopes)}: {text}"
        )
    return lines


def build_row(system: str, stage: str, host: str, results: Mapping[str, Result], dry_run: bool) -> Row:
    """Return the row for a host's results, which are by scope."""
    combined = Result.combine(results.values())
    status: str = combined.status
    if combined.ok:
        status = "unchanged" if not combined.has_work else "would change" if dry_run else "changed"
    problems = {}
    notes = {}
    for scope, result in results.items():
        problems[scope] = [] if result.status in ("ok", "skipped") else [result.comment]
        notes[scope] = [*result.warnings, result.comment] if result.status == "skipped" else result.warnings
    row = Row(
        system,
        stage,
        host,
        status,
        "\n".join(_label_by_scope(host, problems)),
        approvals=combined.approvals | find_missing_consent(combined.changes),
        notes=_label_by_scope(host, notes),
        resource_changes=_list_resource_changes(combined.changes),
        deferred=[{"address": str(entry), "reason": entry.reason} for entry in combined.deferred],
        unplanned=_list_resource_changes(combined.unplanned),
    )
    for change in combined.changes:
        for name, diff in change.attributes.items():
            key = ": ".join(filter(None, (*change.path, name))) or change.address.name
            row.changes[key] = dict(diff)
            if change.is_destructive and key not in row.destructive:
                row.destructive.append(key)
    return row


def _summarise_changes(rows: list[Row], dry_run: bool) -> str:
    hosts = {row.host for row in rows if row.system != PILLAR and row.status not in ("skipped", UNMANAGED)}
    host_count = format_count(len(hosts), "host")
    changed_hosts = {row.host for row in rows if row.resource_changes}
    if changed_hosts:
        share = f"{len(changed_hosts)} of " if changed_hosts != hosts else ""
        change_count = format_count(sum(len(row.resource_changes) for row in rows), "change")
        return f"{change_count} on {share}{host_count}"
    if any(row.status == "failed" or row.deferred for row in rows):  # a silent host may have changed
        return f"no change reported on {host_count}"
    return f"nothing to change on {host_count}" if dry_run else f"nothing changed on {host_count}"


def _summarise(rows: list[Row], dry_run: bool) -> str:
    parts = [_summarise_changes(rows, dry_run)]
    resource_changes = [change for row in rows for change in row.resource_changes]
    counts = {
        "destructive": sum(map(is_destructive_entry, resource_changes)),
        "disruptive": sum("disruptive" in change for change in resource_changes),
        "deferred": sum(len(row.deferred) for row in rows),
    }
    parts += [f"{count} {adjective}" for adjective, count in counts.items() if count]
    names_by_title = {
        "to approve": [name for row in rows for name in row.approvals],
        "failed": [row.key for row in rows if row.status == "failed"],
        "skipped": [row.key for row in rows if row.status == "skipped"],
        "no longer managed": [row.key for row in rows if row.status == UNMANAGED],
        "stages not finished": [row.stage for row in rows if row.status == "waiting"],
    }
    for title, names in names_by_title.items():
        if names:
            parts.append(f"{title}: {format_names(list(dict.fromkeys(names)))}")
    return "; ".join(parts)


def build_report(rows: list[Row], dry_run: bool) -> Report:
    """Return the runner's report for these rows. The worst row decides its status."""
    failed = [row.key for row in rows if row.status == "failed"]
    status: Status = "ok"
    if failed:
        status = "failed"
    elif dry_run and any(row.resource_changes or row.deferred or row.approvals for row in rows):
        status = "changes"
    elif any(row.status in ("pending", "waiting") for row in rows):
        status = "pending"
    results = {
        row.key: {"result": _RESULT_BY_STATUS.get(row.status), "dry_run": dry_run, **vars(row)}
        for row in rows
    }
    return Report(status, _summarise(rows, dry_run), results, failed)


def rows_from_results(results: Mapping[str, Mapping[str, Any]]) -> list[Row]:
    """Return the rows that ``build_report`` turned into ``results``."""
    return [
        Row(**{key: value for key, value in result.items() if key not in ("result", "dry_run")})
        for result in results.values()
    ]
