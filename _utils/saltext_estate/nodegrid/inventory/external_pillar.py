"""What Salt and the runner use of an inventory: its ids, each minion's pillar, and its errors."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.runtime import pillar_loader
from saltext_estate.nodegrid.provider import DEVICES

from . import INVENTORY_ERRORS_KEY, loading
from .model import Inventory, merge_fragments, suggest_id

_OWN_EXT_PILLARS = {"nodegrid", "nodegrid_gateway", pillar_loader.SOURCE_CHECK}


def _load_inventories(opts: Mapping[str, Any]) -> Iterator[loading.LoadResult]:
    """Load each ``nodegrid`` entry in ``ext_pillar``."""
    for entry in opts.get("ext_pillar") or ():
        if isinstance(entry, Mapping) and "nodegrid" in entry:
            yield loading.load_inventory(opts, entry["nodegrid"])


def device_ids(opts: Mapping[str, Any]) -> list[str]:
    """Return the ids of every ``nodegrid`` entry in ``ext_pillar``. Raise InputError if one is broken."""
    inventory_ids: set[str] = set()
    ids_with_ports: set[str] = set()
    for result in _load_inventories(opts):
        if result.error:
            raise InputError(result.error)
        _add_new_ids(opts, inventory_ids, result.inventory.devices, "inventories")
        _add_new_ids(opts, ids_with_ports, result.inventory.ports, "sheets of ports")
    return sorted(inventory_ids | ids_with_ports)


def list_groups(opts: Mapping[str, Any]) -> dict[str, set[str]]:
    """Return the ids in each group of the inventories. ``device_ids`` reports an inventory that is broken."""
    ids_by_group: dict[str, set[str]] = {}
    for result in _load_inventories(opts):
        for group in result.inventory.groups:
            ids_by_group.setdefault(group, set())
        for device_id, device in result.inventory.devices.items():
            for group in device.groups:
                ids_by_group[group].add(device_id)
    return ids_by_group


def _add_new_ids(opts: Mapping[str, Any], all_ids: set[str], new_ids: Collection[str], sources: str) -> None:
    """Add ``new_ids`` to ``all_ids``. Raise InputError if one is there already."""
    repeated_ids = sorted(all_ids.intersection(new_ids))
    if repeated_ids:
        message = f"ext_pillar nodegrid: two {sources} have {format_names(repeated_ids)}. Keep one."
        loading.log_inventory_error(opts, message)
        raise InputError(message)
    all_ids.update(new_ids)


def resolve_paths(opts: Mapping[str, Any], entry: Any) -> Any:
    """Return an entry of ``ext_pillar`` with absolute paths, so that no id has to look for them again."""
    if isinstance(entry, Mapping) and "nodegrid" in entry:
        return {**entry, "nodegrid": loading.with_absolute_paths(opts, entry["nodegrid"])}
    return entry


def build_pillar(
    opts: Mapping[str, Any], options: Any, minion_id: str, pillar: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """
    Return what the inventory with these ``options`` adds to a minion's pillar, which so far is ``pillar``.

    If the inventory is broken, raise InputError for an id that may be one of its devices. Any other minion
    gets the message in its pillar, where ``estate.validate`` finds it.
    """
    result = loading.load_inventory(opts, options)
    pillar = pillar or {}
    if not result.error:
        try:
            if result.has_only_ports:
                return _build_ports_pillar(opts, result.inventory, minion_id, pillar)
            return result.inventory.build_pillar(minion_id)
        except InputError as error:  # only this device's entry is wrong
            loading.log_inventory_error(opts, str(error))
            raise
    may_have_new_ports = result.has_only_ports and DEVICES.applies(pillar)
    if result.possible_ids is None or minion_id in result.possible_ids or may_have_new_ports:
        raise InputError(result.error)
    return {INVENTORY_ERRORS_KEY: {result.source_key: result.error}}


def _build_ports_pillar(
    opts: Mapping[str, Any], inventory: Inventory, minion_id: str, pillar: Mapping[str, Any]
) -> dict[str, Any]:
    """
    Return a minion's ports from a sheet that stands alone. Raise InputError if it is not a Nodegrid.

    The id may be misspelt, or that of another minion, which must not get the passwords in its rows.
    """
    # With ext_pillar_first, the SLS files that make it a Nodegrid are yet to be rendered.
    if DEVICES.applies(pillar) or opts.get("ext_pillar_first"):
        return merge_fragments([inventory.ports_fragment(minion_id)])
    if minion_id not in inventory.ports or pillar.get("_errors"):  # the errors may be why it has no proxy
        return {}
    raise InputError(
        f"{inventory.ports[minion_id].location}: this id has no proxy:proxytype nodegrid in its pillar."
        f"{suggest_id(minion_id, inventory.ports)} "
        "If another external pillar gives it that, put ports_file after it."
    )


def fail_pillar(
    opts: Mapping[str, Any], ext_pillar_name: str, error: EstateError, pillar: Mapping[str, Any]
) -> dict[str, Any]:
    """
    Return the ``_errors`` with which an external pillar fails a minion's pillar, which so far is ``pillar``.

    Salt refuses to run states on a pillar with that key, wherever it came from. If an SLS file also fails,
    Salt's errors replace these. Raising fails the pillar too, but Salt logs a traceback, so the error is
    raised only where the returned key could be lost.
    """
    log_failure(error)
    if _may_lose_errors(opts, ext_pillar_name):
        # Salt logs the frames and the message, but not the causes.
        raise error
    return {"_errors": [*pillar.get("_errors", ()), f"Failed to load ext_pillar {ext_pillar_name}: {error}"]}


def _may_lose_errors(opts: Mapping[str, Any], ext_pillar_name: str) -> bool:
    """Return whether the master's options can make Salt drop the ``_errors`` of this external pillar."""
    if opts.get("pillar_source_merging_strategy") == "list":  # this keeps only the keys that exist already
        return True
    names = pillar_loader.external_pillar_names(opts)
    names_from_here = itertools.dropwhile(lambda name: name != ext_pillar_name, names)
    if not _OWN_EXT_PILLARS.issuperset(names_from_here):  # a later one could replace them with an empty list
        return True
    # If a missing dash puts several external pillars in one list item, Salt keeps only the last one's result.
    entries = [entry for entry in opts.get("ext_pillar") or () if isinstance(entry, Mapping)]
    return any(ext_pillar_name in entry and len(entry) > 1 for entry in entries)
