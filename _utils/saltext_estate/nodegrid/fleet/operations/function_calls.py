"""``nodegrid.call``: run an execution function on devices that have no proxy minion."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import salt.loader
from salt.exceptions import CommandExecutionError

from saltext_estate.core.config.diagnostics import did_you_mean
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.output.results import Report
from saltext_estate.core.plan import context
from saltext_estate.core.plan.result import TYPED_KEY, Result
from saltext_estate.nodegrid import script
from saltext_estate.nodegrid.fleet.dispatch import Fleet
from saltext_estate.nodegrid.fleet.tasks import FleetDevice, task
from saltext_estate.nodegrid.settings.text import syntax

# Like the vendor's functions, these log the reason and return False. A fleet run must name such a device.
_FALSE_MEANS_FAILURE = ("ping", "ping_icmp", "check_version")
# These apply pillar, which may depend on grains.
_NEED_GRAINS = ("configure", "set_licenses", "set_settings", "set_firmware")
_READ_FUNCTIONS = (
    *_FALSE_MEANS_FAILURE,
    *("get_system_about", "show", "get_settings", "export_settings", "ports", "events", "sessions"),
)

_functions: dict[str, Callable[..., Any]] = {}
_load_lock = threading.Lock()


def _load_function(opts: Mapping[str, Any], name: str) -> Callable[..., Any]:
    """Return the function that a proxy would run, without Salt's wrapper, which is not thread-safe."""
    with _load_lock:
        if not _functions:
            wrapped_functions = salt.loader.raw_mod(dict(opts), "nodegrid", None)
            _functions.update(
                {
                    full_name.partition(".")[2]: inspect.unwrap(function)
                    for full_name, function in wrapped_functions.items()
                }
            )
    if not _functions:
        raise EstateError("The nodegrid execution module did not load. Run saltutil.sync_all.")
    if name not in _functions:
        raise InputError(f"There is no function nodegrid.{name}.{did_you_mean(name, _functions)}")
    return _functions[name]


def _is_read(arguments: Mapping[str, Any]) -> bool:
    """Return whether the arguments of ``call_on_device`` are those of a call that changes nothing."""
    if arguments.get("name") != "cli":
        return arguments.get("name") in _READ_FUNCTIONS
    text = arguments["args"][0] if arguments.get("args") else arguments.get("kwargs", {}).get("command")
    return isinstance(text, str) and script.only_reads(syntax.split_lines(text))


@task("calls.run", read_only=_is_read)
def call_on_device(
    device: FleetDevice, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """Call ``nodegrid.<name>``, which finds the device through the current thread."""
    try:
        with context.activate(context.PlanContext()):  # so that an error has its changes typed
            value = _load_function(device.opts, name)(*args, **kwargs)
    except CommandExecutionError as error:
        failure = Result.from_wire((error.info or {}).get(TYPED_KEY, {}))
        raise EstateError(error.error, changes=failure.changes) from error
    if isinstance(value, dict):
        value.pop(TYPED_KEY, None)
    if value is False and name in _FALSE_MEANS_FAILURE:
        raise EstateError(device.last_failure or f"nodegrid.{name} returned False.")
    return {"return": list(value) if isinstance(value, tuple) else value}


def call_function(fleet: Fleet, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Report:
    """Check the function's name and arguments, and then call it on every targeted device."""
    name = str(function).removeprefix("nodegrid.")
    try:
        inspect.signature(_load_function(fleet.opts, name)).bind(*args, **kwargs)
    except TypeError as error:
        raise InputError(f"nodegrid.{name}: {error}. Nothing was sent.") from error
    if name in _NEED_GRAINS:
        fleet.collect_missing_grains()
    with fleet.sharing_records(dry_run=False) if name == "configure" else nullcontext():
        replies = fleet.run_task(call_on_device, name=name, args=list(args), kwargs=dict(kwargs))
    return fleet.build_report(replies)
