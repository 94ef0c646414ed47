"""Installs licence keys. Nobody knows the columns of the licence table, or whether it shows keys."""

from __future__ import annotations

import re

from ..core import digests
from ..core.errors import EstateError
from ..core.findings import count
from ..core.results import Outcome
from ..core.secrets import MASK
from ..core.waiting import Deadline, retry
from . import reading, show, syntax, unconfirmed
from .connection import Connection
from .errors import Conflict, DeviceError
from .session import Session

_PATH = "/settings/license"


def _rows(session: Session) -> list[list[str]]:
    table = show.parse(session.run(f"show {_PATH}"))
    return [list(row.values()) for row in (table if isinstance(table, list) else [table])]


def _shows(cell: str, key: str) -> bool:
    """Whether a cell is the key, whole or with all but its last group masked."""
    tail = re.fullmatch(r"[xX*-]+-(\w{5,})", cell)
    return key in cell or bool(tail and key.endswith(f"-{tail[1]}"))


def _marks(rows: list[list[str]]) -> set[str]:
    return {digests.of(repr(row))[:16] for row in rows}


def _add(connection: Connection, key: str) -> bool:
    session = connection.writer()
    session.secrets.add(key)
    try:
        for command in (f"cd {_PATH}", "add", syntax.set_line({"license_key": key}), "commit"):
            session.run(command)
    except DeviceError as err:
        if "already installed" not in err.output.lower():
            raise
        return False
    finally:
        session.reset(thorough=True)
    return True


def ensure(connection: Connection, keys: dict[str, str], test: bool) -> Outcome:
    """``keys`` maps the name to report to the key."""
    memory = connection.memory
    rows = unconfirmed.read_confirmed(connection, _rows) if keys else []
    changes = {}
    try:
        for name, key in keys.items():
            if any(_shows(cell, key) for row in rows for cell in row):
                continue
            slot = memory.digest(connection.read(reading.about).get("serial_number"), key)
            record = memory.get("licenses")
            if record.get(slot) and _marks(rows).issuperset(record[slot]):
                continue
            if test or _install(connection, key, rows):
                changes[name] = {"old": None, "new": MASK}
            if not test:
                rows = connection.read(_rows)
                memory.put("licenses", {**record, slot: sorted(_marks(rows))})
    except EstateError as err:
        raise type(err)(str(err), changes=changes) from None
    done = f"{'Would install' if test else 'Installed'} {count(len(changes), 'licence')}."
    return {"changes": changes, "comment": done if changes else "Already installed.", "warnings": []}


def _install(connection: Connection, key: str, before: list[list[str]]) -> bool:
    added = retry(lambda: _add(connection, key), Conflict, Deadline(connection.config.timeouts.conflict))
    if added and connection.read(_rows) == before:
        raise DeviceError(
            f"{connection.session().endpoint}: the key was taken, but the licence table is as it was."
        )
    return added
