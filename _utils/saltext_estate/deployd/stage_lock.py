"""
Keeps highstate and a stage from applying the formula at the same time, on a host that is in no wave.

Salt's own check sees only jobs that are named ``state.*``. So a stage takes this lock at a moment when
there is no such job, and one that starts later waits for the lock.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from saltext_estate.core.host import locks
from saltext_estate.core.plan import context
from saltext_estate.core.waiting import Deadline, retry_until

_TIMEOUT = 3600  # seconds
_BUSY = f"A stage is still applying deployd here after {_TIMEOUT} s. See saltutil.running."


def _path(cachedir: Path) -> Path:
    return cachedir / "estate-deployd-stage.lock"


@contextmanager
def hold(cachedir: Path, require_no_state_run: Callable[[], None]) -> Iterator[None]:
    """Hold the lock for the block, once ``require_no_state_run`` no longer raises TransientError."""

    def acquire() -> ExitStack:
        with ExitStack() as stack:  # releases it between attempts, since the state run may be waiting for it
            stack.enter_context(locks.file_lock(_path(cachedir), _TIMEOUT, _BUSY))
            require_no_state_run()
            return stack.pop_all()

    with retry_until(Deadline(_TIMEOUT), acquire, longest_pause=1):
        yield


def wait_until_free(cachedir: Path) -> None:
    """Wait until no stage holds the lock, unless this is the job of a stage or a rollout."""
    if context.current() is None:
        with locks.file_lock(_path(cachedir), _TIMEOUT, _BUSY):
            pass
