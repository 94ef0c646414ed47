"""Read the sheet with one row a device."""

from __future__ import annotations

import re
from typing import Any

from saltext_estate.core.config.diagnostics import Diagnostics, did_you_mean
from saltext_estate.nodegrid.inventory.model import (
    PILLAR_KEYS,
    SHORT_KEYS,
    Inventory,
    InventoryDevice,
    check_key,
    merge_fragments,
    nest_value,
    split_names,
)
from saltext_estate.nodegrid.ports.names import guess_physical_port
from saltext_estate.nodegrid.settings.text import syntax

from . import cells, port_columns
from .cells import Cell, ColumnKey
from .reader import ID_KEY, TableReader

_GROUPS_KEY = ("groups",)
_PORTS_PREFIX = ("nodegrid", "ports")
_NAMED_COLUMNS: dict[str, ColumnKey] = {"id": ID_KEY, "groups": _GROUPS_KEY, **SHORT_KEYS}
_MAX_KEY_DEPTH = 20


def _normalize_titles(row: list[Cell]) -> list[str]:
    return [cell.text.removeprefix("'").lower() for cell in row]


def _parse_settings_path(text: str) -> str:
    """Return the path with its section in lower case. Only item names, below the section, have capitals."""
    section, remainder = re.split(r"(?i)^(/?(?:settings/)?[^/]*)", text, maxsplit=1)[1:]
    if section != section.lower() and re.search("[A-Z]", remainder):
        raise ValueError("the case of this path is in doubt. Write it as the device does.")
    path = section.lower() + remainder
    syntax.parse_settings_path(path)
    return path


def _parse_port_path(parts: list[str]) -> ColumnKey:
    """Return the pillar path for what follows ``nodegrid:ports`` in a title."""
    physical_port = guess_physical_port(parts[0]) if len(parts) > 1 else None
    if not physical_port:
        raise ValueError("need nodegrid:ports:PORT:KEY, with a port such as ttyS7.")
    return (*_PORTS_PREFIX, physical_port, *port_columns.parse_path(parts[1:]))


class DeviceTableReader(TableReader):
    """Adds the devices of a table to an inventory."""

    expected_columns = "id and host"
    header_sign = "a column id"

    def __init__(self, inventory: Inventory, diagnostics: Diagnostics) -> None:
        super().__init__(diagnostics)
        self._inventory = inventory

    def _may_be_header(self, row: list[Cell]) -> bool:
        titles = set(_normalize_titles(row)) - {""}
        return "id" in titles and len(titles) > 1

    def _is_certain_header(self, row: list[Cell]) -> bool:
        titles = _normalize_titles(row)
        return "id" in titles and ("host" in titles or "proxy:host" in titles)

    def _is_later_header(self, row: list[Cell], keys: list[ColumnKey]) -> bool:
        """Return whether the row has titles where its id or host should be, or both titles anywhere."""
        text_by_key = dict(zip(keys, _normalize_titles(row), strict=False))
        if text_by_key.get(ID_KEY) == "id":
            return True
        if text_by_key.get(SHORT_KEYS["host"]) in ("id", "host", "hostname", "proxy:host"):
            return True
        return self._is_certain_header(row)

    def _parse_title(self, title: str, header: list[Cell]) -> ColumnKey:
        if title.lower() in _NAMED_COLUMNS:
            return _NAMED_COLUMNS[title.lower()]
        parts = [cells.trim(part) for part in title.split(":")]
        if len(parts) < 2 or not all(parts) or len(parts) > _MAX_KEY_DEPTH:
            valid_titles = [*_NAMED_COLUMNS, *(f"proxy:{key}" for key in PILLAR_KEYS["proxy"])]
            hint = did_you_mean(title, _NAMED_COLUMNS) or did_you_mean(title, valid_titles)
            raise ValueError(f"unknown column.{hint} To keep a column of notes, start its header with #.")
        lower_parts = tuple(part.lower() for part in parts)
        check_key(lower_parts[0], lower_parts[1:2])
        if lower_parts[:2] == _PORTS_PREFIX:
            return _parse_port_path(parts[2:])
        if lower_parts[:2] == ("nodegrid", "settings"):
            if len(parts) < 4:
                raise ValueError("need nodegrid:settings:PATH:FIELD.")
            path = _parse_settings_path(":".join(parts[2:-1]))
            return ("nodegrid", "settings", path, syntax.parse_field_name(lower_parts[-1]))
        return lower_parts if lower_parts[0] in PILLAR_KEYS else tuple(parts)

    def _parse_cell(self, key: ColumnKey, cell: Cell) -> object:
        if key[:2] == _PORTS_PREFIX:
            return port_columns.parse_value(key[3:], cell, self._is_unicode)
        return cells.parse_value(key, cell, self._is_unicode)

    def _add_row(self, values: dict[ColumnKey, Any], row_number: int, location: str) -> None:
        device_id = str(values.pop(ID_KEY, ""))
        groups = split_names(values.pop(_GROUPS_KEY, ""))
        fragment = merge_fragments(nest_value(key, value) for key, value in values.items())
        self._inventory.add(device_id, InventoryDevice(location, groups, fragment))
