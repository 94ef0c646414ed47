"""
Keeps two runs from working on the same host.

A run claims its hosts by listing them in a file, and holds a lock beside that file. The lock ends with its
process, so a killed run blocks nobody.
"""

from __future__ import annotations

import logging
import os
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io

log = logging.getLogger(__name__)

_VERSION = 1


class AlreadyClaimedError(EstateError):
    """A live run has claimed one of the names."""


@contextmanager
def claim(folder: Path, names: Collection[str], holder: str) -> Iterator[None]:
    """
    Claim all of ``names`` for the block, or raise AlreadyClaimedError. ``holder`` names this run to others.

    There is one lock for the run. One for each of thousands of hosts would use up the file descriptors.
    """
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    claim_file = folder / f"{uuid.uuid4().hex}.json"
    try:
        with filelock.FileLock(claim_file.with_suffix(".lock")):
            with filelock.FileLock(folder / "claiming", timeout=60):
                _require_unclaimed(folder, set(names))
                document = {"holder": f"{holder} (process {os.getpid()})", "names": list(names)}
                file_io.write_document(claim_file, _VERSION, document)
            log.debug("%s has claimed %s in %s", holder, format_names(list(names)), claim_file)
            yield
    except filelock.Timeout as error:
        raise EstateError(f"Another run has held {error.lock_file} for a minute.") from error
    finally:
        _delete_claim(claim_file)


def _require_unclaimed(folder: Path, names: set[str]) -> None:
    for claim_file in folder.glob("*.json"):
        if not _is_locked(claim_file):
            log.debug("Deleting the claim %s, whose run has ended", claim_file)
            _delete_claim(claim_file)
            continue
        document = file_io.read_cache(claim_file, _VERSION)
        overlap = names.intersection(document.get("names", ()))
        if overlap:
            raise AlreadyClaimedError(
                f"{document['holder']} holds {format_names(sorted(overlap))}. Nothing was changed."
            )


def _is_locked(claim_file: Path) -> bool:
    try:
        with filelock.FileLock(claim_file.with_suffix(".lock"), timeout=0):
            return False
    except filelock.Timeout:
        return True


def _delete_claim(claim_file: Path) -> None:
    claim_file.unlink(missing_ok=True)
    claim_file.with_suffix(".lock").unlink(missing_ok=True)
