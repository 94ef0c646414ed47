"""A device's record on this machine: its file, and the keyed digests that stand for secrets in it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io, locks
from saltext_estate.core.plan import fingerprints, ownership
from saltext_estate.core.plan.ownership import OwnershipRecord
from saltext_estate.nodegrid import addresses
from saltext_estate.nodegrid.settings.text import masking

from .record_copy import RecordCopy

FORMAT_VERSION = 1

_LOCK_TIMEOUT = 60  # seconds
_DIGEST_LENGTH = 12


def _digest(key: str, value: Any) -> str:
    return fingerprints.keyed_digest(bytes.fromhex(key), value)[:_DIGEST_LENGTH]


class RecordFile:
    """The file with one device's record. Every write is a merge, so runs cannot undo each other's."""

    def __init__(self, opts: Mapping[str, Any], device_id: str) -> None:
        self._opts = opts
        self.device_id = device_id

    @property
    def path(self) -> Path:
        """Where the file is. It is missing until there is something to record."""
        folder = ownership.state_folder(self._opts) / "records" / addresses.SYSTEM
        return folder / f"{quote(self.device_id, safe='')}.json"

    def read(self) -> RecordCopy:
        """Return the stored copy, or an empty one."""
        document = file_io.read_document(self.path, FORMAT_VERSION)
        try:
            return RecordCopy.model_validate(document)
        except ValueError:  # its message may quote a key
            message = f"{self.path} is damaged. Restore it from a backup, or delete it."
            raise file_io.DamagedFileError(message) from None

    def read_with_key(self) -> RecordCopy:
        """Like ``read``, with a key even if none is stored. A plan and its apply derive the same one."""
        copy = self.read()
        if not copy.keys:
            machine_key = fingerprints.load_or_create_key(self._opts["cachedir"])
            copy.keys = [fingerprints.keyed_digest(machine_key, ["record", self.device_id])]
        return copy

    def merge(self, copy: RecordCopy, *, is_from_master: bool = False) -> RecordCopy:
        """Merge ``copy`` into the file, and return the result."""
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            busy_message = f"Another run is writing {self.path}."
            with locks.file_lock(self.path.with_suffix(".lock"), _LOCK_TIMEOUT, busy_message):
                stored = self.read()
                merged = copy.merge(stored) if is_from_master else stored.merge(copy)
                if merged != stored:
                    file_io.write_document(self.path, FORMAT_VERSION, merged.model_dump())
        except OSError as error:
            raise EstateError(f"{self.path} cannot be written: {error.strerror}.") from error
        return merged


class DeviceRecord(OwnershipRecord):
    """A device's record as one run sees it."""

    def __init__(self, file: RecordFile, dry_run: bool, serial_number: str | None = None) -> None:
        """With a ``serial_number``, the record of any other unit is void."""
        self._file = file
        self._copy = file.read_with_key()
        if serial_number is not None:
            self._copy = self._copy.for_unit(serial_number)
        self.is_saved = ownership.may_save(dry_run)
        data = [entry.model_dump() for entry in self._copy.entries]
        super().__init__(data, self._write if self.is_saved else None, dry_run)
        self._known_names = {*(name for _, name in self.entries), *self._copy.drop_counts}

    def _write(self, data: list[Any]) -> None:
        self._copy = self._copy.with_entries(data)
        self._file.merge(self._copy)

    def digest(self, value: Any) -> str:
        """Return the keyed digest of a value that may be a secret."""
        return _digest(self._copy.keys[0], value)

    def has_digest(self, value: Any, digest: str) -> bool:
        """Return whether ``digest`` is that of ``value``, whichever machine made it."""
        return any(_digest(key, value) == digest for key in self._copy.keys)

    def name_of(self, path: str) -> str:
        """Return the name in a page's or item's address: its path, with an SNMP community as a digest."""
        return self._choose_name(
            addresses.SETTING, lambda key: masking.replace_community(path, lambda text: _digest(key, text))
        )

    def name_of_license(self, license_key: str) -> str:
        """Return the name under which a licence is recorded."""
        return self._choose_name(addresses.LICENSE, lambda key: _digest(key, license_key))

    def _choose_name(self, kind: str, name_with_key: Callable[[str], str]) -> str:
        """Return the name that the record already uses. An entry under another key is folded into it."""
        names = list(dict.fromkeys(map(name_with_key, self._copy.keys)))
        name = next((name for name in names if name in self._known_names), names[0])
        for alias in set(names) - {name}:
            duplicate = self.entries.pop((kind, alias), None)
            if duplicate and (kind, name) in self.entries:
                self.track(kind, name, duplicate.origin)
        return name
