"""What Salt and the runner use of an inventory: its ids, each minion's pillar, and its errors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError, InputError, log_failure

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
        try:
            return result.inventory.build_pillar(minion_id)
        except InputError as error:  # only this device's entry is wrong
            loading.log_inventory_error(opts, str(error))
            raise
    if result.possible_ids is None or minion_id in result.possible_ids:
        raise InputError(result.error)
    return {INVENTORY_ERRORS_KEY: {result.source_key: result.error}}


def to_pillar_errors(ext_pillar_name: str, error: EstateError, pillar: Mapping[str, Any]) -> dict[str, Any]:
    """
    Return what an external pillar must return to fail a minion's pillar, which so far is ``pillar``.

    Raising would fail it too, but Salt would log a traceback. Salt refuses to run states on any pillar with
    the key ``_errors``, wherever that came from. If an SLS file also fails, Salt's errors replace these.
    """
    log_failure(error)
    return {"_errors": [*pillar.get("_errors", ()), f"Failed to load ext_pillar {ext_pillar_name}: {error}"]}
