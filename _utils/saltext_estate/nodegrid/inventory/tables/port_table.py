"""Read the sheet with one row a port. No message quotes a cell, which may be a shifted password."""

from __future__ import annotations

import functools
from typing import Any

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import InputError
from saltext_estate.nodegrid.inventory.config import MAX_DEVICES, MAX_PORT_ROWS
from saltext_estate.nodegrid.inventory.model import DevicePorts, check_id
from saltext_estate.nodegrid.ports import names
from saltext_estate.nodegrid.ports.desired import READ_WRITE_GRANT

from . import cells, port_columns
from .cells import Cell, ColumnKey, Row
from .reader import HEADER_SEARCH_ROWS, ID_KEY, TableReader

_PORT_KEY = ("port",)
_NAME_KEY = ("name",)
# The column groups has a key of its own, since it may stand beside columns such as groups:noc:power.
_GROUP_LIST_KEY = ("list of groups",)

# Titles as ``squash`` gives them. The vendor's own sheets have ansible_inventory_name and port_name.
_ID_TITLES = {"id", "device", "deviceid", "unit", "nodegrid", "consoleserver", "ansibleinventoryname"}
_PORT_TITLES = {"port", "port#", "portno", "portnumber", "physicalport", "serialport", "consoleport", "tty"}
_PORT_NAME_TITLE = "portname"  # the physical port, unless another column is that
_HOST_TITLES = {"host", "proxy:host"}
_AMBIGUOUS_TITLES = {"hostname", "devicename"}
_NOTE_TITLES = {"note", "notes", "comment", "comments", "remarks"}

_CACHED_CELLS = 4096


def _squash_titles(row: list[Cell]) -> set[str]:
    return {port_columns.squash(cell.text) for cell in row}


def lists_named_ports(rows: list[Row]) -> bool:
    """Return whether a sheet is one of ports and their names."""
    headers = [row for _, row in rows[:HEADER_SEARCH_ROWS] if _is_port_header(row)]
    return any(_squash_titles(header) & {"name", _PORT_NAME_TITLE} for header in headers)


def _is_port_header(row: list[Cell]) -> bool:
    """Return whether the row has the titles of an id and a port, and is not the header of the devices."""
    return _has_id_and_port_titles(row) and not _squash_titles(row) & _HOST_TITLES


def _has_id_and_port_titles(row: list[Cell]) -> bool:
    titles = _squash_titles(row)
    return bool(titles & _ID_TITLES) and (bool(titles & _PORT_TITLES) or _PORT_NAME_TITLE in titles)


def _parse_port(cell: Cell, is_unicode: bool) -> str:
    is_whole_number = cell.kind == "number" and cell.text.isdecimal()  # in whatever format
    text = cell.text if is_whole_number else str(cells.parse_value(_PORT_KEY, cell, is_unicode))
    physical_port = names.guess_physical_port(text)
    if not physical_port:
        raise ValueError("port: need one number, or a physical port such as ttyS7, ttyS1-7 or usbS1.")
    return physical_port


def _parse_cell(key: ColumnKey, cell: Cell, is_unicode: bool) -> object:
    if key == _PORT_KEY:
        return _parse_port(cell, is_unicode)
    path = port_columns.GROUPS_KEY if key == _GROUP_LIST_KEY else key
    return port_columns.parse_value(path, cell, is_unicode)


def _build_port(values: dict[ColumnKey, Any]) -> dict[str, Any]:
    """Return a port's pillar. Its groups are a list, unless a column sets a field of a grant."""
    group_names = values.pop(_GROUP_LIST_KEY, None)
    port: dict[str, Any] = {}
    for key, value in values.items():
        parent = port
        for part in key[:-1]:
            parent = parent.setdefault(part, {})
        parent[key[-1]] = value
    if "groups" in port:
        for group in group_names or ():
            port["groups"][group] = READ_WRITE_GRANT | port["groups"].get(group, {})
    elif group_names:
        port["groups"] = group_names
    return port


