"""
Installs licence keys.

The columns of the device's licence table are undocumented, and it may hide the keys. So a key also counts as
installed while the table still has the rows that it had just after the key was added.
"""

from __future__ import annotations

import logging
import re
from contextlib import suppress
from functools import partial

from saltext_estate.core import hashing
from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.plan.changes import Action, describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.plan.result import Result
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.nodegrid import addresses
from saltext_estate.nodegrid.errors import DeviceError, WriteConflictError
from saltext_estate.nodegrid.transport import queries
from saltext_estate.nodegrid.transport.connection import Connection
from saltext_estate.nodegrid.transport.session import Session

from . import open_transactions
from .text import show_output, syntax

log = logging.getLogger(__name__)

_LICENSE_PATH = "/settings/license"


class _AlreadyInstalledError(Exception):
    """The device has the key although its table did not show it, so adding it changed nothing."""


def _read_table(session: Session) -> list[list[str]]:
    table = show_output.parse(session.run(f"show {_LICENSE_PATH}"))
    return [list(row.values()) for row in (table if isinstance(table, list) else [table])]


def _shows_key(cell: str, key: str) -> bool:
    """Return whether a cell holds the key, in full or with all but its last group masked."""
    masked_key = re.fullmatch(r"[xX*-]+-(\w{5,})", cell)
    return key in cell or bool(masked_key and key.endswith(f"-{masked_key[1]}"))


def _row_digests(rows: list[list[str]]) -> set[str]:
    return {hashing.sha256_hex(repr(row))[:16] for row in rows}


def _add_key(connection: Connection, key: str) -> None:
    """Submit a key. Raises ``_AlreadyInstalledError`` if the device says that it has it."""
    session = connection.get_write_session()
    session.secrets.add(key)
    try:
        for command in (f"cd {_LICENSE_PATH}", "add", syntax.format_set_line({"license_key": key}), "commit"):
            session.run(command)
    except DeviceError as error:
        if "already installed" not in error.output.lower():
            raise
        raise _AlreadyInstalledError from error
    finally:
        session.reset(thorough=True)


def ensure_installed(connection: Connection, keys: dict[str, str], test: bool) -> Result:
    """Install the missing licences. ``keys`` maps the name to show in ``changes`` to the key."""
    recorder = Recorder(addresses.SYSTEM, connection.device_id, test)
    return recorder.run(partial(_install_missing, connection, keys))


def _install_missing(connection: Connection, keys: dict[str, str], recorder: Recorder) -> str:
    """Install each key that is not known to be installed, and return the comment."""
    memory = connection.memory
    endpoint = connection.config.desired_endpoint
    rows = open_transactions.read_confirmed(connection, _read_table) if keys else []
    for name, key in keys.items():
        if any(_shows_key(cell, key) for row in rows for cell in row):
            log.debug("%s: the licence table shows %s", endpoint, name)
            continue
        serial_number = connection.read_with_reconnect(queries.read_about).get("serial_number")
        key_digest = memory.digest(serial_number, key)
        rows_by_key = memory.get("licenses")
        if rows_by_key.get(key_digest) and _row_digests(rows).issuperset(rows_by_key[key_digest]):
            log.debug("%s: the licence table still has the rows from when %s was added", endpoint, name)
            continue
        log.debug("%s: %s is not known to be installed", endpoint, name)
        attributes = {"": describe_change(None, MASK)}
        change = recorder.describe(Action.CREATE, addresses.LICENSE, name, attributes, desired={"key": key})
        with suppress(_AlreadyInstalledError):
            recorder.apply(change, partial(_install, connection, key, rows))
        if not recorder.dry_run:
            rows = connection.read_with_reconnect(_read_table)
            memory.put("licenses", {**rows_by_key, key_digest: sorted(_row_digests(rows))})
    if not recorder.changes:
        return "Already installed."
    verb = "Would install" if recorder.dry_run else "Installed"
    return f"{verb} {format_count(len(recorder.changes), 'licence')}."


def _install(connection: Connection, key: str, rows_before: list[list[str]]) -> None:
    """Add a key and check that the table changed."""
    deadline = Deadline(connection.config.timeouts.conflict)
    retry_until(deadline, lambda: _add_key(connection, key), also_on=(WriteConflictError,))
    if connection.read_with_reconnect(_read_table) == rows_before:
        raise DeviceError(
            f"{connection.get_session().endpoint}: the device accepted the key, but its licence table "
            "did not change."
        )
