"""Tells a factory-fresh unit from one in service, at the cost of as few refused logins as can be."""

from __future__ import annotations

from contextlib import suppress

from saltext_estate.core.errors import EstateError
from saltext_estate.nodegrid.transport.connection import Connection

from .config import Endpoint
from .errors import LoginRejectedError, PasswordExpiredError, UnreachableError
from .passwords import FACTORY_PASSWORD

_FACTORY_USER = "admin"
_REFUSED = "factory"  # among the other refusals, so that it is forgiven with them


def find_fresh_endpoint(connection: Connection) -> Endpoint | None:
    """Where the unit wants its factory password changed, or ``None`` if it takes pillar's."""
    memory = connection.memory
    earlier = memory.get("rejected")
    try:
        connection.get_session()
    except (LoginRejectedError, UnreachableError, PasswordExpiredError) as err:
        silent = isinstance(err, UnreachableError) and not memory.get("rejected")
        if silent or _REFUSED in earlier or connection.config.username != _FACTORY_USER:
            raise
        try:
            if found := _knock(connection):
                return found
        except LoginRejectedError:
            try:
                if earlier:  # it may have been given pillar's password since that was refused
                    connection.clear_login_failures()
                    with suppress(LoginRejectedError, UnreachableError):
                        connection.get_session()
                        return None
            finally:
                if not connection.current_session():
                    memory.put("rejected", {**memory.get("rejected"), _REFUSED: {}})
            raise LoginRejectedError(
                f"{connection.config.desired_endpoint}: the device refused both pillar's password and the factory's. "
                "To avoid its lockout, neither is tried again until you run nodegrid.reconnect."
            ) from None
        raise
    return None


def _knock(connection: Connection) -> Endpoint | None:
    config = connection.config
    for address in dict.fromkeys(endpoint.address for endpoint in config.endpoints):
        endpoint = Endpoint(*address, FACTORY_PASSWORD)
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
