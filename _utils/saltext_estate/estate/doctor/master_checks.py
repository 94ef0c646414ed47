"""The checks that only the master needs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import salt.config
import salt.utils.process

from . import installed_copies, requirements
from .findings import Finding

_VERBOSE = ("debug", "trace", "garbage", "all")
_RENDERERS = ("salt.template", "salt.loaded.int.render")  # the loggers that quote pillar


def inventory_extras(opts: Mapping[str, Any]) -> list[str]:
    """Return the extras that the master's Nodegrid inventories need."""
    entries = [entry for entry in opts.get("ext_pillar") or () if isinstance(entry, Mapping)]
    inventories = [requirements.mapping(entry, "nodegrid") for entry in entries]
    extras = []
    if any("netbox" in inventory for inventory in inventories):
        extras.append("netbox")
    if any(str(inventory.get("file")).lower().endswith((".xlsx", ".xlsm")) for inventory in inventories):
        extras.append("xlsx")
    return extras


def _is_quiet(logger: str, levels: Mapping[str, Any]) -> bool:
    while logger and logger not in levels:
        logger = logger.rpartition(".")[0]
    return bool(logger) and levels[logger] not in _VERBOSE


def logging(opts: Mapping[str, Any]) -> Iterator[Finding]:
    """By the configuration files, since ``opts`` has the levels of this command line."""
    own = salt.config.master_config(opts["conf_file"])
    verbose = [f"{key}: {own[key]}" for key in ("log_level_logfile", "log_level") if own.get(key) in _VERBOSE]
    if verbose and not all(
        _is_quiet(one, requirements.mapping(own, "log_granular_levels")) for one in _RENDERERS
    ):
        yield Finding(
            "warning",
            "logging",
            f"With {verbose[0]}, the master logs the plain secrets in pillar.",
            f"Set {' and '.join(_RENDERERS)} to info under log_granular_levels, and restart the master.",
        )


def daemon(opts: Mapping[str, Any]) -> Iterator[Finding]:
    """``salt-run`` has just read the library. The daemon, which renders pillar, read it as it started."""
    with suppress(OSError, ValueError):
        file = Path(opts["pidfile"])
        running = salt.utils.process.os_is_running(int(file.read_text()))
        if running and installed_copies.changed_since(file.stat().st_mtime, installed_copies.library_files()):
            problem = "The library has changed since salt-master started, which may still run the older one."
            yield Finding("warning", "restart", problem, "Restart salt-master.")
