"""The one form in which every system says how a piece of work ended."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from . import context
from .changes import Address, Change, Deferred, to_salt_changes

# From best to worst. "waiting" was not reached, and "pending" needs a person.
Status = Literal["skipped", "ok", "waiting", "pending", "failed"]
_STATUSES: tuple[Status, ...] = ("skipped", "ok", "waiting", "pending", "failed")

# The key under which a state's or a function's return has the typed result, while a provider runs it.
TYPED_KEY = "estate_result"


@dataclass
class Result:
    """What some work changed or, in a dry run, would change, and how it ended."""

    comment: str = ""
    changes: list[Change] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    status: Status = "ok"
    deferred: list[Deferred] = field(default_factory=list)
    unplanned: list[Change] = field(default_factory=list)  # the changes for which a saved plan refused it
    approvals: dict[str, str] = field(default_factory=dict)  # for each thing to approve, the reason
    new_minions: list[str] = field(default_factory=list)  # the ids of the machines that it creates
    invalid: bool = False  # it failed on its input
    # Of what the work was planned from, such as a commit. A saved plan keeps them with those of the changes.
    input_fingerprints: list[str] = field(default_factory=list)

    # These are for work in waves.
    goal: str = ""  # identifies the desired state: it differs whenever that does
    outside_budget: bool = False  # the failure says nothing about the change, so the budget ignores it
    rolled_back: bool = False  # the changes that were reported earlier have been undone

    @classmethod
    def failure(cls, comment: str, changes: Iterable[Change] = ()) -> Result:
        """Return a failed result, with the changes that were made before the failure."""
        return cls(comment, list(changes), status="failed")

    @classmethod
    def combine(cls, results: Iterable[Result]) -> Result:
        """Return one result for several, with the worst status, and the comments that matter most."""
        results = list(results)
        problems = [result for result in results if not result.ok]
        notable = problems or [result for result in results if result.changes] or results
        comments = dict.fromkeys(result.comment for result in notable if result.comment)
        return cls(
            "\n".join(comments),
            [change for result in results for change in result.changes],
            list(dict.fromkeys(warning for result in results for warning in result.warnings)),
            max((result.status for result in results), key=_STATUSES.index, default="ok"),
            list(dict.fromkeys(entry for result in results for entry in result.deferred)),
            [change for result in results for change in result.unplanned],
            {name: reason for result in results for name, reason in result.approvals.items()},
            list(dict.fromkeys(minion for result in results for minion in result.new_minions)),
            any(result.invalid for result in results),
            [fingerprint for result in results for fingerprint in result.input_fingerprints],
        )

    @property
    def ok(self) -> bool:
        """Whether the work has reached its end."""
        return self.status == "ok"

    @property
    def has_work(self) -> bool:
        """Whether it has changes, listed or deferred."""
        return bool(self.changes or self.deferred)

    def under(self, *keys: str) -> Result:
        """Return this result with ``keys`` put before the path of each change."""
        return dataclasses.replace(self, changes=[change.under(*keys) for change in self.changes])

    def to_salt(self) -> dict[str, Any]:
        """Return the ``changes``, ``comment`` and ``warnings`` that an execution function returns."""
        data = {"changes": to_salt_changes(self.changes), "comment": self.comment, "warnings": self.warnings}
        return {**data, TYPED_KEY: self.to_wire()} if context.current() else data

    def to_wire(self) -> dict[str, Any]:
        """Return the result as plain data, for a job's return. A handler may add keys of its own."""
        return {
            **vars(self),
            "result": self.ok,
            "changes": [change.to_wire() for change in self.changes],
            "deferred": [[list(prefix), reason] for prefix, reason in self.deferred],
            "unplanned": [change.to_wire() for change in self.unplanned],
        }

    @classmethod
    def from_wire(cls, data: Mapping[str, Any]) -> Result:
        """Return the result in a job's return. Only the key ``result`` is needed."""
        fields = {field.name: data[field.name] for field in dataclasses.fields(cls) if field.name in data}
        if data.get("result") is not True and fields.get("status", "ok") == "ok":
            fields["status"] = "failed"
        try:
            for name in ("changes", "unplanned"):
                fields[name] = list(map(Change.from_wire, data.get(name, ())))
            fields["deferred"] = [
                Deferred(Address(*prefix), reason) for prefix, reason in data.get("deferred", ())
            ]
        except (LookupError, TypeError, ValueError):
            return cls.failure("Its return is from another release of saltext-estate. See estate.doctor.")
        return cls(**fields)
