"""Keeps secrets that a device never exports idempotent, by remembering a digest of what we wrote."""

from __future__ import annotations

from functools import cached_property

from . import reading, values
from .connection import Connection
from .export import Export
from .plan import Edit


class WrittenSecrets:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._memory = connection, connection.memory

    @cached_property
    def _serial_number(self) -> str | None:
        """A replacement unit has not been given what its predecessor was."""
        return self._connection.read(reading.about).get("serial_number")

    def _entry(self, path: str, name: str, wanted: str, shown: str) -> tuple[str, str]:
        digest = self._memory.digest
        return digest(path, name), digest(self._serial_number, path, name, wanted, shown)

    def has(self, path: str, name: str, wanted: str, shown: str) -> bool:
        record = self._memory.get("written")
        return bool(record) and self._entry(path, name, wanted, shown) in record.items()

    def remember(self, confirmed: list[Edit], held: Export) -> None:
        record = self._memory.get("written")
        for edit in confirmed:
            for name, wanted in edit.new.items():
                shown = held.pages.get(edit.path, {}).get(name, "")
                if held.exists(edit.path) and values.unreadable(name, wanted, shown):
                    record.update([self._entry(edit.name, name, wanted, shown)])
        self._memory.put("written", record)
