"""Read the files of an inventory, or NetBox, each with the reader that fits it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import file_io

from . import yaml_reader
from .config import MAX_FILE_BYTES, MAX_PORTS_FILE_BYTES, WORKBOOK_SUFFIXES, YAML_SUFFIXES, Source
from .model import ID_PATTERN, DevicePorts, Inventory
from .tables import port_table
from .tables.cells import Row
from .tables.device_table import DeviceTableReader

Sheets = dict[str, list[Row]]  # by title


def _read_bytes(path: str, limit: int) -> bytes:
    try:
        file_io.check_regular_file(Path(path), path, limit)
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


def _read_text(path: str, limit: int = MAX_FILE_BYTES) -> file_io.DecodedText:
    return file_io.decode_unchecked(_read_bytes(path, limit), path)


def _read_sheets(path: str) -> Sheets:
    try:
        from .tables import workbook
    except ImportError as error:
        raise InputError(
            f"{path} needs the Python package {error.name}. Install saltext-estate[xlsx] with salt-pip."
        ) from error
    return workbook.read_sheets(_read_bytes(path, MAX_FILE_BYTES), path)


def _is_workbook(path: str) -> bool:
    return path.lower().endswith(WORKBOOK_SUFFIXES)


def read_inventory(
    source: Source, opts: Mapping[str, Any], unchanged_ports: dict[str, DevicePorts]
) -> Inventory:
    """
    Read the groups file, the devices and then the ports. Raise InputError if any of them is wrong.

    ``unchanged_ports`` is what an earlier call has read from ``ports_file``, if that file is still the same.
    """
    inventory = Inventory()
    diagnostics = Diagnostics()
    if source.groups_file:
        groups_text = _read_text(source.groups_file)
        yaml_reader.read_yaml(groups_text, source.groups_file, inventory, diagnostics, with_devices=False)
    other_sheets = _read_devices(source, opts, inventory, diagnostics)
    diagnostics.raise_errors()
    if source.ports_file:
        sheets = other_sheets if source.ports_file == source.file else None
        inventory.ports = unchanged_ports or _read_ports(source.ports_file, sheets)
    if source.file:
        inventory.require_devices_of_ports(source.file)
    elif source.netbox:  # a device can leave NetBox at any time, which must not stop the others
        inventory.fail_missing_devices_of_ports("NetBox's answer")
    return inventory


def _read_devices(
    source: Source, opts: Mapping[str, Any], inventory: Inventory, diagnostics: Diagnostics
) -> Sheets | None:
    """Add the source's devices to ``inventory``. For a workbook, return its other sheets."""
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
    elif source.file and _is_workbook(source.file):
        sheets = _read_sheets(source.file)
        del sheets[DeviceTableReader(inventory, diagnostics).read_workbook(sheets, source.file)]
        return sheets
    elif source.file:
        DeviceTableReader(inventory, diagnostics).read_csv(_read_text(source.file), source.file)
    return None


def _read_ports(path: str, sheets: Sheets | None) -> dict[str, DevicePorts]:
    """Return the ports in a file by device. ``sheets`` are those to search, if it has been read already."""
    diagnostics = Diagnostics()
    reader = port_table.PortTableReader(diagnostics)
    if _is_workbook(path):
        reader.read_workbook(_read_sheets(path) if sheets is None else sheets, path)
    else:
        reader.read_csv(_read_text(path, MAX_PORTS_FILE_BYTES), path)
    diagnostics.raise_errors()
    if not reader.ports_by_device:  # a failed export must not plan the removal of every port
        raise InputError(f"{path}: there are no rows below the header. Add one, or remove ports_file.")
    return reader.ports_by_device


def find_id_like_words(path: str) -> set[str]:
    """
    Return each word in a broken file of devices that could be an id.

    A sheet of ports is left out, since the equipment that it names may be minions too.
    """
    with suppress(EstateError):  # the file's own error is already being reported
        if not _is_workbook(path):
            return set(ID_PATTERN.findall(_read_text(path).text))
        sheets = [rows for rows in _read_sheets(path).values() if not port_table.lists_named_ports(rows)]
        texts = [cell.text for rows in sheets for _, row in rows for cell in row]
        return set(ID_PATTERN.findall(" ".join(texts)))
    return set()
