"""Answer the two questions that Salt and the runner ask of an inventory: which ids, and what pillar."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import InputError

from . import INVENTORY_ERRORS_KEY, loading


def device_ids(opts: Mapping[str, Any]) -> list[str]:
    """Return the ids of every ``nodegrid`` entry in ``ext_pillar``. Raise InputError if one is broken."""
    all_ids: set[str] = set()
    for entry in opts.get("ext_pillar") or ():
        if isinstance(entry, Mapping) and "nodegrid" in entry:
            result = loading.load_inventory(opts, entry["nodegrid"])
            if result.error:
                raise InputError(result.error)
            repeated_ids = sorted(all_ids & result.inventory.devices.keys())
            if repeated_ids:
                raise InputError(
                    f"ext_pillar nodegrid: two inventories have {format_names(repeated_ids)}. Keep one."
                )
            all_ids.update(result.inventory.devices)
    return sorted(all_ids)


def build_pillar(opts: Mapping[str, Any], options: Any, minion_id: str) -> dict[str, Any]:
    """
    Return what the inventory with these ``options`` adds to a minion's pillar.

    If the inventory is broken, raise InputError for an id that may be one of its devices. Any other minion
    gets the message in its pillar, where ``estate.validate`` finds it.
    """
    result = loading.load_inventory(opts, options)
    if not result.error:
        return result.inventory.build_pillar(minion_id)
    if result.possible_ids is None or minion_id in result.possible_ids:
        raise InputError(result.error)
    return {INVENTORY_ERRORS_KEY: {result.source_key: result.error}}
