"""What a system does on a host, or would do, in one shape for all systems."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..core.findings import count, some
from ..core.results import Report, Status, change

PILLAR = "pillar"  # stands for the system and the stage, in a row about an id's pillar

Path = tuple[str, ...]
Destroys = Callable[[Path, Any, Any], bool]  # given where a change is, and its old and new value


def _leaves(changes: Any, path: Path = ()) -> Iterator[tuple[Path, Any, Any]]:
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

    def add(self, changes: Mapping[str, Any], dry: bool, destroys: Destroys, label: str = "") -> None:
        for path, old, new in _leaves(changes):
            what = ": ".join(filter(None, (label, *path)))
            self.changes[what] = change(old, new)
            if destroys(path, old, new):
                self.destructive.append(what)
            if self.status == "unchanged":
                self.status = "would change" if dry else "changed"

    def hold(self, status: str, comment: str = "") -> Row:
        """It has failed, or waits. A failure outranks whatever else is said."""
        self.status = "failed" if self.status == "failed" else status
        self.comment = "\n".join(dict.fromkeys(filter(None, [*self.comment.split("\n"), comment])))
        return self

    @property
    def key(self) -> str:
        return f"{self.system}:{self.host}"


def report(rows: Iterable[Row], dry: bool) -> Report:
    rows = list(rows)
    failed, stuck = (
        [row for row in rows if row.status in words] for words in (("failed",), ("pending", "waiting"))
    )
    changing = [row for row in rows if row.changes]
    destructive, approvals = (
        sum(len(row.destructive) for row in rows),
        list(dict.fromkeys(name for row in rows for name in row.approvals)),
    )
    hosts = count(len({row.host for row in rows}), "host")
    parts = [f"nothing {'to change' if dry else 'changed'} on {hosts}"]
    if changing:
        number = count(sum(len(row.changes) for row in changing), "change")
        parts = [f"{number} on {len({row.host for row in changing})} of {hosts}"]
    parts += [f"{destructive} destructive"] if destructive else []
    parts += [f"to approve: {some(approvals)}"] if approvals else []
    parts += [f"failed: {some([row.key for row in failed])}"] if failed else []
    if held := list(dict.fromkeys(row.stage for row in stuck if row.status == "waiting")):
        parts.append(f"not finished: {some(held)}")
    status: Status = "ok"
    if failed:
        status = "failed"
    elif dry and (changing or approvals):
        status = "changes"
    elif stuck:
        status = "pending"
    results = {
        row.key: {
            "result": {"failed": False, "changed": True, "unchanged": True}.get(row.status),
            **vars(row),
        }
        for row in rows
    }
    return Report(status, "; ".join(parts), results, [row.key for row in failed])


def of(results: Mapping[str, Mapping[str, Any]]) -> list[Row]:
    """The rows of a report."""
    return [Row(**{key: value for key, value in one.items() if key != "result"}) for one in results.values()]
