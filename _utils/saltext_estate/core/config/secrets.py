"""Reads secrets from pillar and ``sdb://``, with errors that never show the value."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # errors.py needs this module, also on a host without pydantic
    from pydantic import SecretStr

MASK = "********"
SDB_PREFIX = "sdb://"
QUOTING_ADVICE = "Quote it. On a command line, quote it twice: NAME='\"VALUE\"'."

# Looks up an sdb:// address. With None, as on the master, addresses stay as they are.
Resolver = Callable[[str], Any] | None


def is_sdb_address(value: object) -> bool:
    """Return whether a value is text that starts with ``sdb://``."""
    return isinstance(value, str) and value.startswith(SDB_PREFIX)


def read_secret(value: object, resolve: Resolver) -> str:
    """Return a secret as text, looking it up if it is an address. Raises ValueError if it is unusable."""
    if isinstance(value, str) and is_sdb_address(value):
        address = value
        value = _look_up(address, resolve)
        if not isinstance(value, str):
            raise ValueError(
                f"{address} holds {_describe_type(value)}, not text. Store it as text, in quotes."
            )
    if value is None:
        raise ValueError("the key is empty. Give it a value or an sdb:// address, or remove it.")
    if not isinstance(value, str):
        raise ValueError(f"YAML read this secret as {_describe_type(value)}, not as text. {QUOTING_ADVICE}")
    return value


def _describe_type(value: object) -> str:
    if isinstance(value, bool):
        return "a boolean"
    if isinstance(value, int | float):
        return "a number"
    return "a list" if isinstance(value, list) else "a mapping"


def is_token(text: str) -> bool:
    """Return whether text is one word of printable ASCII, as a token in an HTTP header must be."""
    return re.fullmatch(r"[!-~]+", text) is not None


def read_token(secret: SecretStr | None, resolve: Resolver) -> str:
    """Return a secret that must be one word, without the white space that pasting adds around it."""
    token = read_secret(secret.get_secret_value(), resolve).strip() if secret else ""
    if token and not is_sdb_address(token) and not is_token(token):
        raise ValueError("this holds a space, a line break or a character outside ASCII. Paste it again.")
    return token


def _look_up(address: str, resolve: Resolver) -> object:
    profile, _, key = address.removeprefix(SDB_PREFIX).partition("/")
    if not profile or not key:
        raise ValueError(f"{address} is incomplete. Write sdb://PROFILE/KEY.")
    if resolve is None:
        return address
    try:
        value = resolve(address)
    except Exception as error:  # noqa: BLE001 - drivers raise anything, and their text may hold a secret
        raise ValueError(f"{address} could not be read: its driver raised {type(error).__name__}.") from None
    if value == address:
        raise ValueError(f"{address} names the sdb profile {profile}, which this minion does not have.")
    if value in (None, ""):
        raise ValueError(f"{address} resolves to nothing. Check the key in that store.")
    # Stores that are filled from a file or a pipe tend to keep its last line end.
    return value.removesuffix("\n") if isinstance(value, str) else value


def resolve_nested(value: Any, resolve: Resolver) -> Any:
    """Return a copy of nested data in which each ``sdb://`` address is replaced by its value."""
    if isinstance(value, dict):
        return {key: resolve_nested(item, resolve) for key, item in value.items()}
    if isinstance(value, list):
        return [resolve_nested(item, resolve) for item in value]
    return _look_up(value, resolve) if is_sdb_address(value) else value
