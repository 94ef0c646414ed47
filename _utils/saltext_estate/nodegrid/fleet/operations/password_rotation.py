"""``nodegrid.rotate_password``: change the login password, and report which password each device has."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from saltext_estate.core.cancellation import shielded
from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import Diagnostics, format_count
from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.output.results import Report
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.nodegrid.config import Endpoint
from saltext_estate.nodegrid.errors import LoginRejectedError
from saltext_estate.nodegrid.fleet.dispatch import Fleet
from saltext_estate.nodegrid.fleet.tasks import FleetDevice, task
from saltext_estate.nodegrid.settings import open_transactions
from saltext_estate.nodegrid.settings.converge import Convergence
from saltext_estate.nodegrid.settings.desired import DesiredSettings
from saltext_estate.nodegrid.transport import ssh
from saltext_estate.nodegrid.transport.connection import Connection

log = logging.getLogger(__name__)

# The values of "has" in a device's row. A password is named by its pillar key.
NEW_PASSWORD = "proxy:password"
OLD_PASSWORD = "proxy:previous:password"
UNKNOWN = "unknown"

_PASSWORD_CHANGE = {"password": describe_change(OLD_PASSWORD, NEW_PASSWORD)}
_INTERRUPTS = (KeyboardInterrupt, SystemExit)  # salt-run turns the first into the second


@contextmanager
def _lock_with_password_login(device: FleetDevice) -> Iterator[Connection]:
    """Lock the device's connection and turn off key logins, which would prove nothing about the password."""
    with device.lock(reload=True) as connection:
        if connection.config.password is None:
            raise InputError("pillar proxy:password: need the new password.")
        connection.config = ssh.PasswordOnlyConfig.from_config(connection.config)
        yield connection


def _password_key(connection: Connection, endpoint: Endpoint) -> str:
    """Return the pillar key of the endpoint's password."""
    return NEW_PASSWORD if endpoint.password == connection.config.desired_endpoint.password else OLD_PASSWORD


def _log_in(connection: Connection) -> Endpoint:
    """Log in, wait for any unconfirmed transaction to end, and return the endpoint that works."""
    earlier_rejections = connection.memory.get("rejected")
    try:
        connection.get_session()
    except LoginRejectedError:
        if not earlier_rejections or connection.memory.get("rejected") == earlier_rejections:
            raise
        # The password that used to work is now rejected, so the one that was rejected before may work.
        log.debug("Trying the previously rejected password again, since the other is now rejected")
        connection.clear_login_failures()
    open_transactions.wait_for_device(connection)
    return connection.get_session().endpoint


def _probe_password(connection: Connection, old_endpoint: Endpoint) -> str:
    """Return which password a new login accepts. After a failed change, the old one is likelier."""
    connection.replace_session(None)
    for password in (old_endpoint.password, connection.config.desired_endpoint.password):
        try:
            endpoint = Endpoint(*old_endpoint.address, password)
            connection.replace_session(connection.new_session(endpoint, connection.config.timeouts.connect))
            return _password_key(connection, endpoint)
        except EstateError as error:
            log_failure(error)
    return UNKNOWN


def _set_password(device: FleetDevice, test: bool) -> None:
    """Set the login account's password, and change no other setting."""
    diagnostics = Diagnostics()
    convergence = Convergence(device.connection, DesiredSettings(), device.load_safety_config(), diagnostics)
    convergence.declare_own_password()
    if diagnostics.warnings:  # the account is not a local one, so the device cannot change its password
        raise InputError(diagnostics.warnings[0])
    convergence.run(test)


@task("rotation.ask")
def check_password(device: FleetDevice) -> dict[str, Any]:
    """Return which password the device has. This runs after a rotation was interrupted."""
    with _lock_with_password_login(device) as connection:
        password_key = _password_key(connection, _log_in(connection))
    return {"has": password_key, "problem": "" if password_key == NEW_PASSWORD else "The run was stopped."}


@task("rotation.renew")
def change_password(device: FleetDevice, test: bool) -> dict[str, Any]:
    """Change the password unless the device has the new one, and return which one a login then accepts."""
    with _lock_with_password_login(device) as connection:
        old_endpoint = _log_in(connection)
        if _password_key(connection, old_endpoint) == NEW_PASSWORD:
            log.debug("%s: already has the new password", device.id)
            return {"has": NEW_PASSWORD}
        problem = ""
        with shielded():
            try:
                _set_password(device, test)
            except EstateError as error:
                log_failure(error)
                problem = str(error)
            if test:
                return {
                    "has": OLD_PASSWORD,
                    "problem": problem,
                    "changes": {} if problem else _PASSWORD_CHANGE,
                }
            # A protected change ends with a new login, which is proof enough.
            session = None if problem else connection.current_session()
            if session and session.endpoint != old_endpoint:
                password_key = NEW_PASSWORD
            else:
                password_key = _probe_password(connection, old_endpoint)
            log.debug("%s: after the change, the login that works is: %s", device.id, password_key)
            if password_key != OLD_PASSWORD:
                connection.clear_login_failures()
    if password_key == NEW_PASSWORD:
        return {"has": password_key, "changes": _PASSWORD_CHANGE}
    return {"has": password_key, "problem": problem or "The new password was set, but a login with it fails."}


def _build_row(reply: Reply) -> Reply:
    """Turn a task's reply into the device's row, which always says which password the device has."""
    password_key = reply.data.get("has", UNKNOWN)
    problem = reply.error or reply.data.get("problem")
    if password_key == UNKNOWN:
        comment = "Keep both passwords: no login showed which it has."
    else:
        comment = f"It has {password_key}."
    data = {"has": password_key, "changes": reply.data.get("changes", {}), "comment": comment}
    return Reply(data, f"{comment} {problem}" if problem else "")


def rotate_passwords(fleet: Fleet, test: Any) -> Report:
    """Change the password on every targeted device. After Ctrl-C, still report which one each has."""
    dry_run = validation.parse_argument("test", validation.parse_flag, test)
    fleet.require_valid_pillar()
    fleet.collect_missing_grains()
    try:
        replies = fleet.run_task(change_password, test=dry_run)
    except _INTERRUPTS as interrupt:
        is_second_interrupt = isinstance(interrupt.__context__, _INTERRUPTS)
        if dry_run or is_second_interrupt:
            raise
        fleet.emit("stop", "Asking each device which password it has. Ctrl-C again skips that.", {})
        replies = fleet.run_task(check_password)
    rows = {device_id: _build_row(reply) for device_id, reply in replies.items()}
    unrotated_count = sum(row.data["has"] != NEW_PASSWORD for row in rows.values())
    summary = f"{NEW_PASSWORD} works on {len(rows) - unrotated_count} of {format_count(len(rows), 'device')}"
    if unrotated_count:
        summary += f", so keep {OLD_PASSWORD}"
    return fleet.build_report(rows, summary, "changes" if unrotated_count else "ok")
