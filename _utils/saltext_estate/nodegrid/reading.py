"""The questions that are put to a device."""

from __future__ import annotations

from collections.abc import Iterable

from . import show, syntax
from .connection import Connection
from .errors import DeviceError
from .export import Export
from .session import Session

_EVERYTHING = "--plain-password --include-empty --not-enabled"


def about(session: Session, timeout: float | None = None) -> show.Row:
    return show.page(session.run("show /system/about", timeout))


def facts_in(about: show.Row) -> dict[str, str]:
    found = {
        "model": about.get("model"),
        "version": show.version(about),
        "serial_number": about.get("serial_number"),
    }
    return {name: value for name, value in found.items() if value}


def facts(connection: Connection, about: show.Row) -> dict[str, str]:
    """Remember and return what the grains say."""
    connection.memory.put("facts", known := facts_in(about))
    return known


def export_text(session: Session, arguments: str, timeout: float | None = None) -> str:
    return session.run(f"export_settings {arguments}", timeout or session.config.timeouts.settings)


def observe(session: Session, paths: Iterable[str], timeout: float | None = None) -> Export:
    """One export for each path, with secrets in clear. The result never leaves the library unmasked."""
    held = Export()
    for path in paths:
        try:
            held.read(export_text(session, f"{path} {_EVERYTHING}", timeout))
        except DeviceError:  # old firmware lacks the options; a bad path fails again
            held.read(export_text(session, path, timeout))
    return held


def note_bare_items(session: Session, held: Export, paths: Iterable[str]) -> None:
    """An item with nothing set may export no line, so ask its list before calling it absent."""
    for parent in dict.fromkeys(syntax.parent(path) for path in paths if not held.exists(path)):
        if held.exists(parent) or parent == syntax.section(parent):
            for line in session.run(f"ls {parent}").split():
                held.note(f"{parent}/{line.removesuffix('/')}")
