"""
Keeps an unconfirmed transaction from being read as the device's settings.

A device shows a transaction's changes until its timer rolls them back. A run that dies leaves a record on
its own host, so the next one waits before it logs in: the password or address may be about to change back.
A transaction from anywhere else is found by asking the device to open one.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from saltext_estate.core.cancellation import shielded
from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.nodegrid.errors import DeviceError, WriteConflictError
from saltext_estate.nodegrid.transport import queries
from saltext_estate.nodegrid.transport.connection import Connection
from saltext_estate.nodegrid.transport.session import Session

from .text import show_output

log = logging.getLogger(__name__)

T = TypeVar("T")

TIMER_MARGIN = 1.1  # a wait for the rollback timer is this many times as long as the timer

_MEMORY_KEY = "transaction"
_LAST_VERSION_WITHOUT_TRANSACTIONS = (5, 6, 0)
_READ_ATTEMPTS = 3


def record_start(connection: Connection) -> None:
    """Record in the device's memory file that a transaction is about to be opened."""
    connection.memory.put(_MEMORY_KEY, {"began": time.time(), "timer": connection.rollback_timeout})


def clear_record(connection: Connection) -> None:
    """Record that the transaction was confirmed, reverted or rolled back."""
    connection.memory.put(_MEMORY_KEY, {})


def wait_for_recorded(connection: Connection) -> None:
    """Wait for the rollback of a transaction that an earlier run on this host left open."""
    transaction = connection.memory.get(_MEMORY_KEY)
    if not transaction:
        return
    if transaction["began"] is None:  # it may have only just begun
        seconds = connection.rollback_timeout * TIMER_MARGIN
    else:
        timer = transaction["timer"] * TIMER_MARGIN
        # The run wrote for at most one timer, and its last write may have restarted the device's.
        seconds = min(timer, transaction["began"] + 2 * timer - time.time())
    connection.replace_session(None)
    if seconds > 0:
        log.warning(
            "%s: an earlier run left a change unconfirmed. Waiting %.0f s for the device to roll it back.",
            connection.config.desired_endpoint,
            seconds,
        )
        Deadline(seconds).sleep()
    connection.clear_login_failures()
    clear_record(connection)


def has_transactions(session: Session) -> bool:
    """Return whether the firmware has transactions. An unknown version is assumed to have them."""
    if session.has_transactions is None:
        version = show_output.parse_version(queries.read_about(session))
        is_old = version and tuple(map(int, version.split("."))) <= _LAST_VERSION_WITHOUT_TRANSACTIONS
        session.has_transactions = not is_old
        log.debug("%s: firmware %s %s transactions", session.endpoint, version, "lacks" if is_old else "has")
    return session.has_transactions


def _check_none_open(session: Session) -> None:
    """Open and revert an empty transaction. Raises ``WriteConflictError`` if another is open."""
    if not has_transactions(session):
        return
    with shielded():
        try:
            session.run("config_start")
            session.run("config_revert")
        except WriteConflictError:
            raise
        except DeviceError as error:  # no such command, no right to configure, or nothing to revert
            log_failure(error)
            if "invalid command" in error.output.lower():
                session.has_transactions = False


def wait_for_device(connection: Connection) -> bool:
    """Wait until the device has no open transaction, and return whether it had one."""
    try:
        connection.read_with_reconnect(_check_none_open)
    except WriteConflictError:
        log.info("%s: waiting for an open transaction to end", connection.config.desired_endpoint)
    else:
        return False
    seconds = connection.rollback_timeout * TIMER_MARGIN + connection.config.timeouts.conflict
    try:
        retry_until(
            Deadline(seconds),
            lambda: connection.read_with_reconnect(_check_none_open),
            also_on=(WriteConflictError,),
            longest_pause=2,
        )
    except WriteConflictError as error:
        raise EstateError(
            f"{error}\nThat transaction is still unconfirmed after {seconds:.4g} s, so the device's settings "
            "are not known. Run this again when it has been confirmed or rolled back."
        ) from error
    if len(connection.config.endpoints) > 1:  # a rollback may have brought the previous login back
        connection.replace_session(None)
        connection.clear_login_failures()
    return True


def read_confirmed(connection: Connection, read: Callable[[Session], T]) -> T:
    """Return the result of a call of ``read`` that had no transaction open before or after it."""
    endpoint = connection.config.desired_endpoint
    wait_for_device(connection)
    for _ in range(_READ_ATTEMPTS):
        result = connection.read_with_reconnect(read)
        if not wait_for_device(connection):
            return result
        log.debug("%s: discarding a read that may show another writer's transaction", endpoint)
    raise EstateError(
        f"{endpoint}: another writer opened a transaction during each of {_READ_ATTEMPTS} "
        "reads, so the device's settings are not known. Run this again when it has finished."
    )
