"""Takes devices from ``proxy:previous:password`` to ``proxy:password``, and says which each one has."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ...core import config
from ...core.errors import EstateError, InputError
from ...core.findings import Findings, count
from ...core.jobs import Reply
from ...core.results import Report, change
from ...core.stopping import uninterrupted
from .. import ssh, unconfirmed
from ..config import Endpoint
from ..connection import Connection
from ..converge import Convergence
from ..desired import Desired
from ..errors import Rejected
from .fleet import Fleet
from .unit import Unit, task

NEW, OLD, UNKNOWN = "proxy:password", "proxy:previous:password", "unknown"

_CHANGE = {"password": change(OLD, NEW)}
_STOPS = (KeyboardInterrupt, SystemExit)  # salt-run turns the first into the second


@contextmanager
def _held(unit: Unit) -> Iterator[Connection]:
    with unit.hold(reload=True) as connection:
        if connection.config.password is None:
            raise InputError("pillar proxy:password: need the new password.")
        connection.config = ssh.PasswordOnly.of(connection.config)
        yield connection


def _name(connection: Connection, endpoint: Endpoint) -> str:
    return NEW if endpoint.password == connection.config.desired.password else OLD


def _log_in(connection: Connection) -> Endpoint:
    earlier = connection.memory.get("rejected")
    try:
        connection.session()
    except Rejected:
        if not earlier or connection.memory.get("rejected") == earlier:
            raise
        connection.forgive()  # what worked then fails now, so what failed then may work
    unconfirmed.wait_for_device(connection)
    return connection.session().endpoint


def _prove(connection: Connection, before: Endpoint) -> str:
    """Which password a new login takes. The old one is the likelier after a failure."""
    connection.adopt(None)
    for password in (before.password, connection.config.desired.password):
        with suppress(EstateError):
            endpoint = Endpoint(*before.address, password)
            connection.adopt(connection.fresh(endpoint, connection.config.timeouts.connect))
            return _name(connection, endpoint)
    return UNKNOWN


def _change(unit: Unit, test: bool) -> None:
    run = Convergence(unit.connection, Desired(), unit.safety(), findings := Findings())
    run.declare_own_password()
    if findings.warnings:  # the account is not the device's to change
        raise InputError(findings.warnings[0])
    run.run(test)


@task("rotation.ask")
def ask(unit: Unit) -> dict[str, Any]:
    with _held(unit) as connection:
        has = _name(connection, _log_in(connection))
    return {"has": has, "problem": "" if has == NEW else "The run was stopped."}


@task("rotation.renew")
def renew(unit: Unit, test: bool) -> dict[str, Any]:
    with _held(unit) as connection:
        before, problem = _log_in(connection), ""
        if _name(connection, before) == NEW:
            return {"has": NEW}
        with uninterrupted():
            try:
                _change(unit, test)
            except EstateError as err:
                problem = str(err)
            if test:
                return {"has": OLD, "problem": problem, "changes": {} if problem else _CHANGE}
            proven = not problem and (session := connection.current()) and session.endpoint != before
            has = NEW if proven else _prove(connection, before)
            if has != OLD:
                connection.forgive()
    if has == NEW:
        return {"has": has, "changes": _CHANGE}
    return {"has": has, "problem": problem or "The account has the new password, but a login does not."}


def _row(reply: Reply) -> Reply:
    has, problem = reply.data.get("has", UNKNOWN), reply.error or reply.data.get("problem")
    said = "Keep both passwords: no login showed which it has." if has == UNKNOWN else f"It has {has}."
    data = {"has": has, "changes": reply.data.get("changes", {}), "comment": said}
    return Reply(data, f"{said} {problem}" if problem else "")


def rotate(fleet: Fleet, test: Any) -> Report:
    dry = config.argument("test", config.flag, test)
    fleet.check()
    fleet.learn_grains()
    try:
        replies = fleet.run(renew, test=dry)
    except _STOPS as stop:
        if dry or isinstance(stop.__context__, _STOPS):  # the second Ctrl-C waits for nothing
            raise
        fleet.tell("stop", "Asking each device which password it has. Ctrl-C again skips that.", {})
        replies = fleet.run(ask)
    rows = {device: _row(reply) for device, reply in replies.items()}
    left = sum(row.data["has"] != NEW for row in rows.values())
    summary = f"{NEW} works on {len(rows) - left} of {count(len(rows), 'device')}"
    if left:
        summary += f", so keep {OLD}"
    return fleet.report(rows, summary, "changes" if left else "ok")
