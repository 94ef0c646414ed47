"""Installs licence keys. Nobody knows the columns of the licence table, or whether it shows keys."""

from __future__ import annotations

import re

from saltext_estate.core import hashing
from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.errors import EstateError
from saltext_estate.core.output.results import Outcome
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.nodegrid.errors import DeviceError, WriteConflictError
from saltext_estate.nodegrid.transport import queries
from saltext_estate.nodegrid.transport.connection import Connection
from saltext_estate.nodegrid.transport.session import Session

from . import open_transactions
from .text import show_output, syntax

_PATH = "/settings/license"


def _rows(session: Session) -> list[list[str]]:
    table = show_output.parse(session.run(f"show {_PATH}"))
    return [list(row.values()) for row in (table if isinstance(table, list) else [table])]


def _shows(cell: str, key: str) -> bool:
    """Whether a cell is the key, whole or with all but its last group masked."""
    tail = re.fullmatch(r"[xX*-]+-(\w{5,})", cell)
    return key in cell or bool(tail and key.endswith(f"-{tail[1]}"))


def _marks(rows: list[list[str]]) -> set[str]:
    return {hashing.sha256_hex(repr(row))[:16] for row in rows}


def _add(connection: Connection, key: str) -> bool:
    session = connection.get_write_session()
    session.secrets.add(key)
    try:
        for command in (f"cd {_PATH}", "add", syntax.format_set_line({"license_key": key}), "commit"):
            session.run(command)
    except DeviceError as err:
        if "already installed" not in err.output.lower():
            raise
        return False
    finally:
        session.reset(thorough=True)
    return True


def ensure_installed(connection: Connection, keys: dict[str, str], test: bool) -> Outcome:
    """``keys`` maps the name to report to the key."""
    memory = connection.memory
    rows = open_transactions.read_confirmed(connection, _rows) if keys else []
    changes = {}
    try:
        for name, key in keys.items():
            if any(_shows(cell, key) for row in rows for cell in row):
                continue
            slot = memory.digest(connection.read_with_reconnect(queries.read_about).get("serial_number"), key)
            record = memory.get("licenses")
            if record.get(slot) and _marks(rows).issuperset(record[slot]):
                continue
            if test or _install(connection, key, rows):
                changes[name] = {"old": None, "new": MASK}
            if not test:
                rows = connection.read_with_reconnect(_rows)
                memory.put("licenses", {**record, slot: sorted(_marks(rows))})
    except EstateError as err:
        raise type(err)(str(err), changes=changes) from None
    done = f"{'Would install' if test else 'Installed'} {format_count(len(changes), 'licence')}."
    return {"changes": changes, "comment": done if changes else "Already installed.", "warnings": []}


def _install(connection: Connection, key: str, before: list[list[str]]) -> bool:
    added = retry(
        lambda: _add(connection, key), WriteConflictError, Deadline(connection.config.timeouts.conflict)
    )
    if added and connection.read_with_reconnect(_rows) == before:
        raise DeviceError(
            f"{connection.get_session().endpoint}: the key was taken, but the licence table is as it was."
        )
    return added
