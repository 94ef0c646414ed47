"""Takes devices from ``proxy:previous:password`` to ``proxy:password``, and says which each one has."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from saltext_estate.core.cancellation import shielded
from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import Diagnostics, format_count
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.output.results import Report, describe_change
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

NEW_PASSWORD, OLD_PASSWORD, UNKNOWN = "proxy:password", "proxy:previous:password", "unknown"

_CHANGE = {"password": describe_change(OLD_PASSWORD, NEW_PASSWORD)}
_STOPS = (KeyboardInterrupt, SystemExit)  # salt-run turns the first into the second


@contextmanager
def _held(unit: FleetDevice) -> Iterator[Connection]:
    with unit.lock(reload=True) as connection:
        if connection.config.password is None:
            raise InputError("pillar proxy:password: need the new password.")
        connection.config = ssh.PasswordOnlyConfig.from_config(connection.config)
        yield connection


def _name(connection: Connection, endpoint: Endpoint) -> str:
    return NEW_PASSWORD if endpoint.password == connection.config.desired_endpoint.password else OLD_PASSWORD


def _log_in(connection: Connection) -> Endpoint:
    earlier = connection.memory.get("rejected")
    try:
        connection.get_session()
    except LoginRejectedError:
        if not earlier or connection.memory.get("rejected") == earlier:
            raise
        connection.clear_login_failures()  # what worked then fails now, so what failed then may work
    open_transactions.wait_for_device(connection)
    return connection.get_session().endpoint


def _prove(connection: Connection, before: Endpoint) -> str:
    """Which password a new login takes. The old one is the likelier after a failure."""
    connection.replace_session(None)
    for password in (before.password, connection.config.desired_endpoint.password):
        with suppress(EstateError):
            endpoint = Endpoint(*before.address, password)
            connection.replace_session(connection.new_session(endpoint, connection.config.timeouts.connect))
            return _name(connection, endpoint)
    return UNKNOWN


def _change(unit: FleetDevice, test: bool) -> None:
    run = Convergence(
        unit.connection, DesiredSettings(), unit.load_safety_config(), findings := Diagnostics()
    )
    run.declare_own_password()
    if findings.warnings:  # the account is not the device's to change
        raise InputError(findings.warnings[0])
    run.run(test)


@task("rotation.ask")
def check_password(unit: FleetDevice) -> dict[str, Any]:
    with _held(unit) as connection:
        has = _name(connection, _log_in(connection))
    return {"has": has, "problem": "" if has == NEW_PASSWORD else "The run was stopped."}


@task("rotation.renew")
def change_password(unit: FleetDevice, test: bool) -> dict[str, Any]:
    with _held(unit) as connection:
        before, problem = _log_in(connection), ""
        if _name(connection, before) == NEW_PASSWORD:
            return {"has": NEW_PASSWORD}
        with shielded():
            try:
                _change(unit, test)
            except EstateError as err:
                problem = str(err)
            if test:
                return {"has": OLD_PASSWORD, "problem": problem, "changes": {} if problem else _CHANGE}
            proven = not problem and (session := connection.current_session()) and session.endpoint != before
            has = NEW_PASSWORD if proven else _prove(connection, before)
            if has != OLD_PASSWORD:
                connection.clear_login_failures()
    if has == NEW_PASSWORD:
        return {"has": has, "changes": _CHANGE}
    return {"has": has, "problem": problem or "The account has the new password, but a login does not."}


def _row(reply: Reply) -> Reply:
    has, problem = reply.data.get("has", UNKNOWN), reply.error or reply.data.get("problem")
    said = "Keep both passwords: no login showed which it has." if has == UNKNOWN else f"It has {has}."
    data = {"has": has, "changes": reply.data.get("changes", {}), "comment": said}
    return Reply(data, f"{said} {problem}" if problem else "")


def rotate_passwords(fleet: Fleet, test: Any) -> Report:
    dry = validation.parse_argument("test", validation.parse_flag, test)
    fleet.require_valid_pillar()
    fleet.collect_missing_grains()
    try:
        replies = fleet.run_task(change_password, test=dry)
    except _STOPS as stop:
        if dry or isinstance(stop.__context__, _STOPS):  # the second Ctrl-C waits for nothing
            raise
        fleet.emit("stop", "Asking each device which password it has. Ctrl-C again skips that.", {})
        replies = fleet.run_task(check_password)
    rows = {device: _row(reply) for device, reply in replies.items()}
    left = sum(row.data["has"] != NEW_PASSWORD for row in rows.values())
    summary = f"{NEW_PASSWORD} works on {len(rows) - left} of {format_count(len(rows), 'device')}"
    if left:
        summary += f", so keep {OLD_PASSWORD}"
    return fleet.build_report(rows, summary, "changes" if left else "ok")
