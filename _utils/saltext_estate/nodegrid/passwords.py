"""Takes a unit from its factory password to the one in pillar."""

from __future__ import annotations

from contextlib import suppress

from ..core.errors import EstateError, InputError
from ..core.findings import Findings
from . import unconfirmed
from .config import Endpoint, Safety
from .connection import Connection
from .converge import Convergence
from .desired import Desired
from .errors import PasswordExpired, Rejected, Unreachable
from .login import PasswordChanged

FACTORY_PASSWORD = "admin"

# The vendor's words, spelling included, because scripts look for them.
CHANGED = "The password has been changed succesfully"
ALREADY_CHANGED = "The password was already changed"


def replacement(connection: Connection) -> str:
    new = connection.config.desired.password
    if new is None or new == FACTORY_PASSWORD:
        raise InputError("pillar proxy:password: need the password that is to replace the factory's.")
    return new


def replace_factory(connection: Connection, old: Endpoint, safety: Safety) -> None:
    """For a unit that is known to take the factory password at ``old``."""
    connection.forgive()  # first, or a kill would leave the right password on record as refused
    _replace(connection, old, safety)
    _log_in(connection, "Could not login after password change", forgive=True)


def change_default(connection: Connection, safety: Safety) -> str:
    config, new = connection.config, replacement(connection)
    refused_just_now = not connection.memory.get("rejected")
    with suppress(Rejected, PasswordExpired):
        unconfirmed.wait_for_device(connection)
        if connection.session().endpoint.password == new:
            return ALREADY_CHANGED
    previous = config.previous and config.previous.password
    for password in dict.fromkeys(
        [previous.get_secret_value() if previous else FACTORY_PASSWORD, FACTORY_PASSWORD]
    ):
        try:
            _replace(connection, Endpoint(*config.desired.address, password), safety)
        except Rejected:
            continue
        _log_in(connection, "Could not login after password change", forgive=True)
        return CHANGED
    _log_in(connection, "Neither proxy:password nor the factory password works", forgive=not refused_just_now)
    return ALREADY_CHANGED


def _replace(connection: Connection, old: Endpoint, safety: Safety) -> None:
    config = connection.config
    try:
        connection.adopt(connection.fresh(old, config.timeouts.connect, config.desired.password))
    except PasswordChanged:
        return
    # The device forced no change, so the password is a setting like any other.
    run = Convergence(connection, Desired(), safety, Findings())
    run.declare_own_password()
    run.run(test=False)


def _log_in(connection: Connection, failure: str, *, forgive: bool) -> None:
    connection.adopt(None)
    if forgive:
        connection.forgive()
    try:
        connection.session()
    except (Rejected, Unreachable, PasswordExpired) as err:
        raise EstateError(f"{failure}: {err}") from None
