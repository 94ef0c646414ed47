"""A versioned document that a host reads and changes key by key."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from . import files


class Record:
    def __init__(self, path: Path, version: int) -> None:
        self._path, self._version = path, version

    def get(self, key: str, default: Any = None) -> Any:
        value = files.read_document(self._path, self._version).get(key)
        return default if value is None else value

    def put(self, **values: Any) -> None:
        """The file is written only if a value differs."""
        before = files.read_document(self._path, self._version)
        if any(before.get(key) != value for key, value in values.items()):
            files.write_document(self._path, self._version, before | values)
