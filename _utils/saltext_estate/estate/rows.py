"""What a system does on a host, or would do, in one shape for all systems."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.output.results import Report, Status, describe_change

PILLAR = "pillar"  # stands for the system and the stage, in a row about an id's pillar

_RESULTS = {"failed": False, "changed": True, "unchanged": True}

ChangePath = tuple[str, ...]
Destroys = Callable[[ChangePath, Any, Any], bool]  # given where a change is, and its old and new value


def _leaves(changes: Any, path: ChangePath = ()) -> Iterator[tuple[ChangePath, Any, Any]]:
    """Salt's own states do not all say old and new."""
    if not isinstance(changes, Mapping):
        yield path, None, changes
    elif "old" in changes and "new" in changes:
        yield path, changes["old"], changes["new"]
    else:
        for key, inner in changes.items():
            yield from _leaves(inner, (*path, str(key)))


@dataclass
class Row:
    system: str
    stage: str
    host: str
    status: str = "unchanged"  # or changed, would change, failed, pending, waiting
    comment: str = ""  # why it has failed, or waits
    changes: dict[str, dict[str, Any]] = field(default_factory=dict)
    destructive: list[str] = field(default_factory=list)  # keys of ``changes``
    approvals: dict[str, str] = field(default_factory=dict)  # the reason, by what is to be approved
    notes: list[str] = field(default_factory=list)

    def add_changes(self, changes: Mapping[str, Any], dry: bool, destroys: Destroys, label: str = "") -> None:
        for path, old, new in _leaves(changes):
            what = ": ".join(filter(None, (label, *path)))
            self.changes[what] = describe_change(old, new)
            if destroys(path, old, new):
                self.destructive.append(what)
            if self.status == "unchanged":
                self.status = "would change" if dry else "changed"

    def set_status(self, status: str, comment: str = "") -> Row:
        """It has failed, or waits. A failure outranks whatever else is said."""
        self.status = "failed" if self.status == "failed" else status
        self.comment = "\n".join(dict.fromkeys(filter(None, [*self.comment.split("\n"), comment])))
        return self

    @property
    def key(self) -> str:
        return f"{self.system}:{self.host}"


def _summary(rows: list[Row], dry: bool) -> str:
    hosts = {row.host for row in rows if row.system != PILLAR}
    nothing = "nothing to change" if dry else "nothing changed"
    if any(row.status == "failed" for row in rows):  # a host that fell silent may have changed much
        nothing = "no change reported"
    parts = [f"{nothing} on {format_count(len(hosts), 'host')}"]
    if changing := {row.host for row in rows if row.changes}:
        share = f"{len(changing)} of " if changing != hosts else ""
        number = sum(len(row.changes) for row in rows)
        parts = [f"{format_count(number, 'change')} on {share}{format_count(len(hosts), 'host')}"]
    if destructive := sum(len(row.destructive) for row in rows):
        parts.append(f"{destructive} destructive")
    for title, names in (
        ("to approve", [name for row in rows for name in row.approvals]),
        ("failed", [row.key for row in rows if row.status == "failed"]),
        ("stages not finished", [row.stage for row in rows if row.status == "waiting"]),
    ):
        if names:
            parts.append(f"{title}: {format_names(list(dict.fromkeys(names)))}")
    return "; ".join(parts)


def build_report(rows: list[Row], dry: bool) -> Report:
    failed = [row.key for row in rows if row.status == "failed"]
    status: Status = "ok"
    if failed:
        status = "failed"
    elif dry and any(row.changes or row.approvals for row in rows):
        status = "changes"
    elif any(row.status in ("pending", "waiting") for row in rows):
        status = "pending"
    results = {row.key: {"result": _RESULTS.get(row.status), **vars(row)} for row in rows}
    return Report(status, _summary(rows, dry), results, failed)


def rows_from_results(results: Mapping[str, Mapping[str, Any]]) -> list[Row]:
    """The rows of a report."""
    return [Row(**{key: value for key, value in one.items() if key != "result"}) for one in results.values()]
