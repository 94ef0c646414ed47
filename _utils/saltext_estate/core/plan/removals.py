"""
Turns what has left pillar into changes, in the same way for every system.

A plan and a drift check list them, and only the apply of a saved plan makes them. Any other run gets a note.
"""

from __future__ import annotations

import dataclasses
import glob
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from saltext_estate.core.config.diagnostics import format_names

from . import context, enforcement
from .changes import Action, Address, Change, Diff, describe_change
from .ownership import Leftover, OwnershipRecord
from .recorder import Details, Recorder, Write

if TYPE_CHECKING:
    from typing_extensions import Unpack

_MANAGED = "managed"
_NOT_CREATED = "left as it is: the pack did not create it"
_EARLIER_VALUE_UNKNOWN = "left as it is: its earlier value is not known"


def format_forget_command(address: Address | str) -> str:
    """Return the command that stops managing the thing at an address, or everything in a ``SYSTEM:SCOPE``."""
    return f"salt-run estate.forget {shlex.quote(glob.escape(str(address)))}"


def admit(recorder: Recorder, change: Change, needs_consent: str = "") -> Change | None:
    """
    Return a change that undoes something which left pillar, marked as such, if this run is to make it.

    Otherwise it is listed, in a plan, or noted. ``needs_consent`` says what the operator must do before the
    change may be made, as for something that holds data.
    """
    change = dataclasses.replace(change, left_pillar=True, needs_consent=needs_consent)
    plan_context = context.current_or_default()
    if plan_context.allowed is not None:
        if not needs_consent:
            return change
        if not enforcement.find_unplanned([change], plan_context.allowed):  # the plan did not foresee this
            recorder.warnings.append(f"{change.address} stays, although the plan removes it. {needs_consent}")
    elif recorder.dry_run and plan_context.lists_removals:
        if not needs_consent:
            return change
        recorder.apply(change)
    elif change.action is not Action.FORGET:
        recorder.warnings.append(_describe_leftover(change))
    return None


def _describe_leftover(change: Change) -> str:
    fields = list(filter(None, change.attributes)) if change.action is Action.UPDATE else []
    subject = f"{change.address} ({format_names(fields)})" if fields else str(change.address)
    verb = "delete" if change.action is Action.DELETE else "undo"
    return (
        f"{subject} has left pillar, and stays. To {verb} it, save a plan with estate.plan and apply that. "
        f"To keep it: {format_forget_command(change.address)}"
    )


@dataclass
class Removal:
    """The changes that this run makes for one leftover."""

    leftover: Leftover
    change: Change | None  # the deletion, or the update back to ``values``; None if it is only forgotten
    values: dict[str, Any]  # the earlier values that differ from the present ones; None stands for no value
    changes: list[Change]  # ``change``, and one for whatever is only forgotten
    _recorder: Recorder
    _record: OwnershipRecord

    def apply(self, write: Write) -> None:
        """Call ``write`` if there is a ``change`` to make, and take the leftover off the record."""

        def write_and_drop() -> None:
            if self.change:
                write()
            self.drop()

        self._recorder.apply_all(self.changes, write_and_drop)

    def drop(self) -> None:
        """Take the leftover off the record. Use this, and not ``apply``, if one write makes many changes."""
        _drop(self._record, self.leftover)


def _drop(record: OwnershipRecord, leftover: Leftover) -> None:
    fields = [*leftover.entry.earlier, *leftover.entry.secrets]
    record.drop(leftover.kind, leftover.name, None if leftover.is_whole else fields)
    record.save()


def plan_removal(
    recorder: Recorder,
    record: OwnershipRecord,
    leftover: Leftover,
    current: Mapping[str, Any] | None,
    *,
    needs_consent: str = "",
    deleted: Mapping[str, Diff] | None = None,
    permanent: Mapping[str, str] | None = None,
    **details: Unpack[Details],
) -> Removal | None:
    """
    Return what this run does about a leftover, or None if it does nothing.

    ``current`` has the present values of its recorded fields, or is None if the thing is gone. What the pack
    created is deleted, with the attributes ``deleted``, and subject to ``needs_consent`` as in ``admit``.
    Fields get their earlier values back. A secret, or a thing that was there already, is only forgotten.
    So is a field that cannot go back: ``permanent`` has the reason for each.
    """
    kind, name, entry, is_whole = leftover
    if current is None:
        _drop(record, leftover)
        return None
    values: dict[str, Any] = {}
    forgotten: dict[str, Diff] = {}
    change = None
    if is_whole and entry.origin == "created":
        attributes = deleted or {"": describe_change("present", None)}
        change = recorder.describe(Action.DELETE, kind, name, attributes, **details)
    else:
        needs_consent = ""
        values = {field: value for field, value in entry.earlier.items() if current.get(field) != value}
        forgotten = dict.fromkeys(entry.secrets, describe_change(_MANAGED, _EARLIER_VALUE_UNKNOWN))
        for field, reason in (permanent or {}).items():
            if field in values:
                del values[field]
                forgotten[field] = describe_change(_MANAGED, f"left as it is: {reason}")
        if is_whole and entry.origin == "found":
            forgotten[kind] = describe_change(_MANAGED, _NOT_CREATED)
        if values:
            attributes = {
                field: describe_change(current.get(field), value) for field, value in values.items()
            }
            change = recorder.describe(Action.UPDATE, kind, name, attributes, **details)
    if not change and not forgotten:
        _drop(record, leftover)
        return None
    change = change and admit(recorder, change, needs_consent)
    changes = [change]
    if forgotten:
        path = details.get("path", ())
        changes.append(admit(recorder, recorder.describe(Action.FORGET, kind, name, forgotten, path=path)))
    admitted = list(filter(None, changes))
    return Removal(leftover, change, values, admitted, recorder, record) if admitted else None


def matches(address: Address, patterns: Collection[str]) -> bool:
    """Return whether a glob matches an address, or its start up to a colon, such as ``SYSTEM:SCOPE``."""
    starts = (address.unit, f"{address.unit}:{address.kind}", str(address))
    return any(start == pattern or fnmatchcase(start, pattern) for pattern in patterns for start in starts)


def forget(recorder: Recorder, record: OwnershipRecord, patterns: Collection[str]) -> None:
    """Take off the record each entry whose address matches, and leave the thing as it is."""
    changes = [
        recorder.describe(
            Action.FORGET,
            kind,
            name,
            {"": describe_change("on record", "off the record, and left as it is")},
            path=(f"{kind} {name}",),
        )
        for kind, name in record.entries
        if matches(Address(recorder.system, recorder.scope, kind, name), patterns)
    ]

    def drop_all() -> None:
        for change in changes:
            record.drop(change.address.kind, change.address.name)
        record.save()

    recorder.apply_all(changes, drop_all)
