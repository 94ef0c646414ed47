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
from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.host import file_io
from saltext_estate.core.runtime.salt_internals import git_pillar, master_process, pillar_roots

from . import table_reader, yaml_reader
from .cells import Row
from .config import MAX_FILE_BYTES, WORKBOOK_SUFFIXES, YAML_SUFFIXES, Source
from .model import ID_PATTERN, Inventory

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
            result = _load_uncached(opts, options)
        _cache[cache_key] = result
        if len(_cache) > _MAX_CACHED_INVENTORIES:
            del _cache[next(iter(_cache))]
        return result


def with_absolute_paths(opts: Mapping[str, Any], options: Any) -> Any:
    """Look for each relative path in the folders of the pillar environment, so that a branch has its own."""
    options = validation.to_plain_data(options)
    for key in ("file", "groups_file") if isinstance(options, dict) else ():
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


def _load_uncached(opts: Mapping[str, Any], options: Any) -> LoadResult:
    diagnostics = Diagnostics()
    source = validation.load(Source, options, "", diagnostics, None, where="ext_pillar nodegrid: ")
    if source is None:
        message = "\n".join(diagnostics.errors)
        log_inventory_error(opts, message)
        return LoadResult(error=message)
    source_identity = [source.netbox.url, source.netbox.filters] if source.netbox else source.file
    source_key = hashing.sha256_of_json(source_identity)[:16]
    # The stamps are taken before the files are read, so that an edit in between is noticed next time.
    file_stamps = {path: _file_stamp(path) for path in (source.file, source.groups_file) if path}
    result = LoadResult(source_key, file_stamps)
    ids_file = Path(opts["cachedir"], "estate", "inventories", f"{source_key}.json")
    try:
        result.inventory = _read_source(source, opts)
    except EstateError as error:
        log_inventory_error(opts, str(error))
        log_failure(error)
        result.error = str(error)
        result.possible_ids = _find_possible_ids(ids_file, source.file)
    else:
        log.debug("Loaded %d devices from %s", len(result.inventory.devices), source.file or "NetBox")
        _store_ids(ids_file, sorted(result.inventory.devices))
    if source.netbox:
        result.expires_at = time.monotonic() + source.netbox.cache_seconds
    return result


def _read_bytes(path: str) -> bytes:
    try:
        file_io.check_regular_file(Path(path), path, MAX_FILE_BYTES)
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


def _read_text(path: str) -> file_io.DecodedText:
    return file_io.decode_unchecked(_read_bytes(path), path)


def _read_sheets(path: str) -> dict[str, list[Row]]:
    try:
        from . import workbook
    except ImportError as error:
        raise InputError(
            f"{path} needs the Python package {error.name}. Install saltext-estate[xlsx] with salt-pip."
        ) from error
    return workbook.read_sheets(_read_bytes(path), path)


def _read_source(source: Source, opts: Mapping[str, Any]) -> Inventory:
    """Read the groups file, and then the devices with the reader that fits the source."""
    inventory = Inventory()
    diagnostics = Diagnostics()
    if source.groups_file:
        groups_text = _read_text(source.groups_file)
        yaml_reader.read_yaml(groups_text, source.groups_file, inventory, diagnostics, with_devices=False)
    if source.netbox:
        try:
            from . import netbox
        except ImportError as error:
            raise InputError(
                f"NetBox needs the Python package {error.name}. Install saltext-estate[netbox] with salt-pip."
            ) from error
        netbox.read_devices(source.netbox, opts, inventory)
    elif source.file and source.file.lower().endswith(YAML_SUFFIXES):
        yaml_reader.read_yaml(_read_text(source.file), source.file, inventory, diagnostics, with_devices=True)
    elif source.file and source.file.lower().endswith(WORKBOOK_SUFFIXES):
        table_reader.read_workbook(_read_sheets(source.file), source.file, inventory, diagnostics)
    elif source.file:
        table_reader.read_csv(_read_text(source.file), source.file, inventory, diagnostics)
    diagnostics.raise_errors()
    return inventory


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
    with suppress(EstateError):  # the file's own error is already being reported
        if inventory_path and inventory_path.lower().endswith(WORKBOOK_SUFFIXES):
            rows = [row for rows in _read_sheets(inventory_path).values() for _, row in rows]
            possible_ids.update(ID_PATTERN.findall(" ".join(cell.text for row in rows for cell in row)))
        elif inventory_path:
            possible_ids.update(ID_PATTERN.findall(_read_text(inventory_path).text))
    return possible_ids
