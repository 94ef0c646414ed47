"""The one form in which every system describes a change, and the forms that Salt and the rows get of it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple, TypedDict

# As an attribute's new value, it lets the apply set any value.
KNOWN_AFTER_APPLY = "(known after apply)"
# The kind of a change that is no more than the restart of its machine
RESTART = "restart"


class Address(NamedTuple):
    """What a change is made to. As text: ``SYSTEM:SCOPE:KIND:NAME``. No part may hold a secret."""

    system: str
    scope: str  # the device, host, VM, cluster or account, and not the minion that reaches it
    kind: str = ""
    name: str = ""

    def __str__(self) -> str:
        return ":".join(self)

    @property
    def unit(self) -> str:
        """``SYSTEM:SCOPE``, which is what a target selects."""
        return f"{self.system}:{self.scope}"


class Action(str, Enum):
    """What a change does to the thing at its address."""

    CREATE = "create"
    UPDATE = "update"
    REPLACE = "replace"
    DELETE = "delete"
    FORGET = "forget"  # it stays as it is, and is no longer managed

    @property
    def is_destructive(self) -> bool:
        """Whether the existing thing is lost."""
        return self in (Action.REPLACE, Action.DELETE)


def is_destructive(action: Action, left_pillar: bool) -> bool:
    """Return whether a change is destructive. Restoring a value is: it can reopen what pillar had closed."""
    return action.is_destructive or (left_pillar and action is Action.UPDATE)


class Diff(TypedDict):
    """An attribute's value before and after, with secrets masked. It is for display only."""

    old: Any
    new: Any


def describe_change(old: Any, new: Any) -> Diff:
    """Return an attribute's old and new value, in the form that Salt uses."""
    return {"old": old, "new": new}


@dataclass(frozen=True)
class Change:
    """One change to one thing. ``Recorder.describe`` makes it, with its fingerprints."""

    address: Address
    action: Action
    attributes: Mapping[str, Diff]  # the name "" stands for the thing as a whole
    fingerprints: Mapping[str, str] = field(default_factory=dict)  # by what each stands for
    path: tuple[str, ...] = ()  # the keys under which the attributes appear in Salt's ``changes``
    depends_on: tuple[Address, ...] = ()  # what this thing needs, and so what is deleted only after it
    importing: bool = False  # the thing exists, and is taken under management
    disruptive: bool = False  # a restart, a drain or a cut connection
    left_pillar: bool = False  # it undoes what pillar no longer declares, which only a saved plan may do
    needs_consent: str = ""  # what the operator must do first. Until then, it is shown but never made.

    @property
    def is_destructive(self) -> bool:
        """Whether the existing thing is lost, or an earlier value comes back."""
        return is_destructive(self.action, self.left_pillar)

    def under(self, *keys: str) -> Change:
        """Return this change with ``keys`` put before its path."""
        return dataclasses.replace(self, path=(*keys, *self.path))

    def to_wire(self) -> dict[str, Any]:
        """Return the change as plain data, for a job's return."""
        return {
            **vars(self),
            "address": list(self.address),
            "action": self.action.value,
            "attributes": dict(self.attributes),
            "fingerprints": dict(self.fingerprints),
            "path": list(self.path),
            "depends_on": list(map(list, self.depends_on)),
        }

    @classmethod
    def from_wire(cls, data: Mapping[str, Any]) -> Change:
        """Return the change that ``to_wire`` turned into ``data``."""
        return cls(
            Address(*data["address"]),
            Action(data["action"]),
            {name: describe_change(diff["old"], diff["new"]) for name, diff in data["attributes"].items()},
            dict(data["fingerprints"]),
            tuple(data["path"]),
            tuple(Address(*address) for address in data["depends_on"]),
            bool(data["importing"]),
            bool(data["disruptive"]),
            bool(data["left_pillar"]),
            str(data["needs_consent"]),
        )


class Deferred(NamedTuple):
    """
    Work whose changes cannot be listed yet, and why.

    It covers the whole scope of ``prefix``. If that has a kind, it covers only the addresses of that kind
    whose name starts with the prefix's name.
    """

    prefix: Address
    reason: str

    def __str__(self) -> str:
        return f"{self.prefix}*" if self.prefix.kind else f"{self.prefix.unit}:*"


def to_salt_changes(changes: Iterable[Change]) -> dict[str, Any]:
    """Return the ``changes`` of a Salt state or function: each attribute's values, nested by its path."""
    nested: dict[str, Any] = {}
    for change in changes:
        for name, diff in change.attributes.items():
            *parents, key = [*change.path, name] if name else change.path or [change.address.name]
            mapping = nested
            for parent in parents:
                mapping = mapping.setdefault(parent, {})
            mapping[key] = dict(diff)
    return nested


def merge_by_address(changes: Iterable[Change]) -> list[Change]:
    """
    Return one change for each address, since a thing may be changed by several writes.

    What left pillar stays apart from the other changes, and what is forgotten from what is restored.
    """
    merged: dict[tuple[Address, bool, bool], Change] = {}
    for change in changes:
        key = (change.address, change.left_pillar, change.action is Action.FORGET)
        merged[key] = _merge(merged[key], change) if key in merged else change
    return list(merged.values())


def _merge(first: Change, second: Change) -> Change:
    actions = {first.action, second.action} - {Action.UPDATE}
    action = Action.REPLACE if len(actions) > 1 else next(iter(actions), Action.UPDATE)
    attributes = dict(first.attributes)
    for name, diff in second.attributes.items():
        attributes[name] = describe_change(attributes.get(name, diff)["old"], diff["new"])
    return dataclasses.replace(
        first,
        action=action,
        attributes=attributes,
        depends_on=tuple(dict.fromkeys([*first.depends_on, *second.depends_on])),
        importing=first.importing or second.importing,
        disruptive=first.disruptive or second.disruptive,
    )
