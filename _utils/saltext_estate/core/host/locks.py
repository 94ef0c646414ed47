"""Keeps two jobs on one machine off the same work."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from saltext_estate.core.errors import EstateError


@contextmanager
def file_lock(path: Path, seconds: float, busy: str) -> Iterator[None]:
    """``busy`` is the error if another job still has it after ``seconds``."""
    try:
        with filelock.FileLock(path, timeout=seconds):
            yield
    except filelock.Timeout:
        raise EstateError(busy) from None
