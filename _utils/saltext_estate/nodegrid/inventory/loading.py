"""Reads an inventory once for all ids, and remembers whom it concerns for when it breaks."""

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
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import file_io

from . import table_reader, yaml_reader
from .cells import Row
from .config import MAX_FILE_BYTES, WORKBOOK_SUFFIXES, YAML_SUFFIXES, Source
from .model import ID_PATTERN, Inventory

log = logging.getLogger(__name__)

_VERSION = 1


@dataclass
class LoadResult:
    key: str = ""
    stamps: dict[str, object] = field(default_factory=dict)  # by file
    expires: float = float("inf")
    inventory: Inventory = field(default_factory=Inventory)
    error: str = ""
    suspects: set[str] | None = None  # with an error: the ids that may be devices, if that can be told


_cache: dict[str, LoadResult] = {}
_lock = threading.Lock()


def _stamp(path: str) -> object:
    try:
        found = Path(path).stat()
    except OSError as err:
        return err.errno
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def load_inventory(opts: Mapping[str, Any], options: Any) -> LoadResult:
    name = json.dumps([opts["cachedir"], validation.to_plain_data(options)], default=str)
    with _lock:
        old = _cache.get(name)
        if (
            not old
            or time.monotonic() >= old.expires
            or any(_stamp(path) != stamp for path, stamp in old.stamps.items())
        ):
            _cache[name] = _read(opts, options)
        return _cache[name]


def _read(opts: Mapping[str, Any], options: Any) -> LoadResult:
    findings = Diagnostics()
    source = validation.load(Source, options, "", findings, None, where="ext_pillar nodegrid: ")
    if source is None:
        return LoadResult(error="\n".join(findings.errors))
    origin = [source.netbox.url, source.netbox.filters] if source.netbox else source.file
    key = hashing.sha256_of_json(origin)[:16]
    # Taken before the files are read, so that an edit in between is noticed next time.
    reading = LoadResult(key, {path: _stamp(path) for path in (source.file, source.groups_file) if path})
    record = Path(opts["cachedir"], "estate", "inventories", f"{key}.json")
    try:
        reading.inventory = _inventory(source, opts)
    except EstateError as err:
        log.error("The Nodegrid inventory cannot be used: %s", err)
        reading.error, reading.suspects = str(err), _suspects(record, source.file)
    else:
        _remember(record, sorted(reading.inventory.devices))
    if source.netbox:
        reading.expires = time.monotonic() + source.netbox.cache_seconds
    return reading


def _bytes(name: str) -> bytes:
    try:
        file_io.check_regular_file(Path(name), name, MAX_FILE_BYTES)
        return Path(name).read_bytes()
    except OSError as err:
        raise InputError(f"{name} cannot be read: {err.strerror}.") from None


def _text(name: str) -> file_io.DecodedText:
    return file_io.decode_unchecked(_bytes(name), name)


def _sheets(name: str) -> dict[str, list[Row]]:
    try:
        from . import workbook
    except ImportError as err:
        raise InputError(
            f"{name} needs the Python package {err.name}. Install saltext-estate[xlsx] with salt-pip."
        ) from None
    return workbook.read_sheets(_bytes(name), name)


def _inventory(source: Source, opts: Mapping[str, Any]) -> Inventory:
    inventory, findings = Inventory(), Diagnostics()
    if source.groups_file:
        yaml_reader.read_yaml(
            _text(source.groups_file), source.groups_file, inventory, findings, with_devices=False
        )
    if source.netbox:
        try:
            from . import netbox
        except ImportError as err:
            raise InputError(
                f"NetBox needs the Python package {err.name}. Install saltext-estate[netbox] with salt-pip."
            ) from None
        netbox.read_devices(source.netbox, opts, inventory)
    elif source.file and source.file.lower().endswith(YAML_SUFFIXES):
        yaml_reader.read_yaml(_text(source.file), source.file, inventory, findings, with_devices=True)
    elif source.file and source.file.lower().endswith(WORKBOOK_SUFFIXES):
        table_reader.read_workbook(_sheets(source.file), source.file, inventory, findings)
    elif source.file:
        table_reader.read_csv(_text(source.file), source.file, inventory, findings)
    findings.raise_errors()
    return inventory


def _remember(record: Path, ids: list[str]) -> None:
    try:
        if file_io.read_cache(record, _VERSION).get("ids") != ids:
            file_io.write_document(record, _VERSION, {"ids": ids})
    except EstateError as err:
        log.warning("%s", err)
        with suppress(OSError):  # an outdated record would let a device pass for another minion
            record.unlink()


def _suspects(record: Path, file: str | None) -> set[str] | None:
    """The ids of the last good reading, and any word of the broken file, which may have gained devices."""
    try:
        known = set(file_io.read_document(record, _VERSION)["ids"])
    except (EstateError, KeyError, TypeError):
        return None
    with suppress(EstateError):
        if file and file.lower().endswith(WORKBOOK_SUFFIXES):
            rows = [row for rows in _sheets(file).values() for _, row in rows]
            known.update(ID_PATTERN.findall(" ".join(cell.text for row in rows for cell in row)))
        elif file:
            known.update(ID_PATTERN.findall(_text(file).text))
    return known
