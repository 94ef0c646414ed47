"""Change files that a running control plane depends on, and restore them if it does not recover."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io
from saltext_estate.k8s_bringup.host.context import Host

log = logging.getLogger(__name__)


def _backup_path(host: Host, path: Path) -> Path:
    return Path(host.config.state_dir, "undo", path.name)


def is_unfinished(host: Host, path: Path) -> bool:
    """Return whether a change to ``path`` was started and not seen to finish."""
    return _backup_path(host, path).exists()


def change_or_restore(
    host: Host, paths: Sequence[Path], change: Callable[[], object], recover: Callable[[], object]
) -> None:
    """
    Back up ``paths`` and call ``change``. If that fails, restore them, call ``recover``, and raise.

    The backups outlive a killed run, so the next one still has the last files that worked.
    """
    for path in paths:
        if path.exists() and not is_unfinished(host, path):
            file_io.write_atomic(_backup_path(host, path), path.read_bytes())
    backed_up = [path for path in paths if is_unfinished(host, path)]
    failure = None
    try:
        change()
    except EstateError as error:
        if not backed_up:
            raise
        log.debug("The change failed; restoring %s", ", ".join(map(str, backed_up)))
        for path in backed_up:
            file_io.write_atomic(path, _backup_path(host, path).read_bytes())
        try:
            recover()
        except EstateError as recovery_error:
            raise EstateError(
                f"{error}\nThe former settings were put back, but: {recovery_error}"
            ) from recovery_error
        failure = error
    for path in backed_up:
        _backup_path(host, path).unlink()
    if failure:
        raise EstateError(f"{failure}\nThe former settings were put back, and work.") from failure
