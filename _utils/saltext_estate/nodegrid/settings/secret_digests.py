"""Remembers digests of the secrets that a device never exports, so that they are not written on every run."""

from __future__ import annotations

from functools import cached_property

from saltext_estate.nodegrid.transport import queries
from saltext_estate.nodegrid.transport.connection import Connection

from . import comparison
from .planning.edits import Edit
from .text.export import Export


class SecretDigests:
    """The digests under ``written`` in a device's memory file."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._memory = connection.memory

    @cached_property
    def _serial_number(self) -> str | None:
        """Return the serial number. It goes into each digest, since a replacement unit lacks the secrets."""
        return self._connection.read_with_reconnect(queries.read_about).get("serial_number")

    def _entry(self, path: str, name: str, value: str, exported: str) -> tuple[str, str]:
        """Return the digest of the field, and the digest of its value."""
        digest = self._memory.digest
        return digest(path, name), digest(self._serial_number, path, name, value, exported)

    def was_written(self, path: str, name: str, value: str, exported: str) -> bool:
        """Return whether ``value`` was last written to the field, and its export is as it was then."""
        digests = self._memory.get("written")
        return bool(digests) and self._entry(path, name, value, exported) in digests.items()

    def remember(self, confirmed: list[Edit], export: Export) -> None:
        """Store a digest of each value in the ``confirmed`` edits that the later ``export`` does not show."""
        digests = self._memory.get("written")
        for edit in confirmed:
            for name, value in edit.new.items():
                exported = export.pages.get(edit.path, {}).get(name, "")
                if export.exists(edit.path) and comparison.is_unreadable(name, value, exported):
                    digests.update([self._entry(edit.declared_path, name, value, exported)])
        self._memory.put("written", digests)
