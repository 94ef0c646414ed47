"""Keeps secrets that a device never exports idempotent, by remembering a digest of what we wrote."""

from __future__ import annotations

from functools import cached_property

from saltext_estate.nodegrid.settings.text.export import Export
from saltext_estate.nodegrid.transport import queries
from saltext_estate.nodegrid.transport.connection import Connection

from . import comparison
from .planner import Edit


class SecretDigests:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._memory = connection, connection.memory

    @cached_property
    def _serial_number(self) -> str | None:
        """A replacement unit has not been given what its predecessor was."""
        return self._connection.read_with_reconnect(queries.read_about).get("serial_number")

    def _entry(self, path: str, name: str, wanted: str, shown: str) -> tuple[str, str]:
        digest = self._memory.digest
        return digest(path, name), digest(self._serial_number, path, name, wanted, shown)

    def was_written(self, path: str, name: str, wanted: str, shown: str) -> bool:
        record = self._memory.get("written")
        return bool(record) and self._entry(path, name, wanted, shown) in record.items()

    def remember(self, confirmed: list[Edit], held: Export) -> None:
        record = self._memory.get("written")
        for edit in confirmed:
            for name, wanted in edit.new.items():
                shown = held.pages.get(edit.path, {}).get(name, "")
                if held.exists(edit.path) and comparison.is_unreadable(name, wanted, shown):
                    record.update([self._entry(edit.declared_path, name, wanted, shown)])
        self._memory.put("written", record)
