"""
The master's list of the hosts that it has seen at their pillar, by system.

When a host or a system's whole key leaves pillar, nothing is removed, as a typo in the top file would do the
same. This list lets a plan say so.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.host import file_io, locks
from saltext_estate.core.plan import ownership
from saltext_estate.core.plan.removals import format_forget_command
from saltext_estate.estate.rows import PILLAR, UNMANAGED, Row
from saltext_estate.estate.selection import Selection
from saltext_estate.estate.targets import Unit

log = logging.getLogger(__name__)

_FORMAT_VERSION = 1
_LOCK_TIMEOUT = 60  # seconds


def _path(opts: Mapping[str, Any]) -> Path:
    return ownership.state_folder(opts) / "managed-hosts.json"


def _read(opts: Mapping[str, Any]) -> set[Unit]:
    hosts_by_system = file_io.read_cache(_path(opts), _FORMAT_VERSION).get("hosts", {})
    return {(system, host) for system, hosts in hosts_by_system.items() for host in hosts}


def _rewrite(opts: Mapping[str, Any], edit: Callable[[set[Unit]], set[Unit]]) -> None:
    path = _path(opts)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with locks.file_lock(path.with_suffix(".lock"), _LOCK_TIMEOUT, f"Another run is writing {path}."):
        hosts_by_system: dict[str, list[str]] = {}
        for system, host in sorted(edit(_read(opts))):
            hosts_by_system.setdefault(system, []).append(host)
        file_io.write_document(path, _FORMAT_VERSION, {"hosts": hosts_by_system})


def remember(opts: Mapping[str, Any], rows: Iterable[Row]) -> None:
    """Add the hosts that these rows show to be at their pillar. A failure to do so fails no run."""
    units = {
        (row.system, row.host)
        for row in rows
        if row.system != PILLAR and row.status in ("changed", "unchanged")
    }
    try:
        if not units <= _read(opts):
            _rewrite(opts, lambda listed_units: listed_units | units)
    except (EstateError, OSError) as error:
        log_failure(error)
        log.warning("A plan may not note it when these hosts leave pillar: %s", error)


def forget(opts: Mapping[str, Any], units: Iterable[Unit]) -> None:
    """Take these hosts off the list."""
    _rewrite(opts, lambda listed_units: listed_units - set(units))


def find_unmanaged(selection: Selection) -> list[Unit]:
    """Return the system and id of each listed host that the targets select, and that is in no stage now."""
    staged_units = {(stage.system, host) for stage in selection.all_stages for host in stage.hosts}
    unrendered_ids = set(selection.snapshot.unrendered_ids)
    return sorted(
        (system, host)
        for system, host in _read(selection.snapshot.opts) - staged_units
        if selection.is_targeted(system, host) and host not in unrendered_ids
    )


def build_rows(units: Iterable[Unit]) -> list[Row]:
    """Return a row for each host that is no longer managed. They share a comment, so that they fold."""
    comment = (
        "Pillar no longer declares this system here. Nothing is removed. If that is a mistake, check the top "
        f"file. Otherwise end this note with: {format_forget_command('SYSTEM:HOST')}"
    )
    return [Row(system, "", host, UNMANAGED, comment) for system, host in units]
