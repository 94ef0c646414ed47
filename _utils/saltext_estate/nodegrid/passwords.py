"""Changes a unit's factory password to the one in pillar."""

from __future__ import annotations

import logging
from contextlib import suppress

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.nodegrid.settings import open_transactions
from saltext_estate.nodegrid.settings.converge import Convergence
from saltext_estate.nodegrid.settings.desired import DesiredSettings
from saltext_estate.nodegrid.transport.connection import Connection
from saltext_estate.nodegrid.transport.login import PasswordChanged

from .config import Endpoint, SafetyConfig
from .errors import LoginRejectedError, PasswordExpiredError, UnreachableError

log = logging.getLogger(__name__)

FACTORY_PASSWORD = "admin"

# The vendor's words, spelling included, because scripts look for them.
CHANGED = "The password has been changed succesfully"
ALREADY_CHANGED = "The password was already changed"


def require_new_password(connection: Connection) -> str:
    """Return ``proxy:password``. Raises ``InputError`` if it is missing, or is the factory password."""
    new_password = connection.config.desired_endpoint.password
    if new_password is None or new_password == FACTORY_PASSWORD:
        raise InputError("pillar proxy:password: need the password that is to replace the factory's.")
    return new_password


def replace_factory_password(connection: Connection, old_login: Endpoint, safety: SafetyConfig) -> None:
    """Set ``proxy:password`` on a unit that is known to take the factory password at ``old_login``."""
    connection.clear_login_failures()  # first, or a kill would leave the right password on record as refused
    _change_password(connection, old_login, safety)
    _check_login(connection, "Could not login after password change", clear_failures=True)


def change_default_password(connection: Connection, safety: SafetyConfig) -> str:
    """Replace the factory or previous password, unless that is done, and return the vendor's message."""
    config = connection.config
    new_password = require_new_password(connection)
    # A refusal that was stored earlier may be out of date. One from this very call is not.
    had_rejections = bool(connection.memory.get("rejected"))
    with suppress(LoginRejectedError, PasswordExpiredError):
        open_transactions.wait_for_device(connection)
        if connection.get_session().endpoint.password == new_password:
            return ALREADY_CHANGED
    previous = config.previous and config.previous.password
    old_passwords = [previous.get_secret_value()] if previous else []
    for old_password in dict.fromkeys([*old_passwords, FACTORY_PASSWORD]):
        try:
            _change_password(connection, Endpoint(*config.desired_endpoint.address, old_password), safety)
        except LoginRejectedError as error:
            log_failure(error)
            continue
        _check_login(connection, "Could not login after password change", clear_failures=True)
        return CHANGED
    _check_login(
        connection, "Neither proxy:password nor the factory password works", clear_failures=had_rejections
    )
    return ALREADY_CHANGED


def _change_password(connection: Connection, old_login: Endpoint, safety: SafetyConfig) -> None:
    config = connection.config
    try:
        session = connection.new_session(old_login, config.timeouts.connect, config.desired_endpoint.password)
    except PasswordChanged:
        log.debug("%s: changed the password in the login dialogue", old_login)
        return
    log.debug("%s: the device forced no change, so the password is written as a setting", old_login)
    connection.replace_session(session)
    convergence = Convergence(connection, DesiredSettings(), safety, Diagnostics())
    convergence.declare_own_password()
    convergence.run(test=False)


def _check_login(connection: Connection, error_prefix: str, *, clear_failures: bool) -> None:
    """Log out, and log in again with pillar's credentials."""
    connection.replace_session(None)
    if clear_failures:
        connection.clear_login_failures()
    try:
        connection.get_session()
    except (LoginRejectedError, UnreachableError, PasswordExpiredError) as error:
        raise EstateError(f"{error_prefix}: {error}") from error
