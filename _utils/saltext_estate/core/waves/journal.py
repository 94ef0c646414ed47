"""
Records what a run has done, on the master, so that a rerun can resume it.

A journal has one JSON object on each line. It is only appended to, so a write costs the same however long it
is, and a kill can damage no more than the last line, which a reader drops.
"""

from __future__ import annotations

import json
import os
import time
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io
from saltext_estate.core.runtime import run_history

VERSION = 1

Entry = dict[str, Any]


def _encode_entry(entry: Entry) -> bytes:
    return json.dumps(entry, default=str).encode() + b"\n"


def read_entries(path: Path) -> list[Entry]:
    """Return a journal's complete entries. The first holds the version and the runner's name."""
    *lines, _incomplete_line = path.read_bytes().split(b"\n")
    try:
        entries = [dict(json.loads(line)) for line in lines]
        is_newer = entries[0]["version"] > VERSION
    except (ValueError, LookupError, TypeError) as error:
        raise EstateError(f"The journal {path} is damaged. Move it away to start a new run.") from error
    if is_newer:
        raise EstateError(f"The journal {path} was written by a later saltext-estate. Upgrade this master.")
    return entries


def latest_path(folder: Path) -> Path | None:
    """Return the path of the newest journal in a folder, or None if it has none."""
    return max(folder.glob("[0-9]*.jsonl"), default=None)


def _ended_ok(entries: list[Entry]) -> bool:
    return entries[-1].get("event") == "end" and entries[-1].get("status") == "ok"


class Journal:
    """
    The journal of the latest run in ``folder``, or a new one if that run ended with the status ``ok``.

    Nothing is written before ``begin``.
    """

    def __init__(self, folder: Path) -> None:
        path = latest_path(folder)
        self.earlier_entries = read_entries(path) if path else []
        if path is None or _ended_ok(self.earlier_entries):
            self.earlier_entries = []
            path = folder / f"{datetime.now(timezone.utc):%Y%m%d%H%M%S%f}.jsonl"
        self._path = path
        self.id = path.stem

    def begin(self, runner: str) -> None:
        """Write the file afresh, without any incomplete last line, and record who starts this attempt."""
        entries = self.earlier_entries or [{"version": VERSION, "runner": runner}]
        file_io.write_atomic(self._path, b"".join(map(_encode_entry, entries)))
        self.add("begin", user=run_history.current_user())

    def add(self, event: str, **details: Any) -> None:
        """Append an entry with the current time, and return once it is on disk."""
        try:
            with self._path.open("ab") as file:
                file.write(_encode_entry({"event": event, "time": round(time.time(), 3), **details}))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise EstateError(f"The journal {self._path} cannot be written: {error.strerror}.") from error
