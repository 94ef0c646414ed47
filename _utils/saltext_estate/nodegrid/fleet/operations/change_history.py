"""Logs for ``estate.history`` what the operations without waves have changed, from their reports."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from saltext_estate.core.errors import InputError
from saltext_estate.core.output import change_log
from saltext_estate.core.output.change_log import LoggedChange
from saltext_estate.core.output.results import Report
from saltext_estate.nodegrid import addresses
from saltext_estate.nodegrid.api import Nodegrid
from saltext_estate.nodegrid.console import history
from saltext_estate.nodegrid.fleet.dispatch import Fleet

# By how their names start
_READING_FUNCTIONS = ("ping", "reconnect", "get_", "check_", "show", "export_", "port", "events", "sessions")
_CALL = "call"  # the action of a function that may change anything, and does not say what


def log_changes(operation: Callable[..., Report], is_call: bool = False) -> Callable[..., Report]:
    """Return ``operation``, with its devices logged as unconfirmed until it has reported their changes."""

    def run_and_log(fleet: Fleet, *args: Any) -> Report:
        function = str(args[0]).removeprefix("nodegrid.") if is_call else ""
        if is_call and _only_reads(function, *args[1:]):
            return operation(fleet, *args)
        action = _CALL if is_call else change_log.ANY_ACTION
        announced = {
            device_id: [LoggedChange(f"{addresses.SYSTEM}:{device_id}", action)]
            for device_id in fleet.device_ids
        }
        change_log.append(change_log.UNCONFIRMED, announced)
        try:
            report = operation(fleet, *args)
        except InputError:
            change_log.append(change_log.MADE, dict.fromkeys(announced, ()))
            raise
        made = {}
        for device_id in announced:
            row = report.results.get(device_id, {})
            changes = _list_changes(device_id, row, function)
            if changes is not None:
                made[device_id] = changes
            elif device_id not in report.failed:
                made[device_id] = announced[device_id] if is_call else []
        change_log.append(change_log.MADE, made)
        return report

    return run_and_log


def _only_reads(function: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    if function in history.PARAMETERS:
        return not history.acts(function, history.name_arguments(function, args, kwargs))
    return function.startswith(_READING_FUNCTIONS)


def _list_changes(device_id: str, row: Mapping[str, Any], function: str) -> list[LoggedChange] | None:
    """Return the changes in a device's row, or None if the row does not say whether there are any."""
    returned = row.get("return")
    changes = (returned if isinstance(returned, Mapping) else row).get("changes")
    if not isinstance(changes, Mapping) or (not changes and change_log.is_lost(row.get("comment", ""))):
        return None
    if function in history.PARAMETERS:
        return history.list_changes(device_id, changes)
    unit = f"{addresses.SYSTEM}:{device_id}"
    return [
        LoggedChange(f"{unit}:{addresses.SETTING}:{key}" if key.startswith("/settings/") else unit)
        for key in changes
    ]


def describe_call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return what history keeps of a ``nodegrid.call``, and its ``test``, whether by name or by position."""
    name = str(function).removeprefix("nodegrid.")
    if name in history.PARAMETERS:
        arguments = history.name_arguments(name, args, kwargs)
        return {"function": function, "test": arguments.get("test"), **history.select_recorded(arguments)}
    test = kwargs.get("test")
    with suppress(AttributeError, TypeError):
        test = (
            inspect.signature(getattr(Nodegrid, name)).bind_partial(None, *args).arguments.get("test", test)
        )
    return {"function": function, "test": test}
