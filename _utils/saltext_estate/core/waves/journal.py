"""
What a run has done, kept on the master so that a rerun can go on from there.

A journal is one JSON object a line. It is only appended to, so its cost does not grow with its
length, and a kill can damage no more than the last line, which a reader drops.
"""

from __future__ import annotations

import json
import os
import time
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import salt.utils.user

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io

VERSION = 1

Entry = dict[str, Any]


def _line(entry: Entry) -> bytes:
    return json.dumps(entry, default=str).encode() + b"\n"


def read_entries(path: Path) -> list[Entry]:
    *lines, _torn = path.read_bytes().split(b"\n")
    try:
        entries = [dict(json.loads(line)) for line in lines]
        newer = entries[0]["version"] > VERSION
    except (ValueError, LookupError, TypeError):
        raise EstateError(f"The journal {path} is damaged. Move it away to start a new run.") from None
    if newer:
        raise EstateError(f"The journal {path} was written by a later saltext-estate. Upgrade this master.")
    return entries


def latest_path(folder: Path) -> Path | None:
    return max(folder.glob("[0-9]*.jsonl"), default=None)


class Journal:
    """Continues the latest run in ``folder`` unless that ended well. Nothing is written before ``begin``."""

    def __init__(self, folder: Path) -> None:
        path = latest_path(folder)
        self.earlier_entries = read_entries(path) if path else []
        if path is None or (
            self.earlier_entries[-1].get("event"),
            self.earlier_entries[-1].get("status"),
        ) == ("end", "ok"):
            self.earlier_entries, path = [], folder / f"{datetime.now(timezone.utc):%Y%m%d%H%M%S%f}.jsonl"
        self._path, self.id = path, path.stem

    def begin(self, runner: str) -> None:
        entries = self.earlier_entries or [{"version": VERSION, "runner": runner}]
        file_io.write_atomic(self._path, b"".join(map(_line, entries)))
        self.add("begin", user=salt.utils.user.get_specific_user())

    def add(self, event: str, **details: Any) -> None:
        try:
            with self._path.open("ab") as file:
                file.write(_line({"event": event, "time": round(time.time(), 3), **details}))
                file.flush()
                os.fsync(file.fileno())
        except OSError as err:
            raise EstateError(f"The journal {self._path} cannot be written: {err.strerror}.") from None
