"""Says which calls of the console functions act, and what they changed, for ``estate.history``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.output.change_log import LoggedChange
from saltext_estate.core.plan.changes import Action, Address
from saltext_estate.nodegrid import addresses

# The functions that can act, with their parameters in order.
PARAMETERS = {
    "console": (
        "port", "commands", "steps", "prompt", "timeout", "open_login", "ignore_errors", "retry_login",
        "test",
    ),
    "end_session": ("session", "test"),
    "outlet": ("port", "action", "test"),
}  # fmt: skip


def name_arguments(function: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of a call of one of those functions by their names."""
    return dict(zip(PARAMETERS[function], args, strict=False)) | dict(kwargs)


def select_recorded(arguments: Mapping[str, Any]) -> dict[str, str]:
    """Return the arguments that history keeps. Commands are left out, since they may hold secrets."""
    recorded = {name: arguments[name] for name in ("port", "session", "action") if name in arguments}
    if isinstance(recorded.get("action"), bool):  # as Salt reads on and off
        recorded["action"] = "on" if recorded["action"] else "off"
    return {name: str(value) for name, value in recorded.items()}


def acts(function: str, arguments: Mapping[str, Any]) -> bool:
    """Return False for a dry run, and for a look at an outlet."""
    with suppress(ValueError):  # the function itself refuses a wrong value
        if validation.parse_flag(arguments.get("test", False)):
            return False
    return function != "outlet" or str(arguments.get("action", "status")).lower() != "status"


def list_changes(device_id: str, changes: Mapping[str, Any]) -> list[LoggedChange]:
    """Return the addresses in what one of those functions returns as ``changes``, without any command."""
    return [
        LoggedChange(str(Address(addresses.SYSTEM, device_id, str(kind), str(name))), Action.UPDATE.value)
        for name, attributes in changes.items()
        for kind in (attributes if isinstance(attributes, Mapping) else ())
    ]
