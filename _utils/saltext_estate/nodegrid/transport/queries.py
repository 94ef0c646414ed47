"""Read-only commands that fetch a device's identity and settings."""

from __future__ import annotations

import logging
import re
from collections.abc import Collection, Iterable

from saltext_estate.nodegrid.errors import DeviceError
from saltext_estate.nodegrid.settings.text import fields, show_output, syntax
from saltext_estate.nodegrid.settings.text.export import Export
from saltext_estate.nodegrid.settings.text.port_table import PortTable

from .connection import Connection
from .session import Session

log = logging.getLogger(__name__)

_FULL_EXPORT_OPTIONS = "--plain-password --include-empty --not-enabled"


def read_about(session: Session, timeout: float | None = None) -> show_output.Row:
    """Return the fields of ``/system/about``."""
    about = show_output.parse_page(session.run("show /system/about", timeout))
    session.serial_number = about.get("serial_number", "")
    return about


def read_serial_number(session: Session) -> str:
    """Return the unit's serial number, or "" if it shows none. A session asks for it at most once."""
    if session.serial_number is None:
        read_about(session)
    return session.serial_number or ""


def extract_facts(about: show_output.Row) -> dict[str, str]:
    """Return the ``nodegrid`` grains that ``/system/about`` gives: model, version and serial number."""
    facts = {
        "model": about.get("model"),
        "version": show_output.parse_version(about),
        "serial_number": about.get("serial_number"),
    }
    return {name: value for name, value in facts.items() if value}


def store_facts(connection: Connection, about: show_output.Row) -> dict[str, str]:
    """Store the grains from ``/system/about`` in the device's memory file, and return them."""
    facts = extract_facts(about)
    connection.memory.put("facts", facts)
    return facts


def read_export_text(session: Session, arguments: str, timeout: float | None = None) -> str:
    """Return the output of ``export_settings``. ``arguments`` is a path, and perhaps options."""
    return session.run(f"export_settings {arguments}", timeout or session.config.timeouts.settings)


def read_table(session: Session, path: str, timeout: float | None = None) -> list[show_output.Row]:
    """Return the rows of the table at ``path``. A message in place of an empty table gives none."""
    rows = show_output.parse(session.run(f"show {path}", timeout))
    return rows if isinstance(rows, list) else []


def read_port_table(session: Session, timeout: float | None = None) -> PortTable:
    """Return the name of each physical port, and the other managed devices."""
    return PortTable.from_rows(read_table(session, fields.DEVICES, timeout))


def list_names(session: Session, path: str) -> list[str]:
    """Return the names of the pages or items directly below the device's ``path``."""
    output = session.run(f"ls {syntax.format_path(path)}")
    return [name.strip() for name in re.split(r"/(?:\s+|$)|\n", output) if name.strip()]


def read_settings(session: Session, paths: Collection[str], timeout: float | None = None) -> Export:
    """
    Export each path with its secrets in clear, and with ports and grants under their physical port.

    The result must not leave the library unmasked.
    """
    export = Export()
    for path in paths:
        try:
            export.add_text(read_export_text(session, f"{path} {_FULL_EXPORT_OPTIONS}", timeout))
        except DeviceError:  # old firmware lacks the options; a bad path fails again
            log.debug("%s: the export was refused, so repeating it without options", session.endpoint)
            export.add_text(read_export_text(session, path, timeout))
            export.has_empty_fields = False
    if any(syntax.section(path) in ("/settings", fields.DEVICES, fields.GROUPS) for path in paths):
        return export.by_port(read_port_table(session, timeout))
    return export


def add_empty_items(session: Session, export: Export, paths: Iterable[str]) -> None:
    """
    List the parent of each of ``paths`` that ``export`` lacks, and add the items there to ``export``.

    An item with nothing set may export no line, and must not be taken for absent.
    """
    for parent in dict.fromkeys(syntax.parent(path) for path in paths if not export.exists(path)):
        if export.exists(parent) or parent == syntax.section(parent):
            device_path = export.device_path(parent)
            for name in list_names(session, device_path) if parent != fields.SNMP else ():
                export.add_path(export.ports.to_port_path(f"{device_path}/{name}"))
