"""Devices from a CSV, Excel or YAML file, or from NetBox, as an external pillar."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import InputError

from . import INVENTORY_ERRORS_KEY, loading


def device_ids(opts: Mapping[str, Any]) -> list[str]:
    """Of every ``nodegrid`` entry in ``ext_pillar``."""
    found: set[str] = set()
    for entry in opts.get("ext_pillar") or ():
        if isinstance(entry, Mapping) and "nodegrid" in entry:
            reading = loading.load_inventory(opts, entry["nodegrid"])
            if reading.error:
                raise InputError(reading.error)
            if twice := sorted(found & reading.inventory.devices.keys()):
                raise InputError(
                    f"ext_pillar nodegrid: two inventories have {format_names(twice)}. Keep one."
                )
            found.update(reading.inventory.devices)
    return sorted(found)


def build_pillar(opts: Mapping[str, Any], options: Any, minion: str) -> dict[str, Any]:
    """A broken inventory fails the ids that may be its devices. Others get a note for ``estate.validate``."""
    reading = loading.load_inventory(opts, options)
    if not reading.error:
        return reading.inventory.build_pillar(minion)
    if reading.suspects is None or minion in reading.suspects:
        raise InputError(reading.error)
    return {INVENTORY_ERRORS_KEY: {reading.key: reading.error}}