class PortTableReader(TableReader):
    """Collects the ports of a table in ``ports_by_device``."""

    expected_columns = "id and port"
    header_sign = "the columns id and port"

    def __init__(self, diagnostics: Diagnostics) -> None:
        super().__init__(diagnostics)
        self.ports_by_device: dict[str, DevicePorts] = {}
        self._row_count = 0
        self._rows_by_port: dict[tuple[str, str], int] = {}  # by id and physical port
        self._rows_by_name: dict[tuple[str, str], int] = {}  # by id and name in lower case
        self._previous_id = ""
        self._previous_row_number = 0
        self._first_blank_id = ""  # its location
        self._repeats_ids = False  # whether a row has spelt out the id of the row above it
        # Most columns hold a few values many times over. Ports share the results, and never change them.
        self._parse_cached_cell = functools.lru_cache(_CACHED_CELLS)(_parse_cell)

    def _may_be_header(self, row: list[Cell]) -> bool:
        return _has_id_and_port_titles(row)

    def _is_certain_header(self, row: list[Cell]) -> bool:
        return _is_port_header(row)

    def _is_later_header(self, row: list[Cell], keys: list[ColumnKey]) -> bool:
        port_index = keys.index(_PORT_KEY)
        has_port = port_index < len(row) and names.guess_physical_port(row[port_index].text)
        return not has_port and _has_id_and_port_titles(row)

    def _parse_title(self, title: str, header: list[Cell]) -> ColumnKey:
        squashed_title = port_columns.squash(title)
        if squashed_title in _ID_TITLES:
            if len(_squash_titles(header) & _ID_TITLES) > 1:
                raise ValueError(
                    "several columns could name the Nodegrid. Call that one id. "
                    "The equipment on the port goes in the column name."
                )
            return ID_KEY
        if squashed_title in _PORT_TITLES:
            return _PORT_KEY
        if squashed_title == _PORT_NAME_TITLE:
            return _NAME_KEY if _squash_titles(header) & _PORT_TITLES else _PORT_KEY
        if squashed_title in _HOST_TITLES:
            raise ValueError("this is a column of the sheet of devices. ports_file needs one row a port.")
        if squashed_title in _AMBIGUOUS_TITLES:
            raise ValueError("this could be the Nodegrid or the equipment. Call the column id or name.")
        if squashed_title in _NOTE_TITLES:
            return ()
        key = port_columns.parse_path([cells.trim(part) for part in title.split(":")])
        return _GROUP_LIST_KEY if key == port_columns.GROUPS_KEY else key

    def _parse_cell(self, key: ColumnKey, cell: Cell) -> object:
        return self._parse_cached_cell(key, cell, self._is_unicode)

    def _add_row(self, values: dict[ColumnKey, Any], row_number: int, location: str) -> None:
        self._row_count += 1
        if self._row_count > MAX_PORT_ROWS:
            raise InputError(f"{location}: a sheet of ports holds at most {MAX_PORT_ROWS:,} rows.")
        device_id = self._resolve_id(values.pop(ID_KEY, ""), row_number, location)
        if not device_id:
            if not self._diagnostics.errors:  # otherwise the row above may be one that was refused
                raise ValueError("the id is blank, and the row directly above gives none. Fill it in.")
            return
        if device_id not in self.ports_by_device:
            check_id(device_id)
            if len(self.ports_by_device) >= MAX_DEVICES:
                raise InputError(f"{location}: an inventory holds at most {MAX_DEVICES:,} devices.")
            self.ports_by_device[device_id] = DevicePorts(location, {})
        physical_port = values.pop(_PORT_KEY, "")
        if not physical_port:
            if values:
                raise ValueError("the port is missing.")
            return  # a heading, or a device that uses no port
        first_row = self._rows_by_port.setdefault((device_id, physical_port), row_number)
        if first_row != row_number:
            raise ValueError(f"this device's {physical_port} is also at row {first_row}. Keep one.")
        if _NAME_KEY in values:
            self._check_name(values[_NAME_KEY], device_id, physical_port, row_number)
        port = _build_port(values)
        if port:  # a row for a spare port declares nothing
            self.ports_by_device[device_id].ports[physical_port] = port

    def _resolve_id(self, typed_id: str, row_number: int, location: str) -> str:
        """
        Return the row's id, which for a blank cell is that of the row directly above, if there is one.

        That is how a merged cell is saved as CSV. Where other rows repeat their id, it may be forgotten.
        """
        id_above = self._previous_id if row_number == self._previous_row_number + 1 else ""
        if not typed_id and not id_above:
            return ""
        self._previous_id = typed_id or id_above
        self._previous_row_number = row_number
        if not typed_id:
            self._first_blank_id = self._first_blank_id or location
        self._repeats_ids |= typed_id == id_above
        if self._first_blank_id and self._repeats_ids:
            problem = "the id is blank, but other rows repeat theirs, so it may be any device. Fill it in."
            self._diagnostics.error(self._first_blank_id, problem)
            self._first_blank_id = ""
        return self._previous_id

    def _check_name(self, name: str, device_id: str, physical_port: str, row_number: int) -> None:
        try:
            names.parse_port_name(name, physical_port)
        except ValueError as error:
            raise ValueError(f"name: {error}") from error
        first_row = self._rows_by_name.setdefault((device_id, name.lower()), row_number)
        if first_row != row_number:
            raise ValueError(f"this device's port at row {first_row} has the same name. Rename one.")
