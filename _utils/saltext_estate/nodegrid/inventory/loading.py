"""
Load an inventory from its source, once for all ids.

The ids of each successful load are stored on disk. When the inventory later breaks, they tell which minions
must get a pillar error.
"""

from __future__ import annotations

import json
import logging
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from saltext_estate.core import hashing
from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.host import file_io
from saltext_estate.core.runtime.salt_internals import git_pillar, master_process, pillar_roots

from . import sources
from .config import Source
from .model import Inventory

log = logging.getLogger(__name__)

_IDS_FILE_VERSION = 1
_MAX_CACHED_INVENTORIES = 32  # each planned branch can add one


@dataclass
class LoadResult:
    """An inventory or the reason why it could not be loaded, and how to tell when to load it again."""

    source_key: str = ""  # a digest of the file's path, or of NetBox's address and filters
    file_stamps: dict[str, object] = field(default_factory=dict)  # by path
    expires_at: float = float("inf")  # on the monotonic clock
    inventory: Inventory = field(default_factory=Inventory)
    has_only_ports: bool = False  # the source is a sheet of ports alone
    error: str = ""
    # With an error: the ids that may be devices, or None if any id may be one.
    possible_ids: set[str] | None = None

    def is_stale(self) -> bool:
        """Return whether NetBox's answer has expired or one of the files has changed."""
        if time.monotonic() >= self.expires_at:
            return True
        return any(_file_stamp(path) != stamp for path, stamp in self.file_stamps.items())


_cache: dict[str, LoadResult] = {}  # the one that was used last comes last
_cache_lock = threading.Lock()


def _file_stamp(path: str) -> object:
    """Return a value that changes whenever the file is edited, replaced, created or deleted."""
    try:
        stat = Path(path).stat()
    except OSError as error:
        return error.errno
    return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def load_inventory(opts: Mapping[str, Any], options: Any) -> LoadResult:
    """Return the inventory of one ``ext_pillar`` entry, from this process's cache unless that is stale."""
    options = with_absolute_paths(opts, options)
    cache_key = json.dumps([opts["cachedir"], options], default=str)
    with _cache_lock:
        result = _cache.pop(cache_key, None)
        if result is None or result.is_stale():
            result = _load_uncached(opts, options, result or LoadResult())
        _cache[cache_key] = result
        if len(_cache) > _MAX_CACHED_INVENTORIES:
            del _cache[next(iter(_cache))]
        return result


def with_absolute_paths(opts: Mapping[str, Any], options: Any) -> Any:
    """Look for each relative path in the folders of the pillar environment, so that a branch has its own."""
    options = validation.to_plain_data(options)
    for key in ("file", "groups_file", "ports_file") if isinstance(options, dict) else ():
        name = options.get(key)
        if isinstance(name, str) and not name.startswith("/"):
            checkouts = [checkout.folder for checkout in git_pillar.check_out(opts)]
            paths = [folder / name for folder in (*checkouts, *pillar_roots.find_folders(opts))]
            if paths:
                options[key] = str(next(filter(Path.exists, paths), paths[0]))
    return options


def log_inventory_error(opts: Mapping[str, Any], message: str) -> None:
    """Log an error, but only at debug level under ``salt-run``, whose result already shows it."""
    level = logging.DEBUG if master_process.runs_in_salt_run(opts) else logging.ERROR
    log.log(level, "The Nodegrid inventory has an error: %s", message)


def _load_uncached(opts: Mapping[str, Any], options: Any, previous: LoadResult) -> LoadResult:
    diagnostics = Diagnostics()
    source = validation.load(Source, options, "", diagnostics, None, where="ext_pillar nodegrid: ")
    if source is None:
        message = "\n".join(diagnostics.errors)
        log_inventory_error(opts, message)
        return LoadResult(error=message)
    source_key = hashing.sha256_of_json(_identify(source))[:16]
    # The stamps are taken before the files are read, so that an edit in between is noticed next time.
    paths = (source.file, source.groups_file, source.ports_file)
    file_stamps = {path: _file_stamp(path) for path in paths if path}
    result = LoadResult(source_key, file_stamps, has_only_ports=source.has_only_ports)
    # NetBox's answer expires every minute, and a large sheet of ports takes seconds to read.
    ports_file = source.ports_file
    has_same_ports = ports_file and previous.file_stamps.get(ports_file) == file_stamps[ports_file]
    ids_file = Path(opts["cachedir"], "estate", "inventories", f"{source_key}.json")
    try:
        result.inventory = sources.read_inventory(
            source, opts, previous.inventory.ports if has_same_ports else {}
        )
    except EstateError as error:
        log_inventory_error(opts, str(error))
        log_failure(error)
        result.error = str(error)
        result.possible_ids = _find_possible_ids(ids_file, source.file)
    else:
        device_ids = sorted({*result.inventory.devices, *result.inventory.ports})
        origin = "NetBox" if source.netbox else source.file or source.ports_file
        log.debug("Loaded %d devices from %s", len(device_ids), origin)
        _store_ids(ids_file, device_ids)
    if source.netbox:
        result.expires_at = time.monotonic() + source.netbox.cache_seconds
    return result


def _identify(source: Source) -> object:
    """Return what tells a source from any other. Its stored ids outlast a change of its other options."""
    if source.netbox:
        return [source.netbox.url, source.netbox.filters]
    return source.file or {"ports_file": source.ports_file}


def _store_ids(ids_file: Path, device_ids: list[str]) -> None:
    try:
        if file_io.read_cache(ids_file, _IDS_FILE_VERSION).get("ids") != device_ids:
            file_io.write_document(ids_file, _IDS_FILE_VERSION, {"ids": device_ids})
    except EstateError as error:
        log.warning("%s", error)
        with suppress(OSError):  # with an outdated list, a new device would be taken for another minion
            ids_file.unlink()


def _find_possible_ids(ids_file: Path, inventory_path: str | None) -> set[str] | None:
    """
    Return the ids that may be devices of a broken inventory, or None if it has never loaded.

    They are the stored ids, and every word in the broken file, because devices may have been added to it.
    """
    try:
        possible_ids = set(file_io.read_document(ids_file, _IDS_FILE_VERSION)["ids"])
    except (EstateError, KeyError, TypeError):
        log.debug("%s has no usable ids, so every minion gets the inventory's error", ids_file)
        return None
    return possible_ids | sources.find_id_like_words(inventory_path) if inventory_path else possible_ids
