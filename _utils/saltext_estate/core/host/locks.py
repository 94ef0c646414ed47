"""Keeps two jobs on one machine from doing the same work at once."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from saltext_estate.core.errors import EstateError


@contextmanager
def file_lock(path: Path, timeout: float, busy_message: str) -> Iterator[None]:
    """Hold the lock at ``path``. Raises ``busy_message`` if another job has it for ``timeout`` seconds."""
    try:
        with filelock.FileLock(path, timeout=timeout):
            yield
    except filelock.Timeout as error:
        raise EstateError(busy_message) from error
