"""
The record of what pillar has driven in one scope: what the pack created, and the values that it replaced.

A plan compares it with pillar to find what has left. It holds no secret, and losing it loses only removals.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, unquote

from saltext_estate.core.errors import InputError
from saltext_estate.core.host import file_io

from . import context

FOLDER_OPTION = "estate_state_dir"
FORMAT_VERSION = 1

Key = tuple[str, str]  # the kind and the name of an address
# The pack "created" a thing, or "found" it there already. Of a settings page or a node, it has only "fields".
Origin = Literal["created", "found", "fields"]


def state_folder(opts: Mapping[str, Any]) -> Path:
    """
    Return the folder for what must survive a cleared cache.

    By default it is beside Salt's keys, the one other place that Salt's user can always write to.
    """
    folder = opts.get(FOLDER_OPTION)
    if not folder:
        return Path(opts["pki_dir"], "estate")
    if not Path(str(folder)).is_absolute():
        raise InputError(f"option {FOLDER_OPTION}: need the full path of a folder.")
    return Path(folder)


@dataclass
class Entry:
    """What is on record about one thing."""

    origin: Origin
    earlier: dict[str, Any] = field(default_factory=dict)  # each field's value before; None if it had none
    secrets: list[str] = field(default_factory=list)  # the fields whose earlier value is not known
    details: dict[str, Any] = field(default_factory=dict)  # what its system needs to find it again


class Leftover(NamedTuple):
    """A recorded thing, or some of its fields, that pillar no longer declares."""

    kind: str
    name: str
    entry: Entry  # with only the fields that have left
    is_whole: bool  # whether the thing itself has left


class OwnershipRecord:
    """The entries of one scope. Changes to them last only once ``save`` is called."""

    def __init__(
        self,
        data: Iterable[Mapping[str, Any]],
        store: Callable[[list[Any]], object] | None,
        dry_run: bool = False,
    ) -> None:
        """``data`` is what ``store`` was last given. Without one, as in a plan, nothing is saved."""
        self.dry_run = dry_run
        self.entries: dict[Key, Entry] = {
            (item["kind"], item["name"]): Entry(
                item["origin"], dict(item["earlier"]), list(item["secrets"]), dict(item["details"])
            )
            for item in data
        }
        self._store = store
        self._stored_data = self.to_json()

    def to_json(self) -> list[dict[str, Any]]:
        """Return the entries as plain data."""
        return [{"kind": kind, "name": name, **asdict(entry)} for (kind, name), entry in self.entries.items()]

    def save(self) -> None:
        """Store the entries if they have changed. Call it before the write that ``track`` announces."""
        data = self.to_json()
        if self._store and data != self._stored_data:
            self._store(data)
            self._stored_data = data

    def track(
        self,
        kind: str,
        name: str,
        origin: Origin,
        values: Mapping[str, Any] | None = None,
        secrets: Iterable[str] = (),
        **details: Any,
    ) -> None:
        """
        Record that pillar declares a thing, with the ``values`` that its declared fields have now.

        Call it in every run, whether or not anything differs. The first value of a field is kept, so that
        later drift is never taken for it. ``secrets`` names the secret fields that this run sets.
        """
        entry = self.entries.setdefault((kind, name), Entry(origin))
        if origin == "created":
            entry.origin = origin
        entry.earlier = {**copy.deepcopy(dict(values or {})), **entry.earlier}
        entry.secrets = sorted({*entry.secrets, *secrets})
        entry.details |= details

    def drop(self, kind: str, name: str, fields: Collection[str] | None = None) -> None:
        """Forget a thing, or only some of its fields."""
        entry = self.entries.get((kind, name))
        if entry is None or fields is None:
            self.entries.pop((kind, name), None)
        else:
            entry.earlier = {key: value for key, value in entry.earlier.items() if key not in fields}
            entry.secrets = [key for key in entry.secrets if key not in fields]

    def clear(self) -> None:
        """Forget everything, and save that, as when the scope itself is gone."""
        self.entries.clear()
        self.save()

    def leftovers(self, declared: Mapping[Key, Collection[str]], kinds: Collection[str]) -> list[Leftover]:
        """
        Return what has left pillar, among the entries of ``kinds``, with the newest first.

        ``declared`` has the names of the declared fields of each thing. It must come from pillar that has
        rendered and been checked, since anything that it lacks counts as removed.
        """
        leftovers = []
        for (kind, name), entry in reversed(self.entries.items()):
            fields = declared.get((kind, name), ())
            earlier = {key: value for key, value in entry.earlier.items() if key not in fields}
            secrets = [key for key in entry.secrets if key not in fields]
            is_whole = (kind, name) not in declared
            if kind in kinds and (is_whole or earlier or secrets):
                left_entry = Entry(entry.origin, earlier, secrets, entry.details)
                leftovers.append(Leftover(kind, name, left_entry, is_whole))
        return leftovers


def may_save(dry_run: bool) -> bool:
    """
    Return whether a run may store its record.

    The dry run with which an apply surveys a host may, since a host without changes gets no other run.
    It must not track what is still missing as "created": a gate or a refusal may keep it from being created.
    """
    return not dry_run or context.current_or_default().is_applying


def _system_folder(opts: Mapping[str, Any], system: str) -> Path:
    return state_folder(opts) / "records" / system


def open_file(
    opts: Mapping[str, Any], system: str, scope: str, dry_run: bool, identity: str | None = None
) -> OwnershipRecord:
    """
    Return a scope's record from a file on this machine. A record without entries has no file.

    ``identity`` tells the scope from a namesake, such as by a serial number. Another one's record is void.
    """
    path = _system_folder(opts, system) / f"{quote(scope, safe='')}.json"
    document = file_io.read_document(path, FORMAT_VERSION)
    if identity is None:
        identity = document.get("identity")

    def store(entries: list[Any]) -> None:
        if entries:
            file_io.write_document(path, FORMAT_VERSION, {"identity": identity, "entries": entries})
        else:
            path.unlink(missing_ok=True)

    try:
        entries = document["entries"] if document and document["identity"] == identity else []
        return OwnershipRecord(entries, store if may_save(dry_run) else None, dry_run)
    except (LookupError, TypeError, ValueError) as error:
        raise file_io.DamagedFileError(
            f"{path} is damaged. Restore it from a backup, or delete it."
        ) from error


def scopes_with_files(opts: Mapping[str, Any], system: str) -> list[str]:
    """Return the scopes of a system that have a record in a file on this machine."""
    return sorted(unquote(path.stem) for path in _system_folder(opts, system).glob("[!.]*.json"))
