"""
One machine's copy of a device's record, and how two copies are merged.

A copy counts how often each entry and field has been dropped. In a merge the higher count wins, so an older
copy cannot bring back what was removed or forgotten, whatever the order in which copies meet.
"""

from __future__ import annotations

import base64
import time
import zlib
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StringConstraints, field_validator

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io
from saltext_estate.core.plan.ownership import Origin
from saltext_estate.nodegrid.settings.text import syntax

_WHOLE = ""  # among an entry's fields, it stands for the entry itself
_MAX_KEYS = 8


def _later_than(timestamp: float) -> float:
    """Return the time, or a moment after ``timestamp`` if that came from a clock which is ahead."""
    return round(max(time.time(), timestamp + 0.01), 2)


class Details(BaseModel):
    """What an entry has besides the fields that every system records. Each digest is keyed."""

    unchanged: dict[str, str] = {}  # by field: the digest of a value that was already as declared
    masked: list[str] = []  # the fields that pillar has declared as secrets
    content: str = ""  # of a rule or server: the digest of its page, by which it is found if it moves
    is_unconfirmed: bool = False  # the pack has set out to create it, and has not yet seen the outcome


class StoredEntry(BaseModel):
    """An entry of an ``OwnershipRecord``. It is checked, since a gateway or a proxy may have sent it."""

    kind: Literal["setting", "license"]
    name: str
    origin: Origin
    earlier: dict[str, str]
    secrets: list[str]
    details: Details
    updated: float = 0  # when ``details`` last changed

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not syntax.is_path_part(name) and syntax.parse_settings_path(name) != name:
            raise ValueError("need a digest or a path.")
        return name

    @field_validator("earlier")
    @classmethod
    def _check_field_names(cls, earlier: dict[str, str]) -> dict[str, str]:
        return {syntax.parse_field_name(name): value for name, value in earlier.items()}

    @property
    def parts(self) -> set[str]:
        """Everything of it that can be dropped."""
        return {_WHOLE, *self.earlier, *self.secrets}


class RecordCopy(BaseModel):
    """The record of one unit, with the keys of its digests. It must be sealed before it goes into a job."""

    serial_number: str = ""
    started: float = 0  # when this unit was first recorded, which tells it from the one that it replaced
    # New digests use the first. There are more only if two machines each started a record.
    keys: list[Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]] = Field([], repr=False)
    entries: list[StoredEntry] = []
    drop_counts: dict[str, dict[str, int]] = {}  # by an entry's name, and then by field

    def for_unit(self, serial_number: str) -> RecordCopy:
        """Return this copy if it describes that unit, and otherwise an empty one that outranks it."""
        if self.started and self.serial_number == serial_number:
            return self
        return RecordCopy(serial_number=serial_number, started=_later_than(self.started), keys=self.keys)

    def with_entries(self, data: list[Mapping[str, Any]]) -> RecordCopy:
        """Return a copy with the entries that an ``OwnershipRecord`` stores, counting what it has dropped."""
        entries = {item["name"]: StoredEntry.model_validate(item) for item in data}
        drop_counts = {name: dict(counts) for name, counts in self.drop_counts.items()}
        for old_entry in self.entries:
            entry = entries.get(old_entry.name)
            for part in old_entry.parts - entry.parts if entry else [_WHOLE]:
                counts = drop_counts.setdefault(old_entry.name, {})
                counts[part] = counts.get(part, 0) + 1
            if entry:
                is_same = entry.details == old_entry.details
                entry.updated = old_entry.updated if is_same else _later_than(old_entry.updated)
        return self.model_copy(update={"entries": list(entries.values()), "drop_counts": drop_counts})

    def merge(self, other: RecordCopy) -> RecordCopy:
        """Return what both copies know. Where they disagree on an earlier value or a key, this one wins."""
        keys = list(dict.fromkeys([*self.keys, *other.keys]))[:_MAX_KEYS]
        newer = other if other.started > self.started else self
        if self.serial_number != other.serial_number:
            return newer.model_copy(update={"keys": keys})
        drop_counts = {name: dict(counts) for name, counts in self.drop_counts.items()}
        for name, other_counts in other.drop_counts.items():
            counts = drop_counts.setdefault(name, {})
            counts |= {part: max(count, counts.get(part, 0)) for part, count in other_counts.items()}
        entries: dict[str, StoredEntry] = {}
        for entry in [*self._surviving_entries(drop_counts), *other._surviving_entries(drop_counts)]:
            entries[entry.name] = _merge_entries(entries.get(entry.name, entry), entry)
        update = {"keys": keys, "entries": list(entries.values()), "drop_counts": drop_counts}
        return newer.model_copy(update=update)

    def _surviving_entries(self, drop_counts: Mapping[str, Mapping[str, int]]) -> list[StoredEntry]:
        """Return the entries, without what has been dropped more often than this copy knows of."""
        entries = []
        for entry in self.entries:
            known_counts = self.drop_counts.get(entry.name, {})
            counts = drop_counts.get(entry.name, {})
            dropped = {part for part, count in counts.items() if count > known_counts.get(part, 0)}
            if _WHOLE not in dropped:
                earlier = {name: value for name, value in entry.earlier.items() if name not in dropped}
                secrets = [name for name in entry.secrets if name not in dropped]
                entries.append(entry.model_copy(update={"earlier": earlier, "secrets": secrets}))
        return entries

    def pack(self) -> str:
        """Return the copy as compact text, ready to be sealed."""
        return base64.b64encode(zlib.compress(self.model_dump_json().encode())).decode()

    @classmethod
    def unpack(cls, text: str) -> RecordCopy:
        """Return the copy that ``pack`` turned into ``text``. Raises EstateError for anything else."""
        try:
            data = zlib.decompressobj().decompress(base64.b64decode(text), file_io.MAX_TEXT_BYTES)
            return cls.model_validate_json(data)
        except (ValueError, zlib.error):  # its message may quote a key
            raise EstateError("Its copy of the record cannot be read. See estate.doctor.") from None


def _merge_entries(first: StoredEntry, second: StoredEntry) -> StoredEntry:
    secrets = sorted({*first.secrets, *second.secrets})
    earlier = {name: value for name, value in (second.earlier | first.earlier).items() if name not in secrets}
    origin = "created" if second.origin == "created" else first.origin
    newer = second if second.updated > first.updated else first
    return newer.model_copy(update={"origin": origin, "earlier": earlier, "secrets": secrets})
