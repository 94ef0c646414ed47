"""Changes files that a running control plane depends on, and puts them back if it does not recover."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io
from saltext_estate.k8s_bringup.host.context import Host


def _copy(host: Host, path: Path) -> Path:
    return Path(host.config.state_dir, "undo", path.name)


def is_unfinished(host: Host, path: Path) -> bool:
    """Whether a change to ``path`` was begun and not seen to end."""
    return _copy(host, path).exists()


def change_or_restore(
    host: Host, paths: Sequence[Path], change: Callable[[], object], recover: Callable[[], object]
) -> None:
    """The copies outlive a killed run, so the next one still knows the last files that worked."""
    for path in paths:
        if path.exists() and not is_unfinished(host, path):
            file_io.write_atomic(_copy(host, path), path.read_bytes())
    saved = [path for path in paths if is_unfinished(host, path)]
    failure = None
    try:
        change()
    except EstateError as err:
        if not saved:
            raise
        for path in saved:
            file_io.write_atomic(path, _copy(host, path).read_bytes())
        try:
            recover()
        except EstateError as again:
            raise EstateError(f"{err}\nThe former settings were put back, but: {again}") from None
        failure = EstateError(f"{err}\nThe former settings were put back, and work.")
    for path in saved:
        _copy(host, path).unlink()
    if failure:
        raise failure
