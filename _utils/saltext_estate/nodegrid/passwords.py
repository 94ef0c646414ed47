"""Takes a unit from its factory password to the one in pillar."""

from __future__ import annotations

from contextlib import suppress

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.nodegrid.settings.converge import Convergence
from saltext_estate.nodegrid.settings.desired import DesiredSettings
from saltext_estate.nodegrid.transport.connection import Connection
from saltext_estate.nodegrid.transport.login import PasswordChanged

from .config import Endpoint, SafetyConfig
from .errors import LoginRejectedError, PasswordExpiredError, UnreachableError
from .settings import open_transactions

FACTORY_PASSWORD = "admin"

# The vendor's words, spelling included, because scripts look for them.
CHANGED = "The password has been changed succesfully"
ALREADY_CHANGED = "The password was already changed"


def require_new_password(connection: Connection) -> str:
    new = connection.config.desired_endpoint.password
    if new is None or new == FACTORY_PASSWORD:
        raise InputError("pillar proxy:password: need the password that is to replace the factory's.")
    return new


def replace_factory_password(connection: Connection, old: Endpoint, safety: SafetyConfig) -> None:
    """For a unit that is known to take the factory password at ``old``."""
    connection.clear_login_failures()  # first, or a kill would leave the right password on record as refused
    _replace(connection, old, safety)
    _log_in(connection, "Could not login after password change", forgive=True)


def change_default_password(connection: Connection, safety: SafetyConfig) -> str:
    config, new = connection.config, require_new_password(connection)
    refused_just_now = not connection.memory.get("rejected")
    with suppress(LoginRejectedError, PasswordExpiredError):
        open_transactions.wait_for_device(connection)
        if connection.get_session().endpoint.password == new:
            return ALREADY_CHANGED
    previous = config.previous and config.previous.password
    for password in dict.fromkeys(
        [previous.get_secret_value() if previous else FACTORY_PASSWORD, FACTORY_PASSWORD]
    ):
        try:
            _replace(connection, Endpoint(*config.desired_endpoint.address, password), safety)
        except LoginRejectedError:
            continue
        _log_in(connection, "Could not login after password change", forgive=True)
        return CHANGED
    _log_in(connection, "Neither proxy:password nor the factory password works", forgive=not refused_just_now)
    return ALREADY_CHANGED


def _replace(connection: Connection, old: Endpoint, safety: SafetyConfig) -> None:
    config = connection.config
    try:
        connection.replace_session(
            connection.new_session(old, config.timeouts.connect, config.desired_endpoint.password)
        )
    except PasswordChanged:
        return
    # The device forced no change, so the password is a setting like any other.
    run = Convergence(connection, DesiredSettings(), safety, Diagnostics())
    run.declare_own_password()
    run.run(test=False)


def _log_in(connection: Connection, failure: str, *, forgive: bool) -> None:
    connection.replace_session(None)
    if forgive:
        connection.clear_login_failures()
    try:
        connection.get_session()
    except (LoginRejectedError, UnreachableError, PasswordExpiredError) as err:
        raise EstateError(f"{failure}: {err}") from None
