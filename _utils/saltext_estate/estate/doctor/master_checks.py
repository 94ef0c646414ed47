"""The checks that only the master needs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import salt.config
import salt.utils.process

from saltext_estate.core.errors import log_failure
from saltext_estate.core.providers.base import get_mapping

from . import installed_copies
from .findings import Finding

_VERBOSE_LEVELS = ("debug", "trace", "garbage", "all")
_RENDERER_LOGGERS = ("salt.template", "salt.loaded.int.render")  # they quote pillar at those levels


def inventory_extras(opts: Mapping[str, Any]) -> list[str]:
    """Return the extras that the master's Nodegrid inventories need."""
    entries = [entry for entry in opts.get("ext_pillar") or () if isinstance(entry, Mapping)]
    inventories = [get_mapping(entry, "nodegrid") for entry in entries]
    extras = []
    if any("netbox" in inventory for inventory in inventories):
        extras.append("netbox")
    files = [str(inventory.get(key)) for inventory in inventories for key in ("file", "ports_file")]
    if any(file.lower().endswith((".xlsx", ".xlsm")) for file in files):
        extras.append("xlsx")
    return extras


def _is_silenced(logger: str, granular_levels: Mapping[str, Any]) -> bool:
    """Return whether ``log_granular_levels`` sets the logger, or its nearest parent, to a quiet level."""
    while logger and logger not in granular_levels:
        logger = logger.rpartition(".")[0]
    return bool(logger) and granular_levels[logger] not in _VERBOSE_LEVELS


def check_logging(opts: Mapping[str, Any]) -> Iterator[Finding]:
    """Check that the master's log level does not write pillar to its log."""
    # The files are read again, because opts has the levels of this salt-run command.
    master_config = salt.config.master_config(opts["conf_file"])
    verbose_keys = [
        key for key in ("log_level_logfile", "log_level") if master_config.get(key) in _VERBOSE_LEVELS
    ]
    granular_levels = get_mapping(master_config, "log_granular_levels")
    if verbose_keys and not all(_is_silenced(logger, granular_levels) for logger in _RENDERER_LOGGERS):
        key = verbose_keys[0]
        loggers = " and ".join(_RENDERER_LOGGERS)
        yield Finding(
            "warning",
            "logging",
            f"With {key}: {master_config[key]}, the master logs the plain secrets in pillar.",
            f"Set {loggers} to info under log_granular_levels, and restart the master.",
        )


def check_daemon_is_current(opts: Mapping[str, Any]) -> Iterator[Finding]:
    """
    Check that the library has not changed since salt-master started.

    ``salt-run`` has just imported the library, but the daemon, which renders pillar, may have an old one.
    """
    try:
        pidfile = Path(opts["pidfile"])
        if not salt.utils.process.os_is_running(int(pidfile.read_text())):
            return
        is_stale = installed_copies.any_changed_since(
            pidfile.stat().st_mtime, installed_copies.library_files()
        )
    except (OSError, ValueError) as error:
        log_failure(error)
        return
    if is_stale:
        problem = "The library has changed since salt-master started, which may still run the older one."
        yield Finding("warning", "restart", problem, "Restart salt-master.")
