"""Lists the sessions that are open on a unit, and ends them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from saltext_estate.core.config.validation import parse_argument, parse_text
from saltext_estate.core.errors import InputError, TransientError
from saltext_estate.core.plan.changes import Action, Address, Change, describe_change
from saltext_estate.core.plan.result import Result
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.nodegrid import addresses
from saltext_estate.nodegrid.api import Nodegrid
from saltext_estate.nodegrid.errors import DeviceError
from saltext_estate.nodegrid.transport import commands, queries
from saltext_estate.nodegrid.transport.connection import Connection
from saltext_estate.nodegrid.transport.session import Session

from . import ports

OPEN_SESSIONS = "/system/open_sessions"
TERMINATE = "terminate"

_NOT_LISTED = "This firmware does not list its commands, so it may turn out to have no terminate."


class UserSession(NamedTuple):
    """A row of the table of open sessions, in the order of its columns. Their headers are unknown."""

    user: str
    mode: str
    source: str
    type: str
    port: str  # the name of the device whose console it is, or "" for a login to the unit
    id: str
    started: str

    def __str__(self) -> str:
        return f"{self.user} from {self.source}" + (f" on {self.port}" if self.port else "")


def read_sessions(session: Session) -> list[UserSession]:
    """Return the open sessions, among them this one."""
    rows = [list(row.values()) for row in queries.read_table(session, OPEN_SESSIONS)]
    for cells in rows:
        if len(cells) != len(UserSession._fields) or not UserSession(*cells).id.isdigit():
            raise DeviceError(
                f"{session.endpoint}: this firmware's table of sessions has other columns than expected. "
                f"Read it with nodegrid.show {OPEN_SESSIONS}."
            )
    return [UserSession(*cells) for cells in rows]


def list_sessions(device: Nodegrid) -> list[dict[str, str]]:
    """Return a row for each open session."""
    with device.lock() as connection:
        return [row._asdict() for row in connection.read_with_reconnect(read_sessions)]


def terminate(device: Nodegrid, target: Any, test: bool) -> Result:
    """End the session whose id is ``target`` or, if that names a port, every console on that port."""
    name = parse_argument("session", parse_text, target).strip()
    with device.lock() as connection:
        if name.isdigit():
            return _end_by_id(connection, name, test)
        return _end_on_port(connection, name, test)


def _end_by_id(connection: Connection, session_id: str, test: bool) -> Result:
    rows = connection.read_with_reconnect(read_sessions)
    endpoint = connection.get_session().endpoint
    target = next((row for row in rows if row.id == session_id), None)
    if target is None:
        raise InputError(f"{endpoint}: there is no session {session_id}. nodegrid.sessions lists them.")
    if _may_be_own(connection, target, rows):
        raise InputError(f"{endpoint}: session {session_id} is the pack's own login, or has just ended.")
    address = Address(addresses.SYSTEM, connection.device_id, "session", session_id)
    attributes = {"": describe_change(str(target), None)}
    change = Change(address, Action.DELETE, attributes, path=("sessions", session_id), disruptive=True)
    return _terminate_row(
        connection,
        (OPEN_SESSIONS, session_id),
        change,
        f"session {session_id} of {target}",
        None if test else lambda session: target in read_sessions(session),
    )


def _may_be_own(connection: Connection, target: UserSession, rows: list[UserSession]) -> bool:
    """Return whether ``target`` is this login. No table says, so in doubt log in anew and see if it goes."""
    own_logins = [row for row in rows if row.user == connection.config.username and not row.port]
    if target not in own_logins:
        return False
    if len(own_logins) == 1:
        return True
    connection.replace_session(None)
    return target not in connection.read_with_reconnect(read_sessions)


def _end_on_port(connection: Connection, name: str, test: bool) -> Result:
    port = connection.read_with_reconnect(lambda session: ports.read_port(session, name))
    users = connection.read_with_reconnect(ports.read_users).get(port.name)
    if not users:
        return Result(f"Nobody has the console of {port} open")
    return _terminate_row(
        connection,
        (ports.DEVICE_SESSIONS, port.name),
        port.describe_change(connection.device_id, "users", users, []),
        f"the sessions of {', '.join(users)} on {port}",
        None
        if test
        else lambda session: bool(set(users) & set(ports.read_users(session).get(port.name, ()))),
    )


def _terminate_row(
    connection: Connection,
    row: tuple[str, str],
    change: Change,
    description: str,
    is_still_open: Callable[[Session], bool] | None,
) -> Result:
    """Terminate a row, given as its table and key, and read until it is gone. No check means a dry run."""
    table, key = row
    session = connection.get_write_session()
    is_listed = commands.require_command(session, table, TERMINATE)
    if is_still_open is None:
        return Result(f"Would end {description}", [change], [] if is_listed else [_NOT_LISTED])
    commands.run_confirmed(session, table, f"{TERMINATE} {key}")

    def check_ended() -> None:
        if connection.read_with_reconnect(is_still_open):
            raise TransientError(
                f"{session.endpoint}: the unit took terminate, but still lists {description}."
            )

    retry_until(Deadline(connection.config.timeouts.command), check_ended, longest_pause=1)
    return Result(f"Ended {description}", [change])
