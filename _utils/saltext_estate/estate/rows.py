"""The result rows of a plan or an apply: one for each system on each host, in the same form for all."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.output.results import Report, Status, describe_change

PILLAR = "pillar"  # the system and the stage of a row that is about an id's pillar

# Any other status has the result None, as a state has in a dry run.
_RESULT_BY_STATUS = {"failed": False, "changed": True, "unchanged": True}

ChangePath = tuple[str, ...]
DestructiveTest = Callable[[ChangePath, Any, Any], bool]  # takes a change's path, old value and new value


def _flatten_changes(changes: Any, path: ChangePath = ()) -> Iterator[tuple[ChangePath, Any, Any]]:
    """Yield each change's path, old value and new value. Some of Salt's states give only a new value."""
    if not isinstance(changes, Mapping):
        yield path, None, changes
    elif "old" in changes and "new" in changes:
        yield path, changes["old"], changes["new"]
    else:
        for key, nested_changes in changes.items():
            yield from _flatten_changes(nested_changes, (*path, str(key)))


@dataclass
class Row:
    """What one system changed on one host, or would change. The field names are keys of the return."""

    system: str
    stage: str
    host: str
    status: str = "unchanged"  # or changed, would change, failed, pending, waiting
    comment: str = ""  # why it failed, or is waiting
    changes: dict[str, dict[str, Any]] = field(default_factory=dict)
    destructive: list[str] = field(default_factory=list)  # keys of ``changes``
    approvals: dict[str, str] = field(default_factory=dict)  # for each thing to approve, the reason
    notes: list[str] = field(default_factory=list)

    def add_changes(
        self, changes: Mapping[str, Any], dry: bool, is_destructive: DestructiveTest, label: str = ""
    ) -> None:
        """Add nested ``changes`` under flat keys that start with ``label``, and mark the destructive ones."""
        for path, old, new in _flatten_changes(changes):
            change_key = ": ".join(filter(None, (label, *path)))
            self.changes[change_key] = describe_change(old, new)
            if is_destructive(path, old, new):
                self.destructive.append(change_key)
            if self.status == "unchanged":
                self.status = "would change" if dry else "changed"

    def set_status(self, status: str, comment: str = "") -> Row:
        """Set the status, unless the row has already failed, add the comment, and return the row."""
        if self.status != "failed":
            self.status = status
        self.comment = "\n".join(dict.fromkeys(filter(None, [*self.comment.split("\n"), comment])))
        return self

    @property
    def key(self) -> str:
        """The row's key in a report's ``results``."""
        return f"{self.system}:{self.host}"


def _summarise_changes(rows: list[Row], dry: bool) -> str:
    hosts = {row.host for row in rows if row.system != PILLAR}
    host_count = format_count(len(hosts), "host")
    changed_hosts = {row.host for row in rows if row.changes}
    if changed_hosts:
        share = f"{len(changed_hosts)} of " if changed_hosts != hosts else ""
        change_count = format_count(sum(len(row.changes) for row in rows), "change")
        return f"{change_count} on {share}{host_count}"
    if any(row.status == "failed" for row in rows):  # a host that stopped answering may have changed
        return f"no change reported on {host_count}"
    return f"nothing to change on {host_count}" if dry else f"nothing changed on {host_count}"


def _summarise(rows: list[Row], dry: bool) -> str:
    parts = [_summarise_changes(rows, dry)]
    destructive_count = sum(len(row.destructive) for row in rows)
    if destructive_count:
        parts.append(f"{destructive_count} destructive")
    names_by_title = {
        "to approve": [name for row in rows for name in row.approvals],
        "failed": [row.key for row in rows if row.status == "failed"],
        "stages not finished": [row.stage for row in rows if row.status == "waiting"],
    }
    for title, names in names_by_title.items():
        if names:
            parts.append(f"{title}: {format_names(list(dict.fromkeys(names)))}")
    return "; ".join(parts)


def build_report(rows: list[Row], dry: bool) -> Report:
    """Return the runner's report for these rows. The worst row decides its status."""
    failed = [row.key for row in rows if row.status == "failed"]
    status: Status = "ok"
    if failed:
        status = "failed"
    elif dry and any(row.changes or row.approvals for row in rows):
        status = "changes"
    elif any(row.status in ("pending", "waiting") for row in rows):
        status = "pending"
    results = {row.key: {"result": _RESULT_BY_STATUS.get(row.status), **vars(row)} for row in rows}
    return Report(status, _summarise(rows, dry), results, failed)


def rows_from_results(results: Mapping[str, Mapping[str, Any]]) -> list[Row]:
    """Return the rows that ``build_report`` turned into ``results``."""
    return [
        Row(**{key: value for key, value in result.items() if key != "result"}) for result in results.values()
    ]
