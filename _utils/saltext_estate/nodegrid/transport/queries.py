"""The questions that are put to a device."""

from __future__ import annotations

from collections.abc import Iterable

from saltext_estate.nodegrid.errors import DeviceError
from saltext_estate.nodegrid.settings.text import show_output, syntax
from saltext_estate.nodegrid.settings.text.export import Export

from .connection import Connection
from .session import Session

_EVERYTHING = "--plain-password --include-empty --not-enabled"


def read_about(session: Session, timeout: float | None = None) -> show_output.Row:
    return show_output.parse_page(session.run("show /system/about", timeout))


def extract_facts(about: show_output.Row) -> dict[str, str]:
    found = {
        "model": about.get("model"),
        "version": show_output.parse_version(about),
        "serial_number": about.get("serial_number"),
    }
    return {name: value for name, value in found.items() if value}


def store_facts(connection: Connection, about: show_output.Row) -> dict[str, str]:
    """Remember and return what the grains say."""
    connection.memory.put("facts", known := extract_facts(about))
    return known


def read_export_text(session: Session, arguments: str, timeout: float | None = None) -> str:
    return session.run(f"export_settings {arguments}", timeout or session.config.timeouts.settings)


def read_settings(session: Session, paths: Iterable[str], timeout: float | None = None) -> Export:
    """One export for each path, with secrets in clear. The result never leaves the library unmasked."""
    held = Export()
    for path in paths:
        try:
            held.add_text(read_export_text(session, f"{path} {_EVERYTHING}", timeout))
        except DeviceError:  # old firmware lacks the options; a bad path fails again
            held.add_text(read_export_text(session, path, timeout))
    return held


def add_empty_items(session: Session, held: Export, paths: Iterable[str]) -> None:
    """An item with nothing set may export no line, so ask its list before calling it absent."""
    for parent in dict.fromkeys(syntax.parent(path) for path in paths if not held.exists(path)):
        if held.exists(parent) or parent == syntax.section(parent):
            for line in session.run(f"ls {parent}").split():
                held.add_path(f"{parent}/{line.removesuffix('/')}")
