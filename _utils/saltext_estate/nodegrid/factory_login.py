"""Tells a factory-fresh unit from one in service, with as few refused logins as possible."""

from __future__ import annotations

import logging
from contextlib import suppress

from saltext_estate.core.errors import EstateError
from saltext_estate.nodegrid.transport.connection import Connection

from .config import Endpoint
from .errors import LoginRejectedError, PasswordExpiredError, UnreachableError
from .passwords import FACTORY_PASSWORD

log = logging.getLogger(__name__)

_FACTORY_USER = "admin"
_FACTORY_REJECTED = "factory"  # stored among the other refused logins, so that it is cleared with them


def find_fresh_endpoint(connection: Connection) -> Endpoint | None:
    """Return where the unit wants its factory password changed, or None if it takes pillar's login."""
    memory = connection.memory
    earlier_rejections = memory.get("rejected")
    try:
        connection.get_session()
    except (LoginRejectedError, UnreachableError, PasswordExpiredError) as login_error:
        is_offline = isinstance(login_error, UnreachableError) and not memory.get("rejected")
        if (
            is_offline
            or _FACTORY_REJECTED in earlier_rejections
            or connection.config.username != _FACTORY_USER
        ):
            raise
        try:
            endpoint = _try_factory_password(connection)
        except LoginRejectedError as error:
            try:
                if earlier_rejections:  # it may have been given pillar's password since that was refused
                    connection.clear_login_failures()
                    with suppress(LoginRejectedError, UnreachableError):
                        connection.get_session()
                        return None
            finally:
                if not connection.current_session():
                    memory.put("rejected", {**memory.get("rejected"), _FACTORY_REJECTED: {}})
            raise LoginRejectedError(
                f"{connection.config.desired_endpoint}: the device refused both pillar's password and the "
                "factory's. To avoid locking the account, neither is tried again until you run "
                "nodegrid.reconnect."
            ) from error
        if endpoint:
            return endpoint
        raise
    return None


def _try_factory_password(connection: Connection) -> Endpoint | None:
    """Return the address at which the factory password must be changed, or None if none answers."""
    config = connection.config
    for address in dict.fromkeys(endpoint.address for endpoint in config.endpoints):
        endpoint = Endpoint(*address, FACTORY_PASSWORD)
        log.debug("%s: pillar's login failed, so trying the factory's", endpoint)
        try:
            connection.new_session(endpoint, config.timeouts.connect).log_out()
        except UnreachableError:
            continue
        except PasswordExpiredError:
            return endpoint
        raise EstateError(
            f"{endpoint}: it takes the factory password without forcing a change, so it may be in service. "
            "Nothing was changed. Use nodegrid.change_default_password, upgrade and apply."
        )
    return None
