"""Keeps two runs off the same host. A claim lasts as long as its process, so a kill leaves none behind."""

from __future__ import annotations

import os
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io

_VERSION = 1


class AlreadyClaimedError(EstateError):
    """Another run holds one of the names."""


def _is_live(record: Path) -> bool:
    try:
        with filelock.FileLock(record.with_suffix(".lock"), timeout=0):
            return False
    except filelock.Timeout:
        return True


def _drop(record: Path) -> None:
    record.unlink(missing_ok=True)
    record.with_suffix(".lock").unlink(missing_ok=True)


@contextmanager
def claim(folder: Path, names: Collection[str], holder: str) -> Iterator[None]:
    """One lock for the run, not one for each host: thousands would use up the file descriptors."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    own = folder / f"{uuid.uuid4().hex}.json"
    try:
        with filelock.FileLock(own.with_suffix(".lock")):
            with filelock.FileLock(folder / "claiming", timeout=60):
                _check_free(folder, set(names))
                claim = {"holder": f"{holder} (process {os.getpid()})", "names": list(names)}
                file_io.write_document(own, _VERSION, claim)
            yield
    except filelock.Timeout as err:
        raise EstateError(f"Another run has held {err.lock_file} for a minute.") from None
    finally:
        _drop(own)


def _check_free(folder: Path, names: set[str]) -> None:
    for record in folder.glob("*.json"):
        if not _is_live(record):
            _drop(record)
        elif taken := names.intersection((claim := file_io.read_cache(record, _VERSION)).get("names", ())):
            raise AlreadyClaimedError(
                f"{claim['holder']} holds {format_names(sorted(taken))}. Nothing was changed."
            )
