"""Runs an execution function on devices that have no proxy."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import salt.loader
from salt.exceptions import CommandExecutionError

from saltext_estate.core.config.diagnostics import did_you_mean
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.nodegrid.fleet.dispatch import Fleet
from saltext_estate.nodegrid.fleet.tasks import FleetDevice, task

# These log the reason and return False, as the vendor's do. A sweep has to name the device.
_FALSE_IS_FAILURE = ("ping", "ping_icmp", "check_version")
_READS_PILLAR = ("configure", "set_licenses", "set_settings", "set_firmware")

_functions: dict[str, Callable[..., Any]] = {}
_loading = threading.Lock()


def _function(opts: Mapping[str, Any], name: str) -> Callable[..., Any]:
    """The very function that a proxy runs, without Salt's wrapper, which is not safe in threads."""
    with _loading:
        if not _functions:
            loaded = salt.loader.raw_mod(dict(opts), "nodegrid", None)
            _functions.update({key.partition(".")[2]: inspect.unwrap(one) for key, one in loaded.items()})
    if not _functions:
        raise EstateError("The nodegrid execution module is not here. Run saltutil.sync_all.")
    if name not in _functions:
        raise InputError(f"There is no function nodegrid.{name}.{did_you_mean(name, _functions)}")
    return _functions[name]


@task("calls.run")
def call_on_device(
    unit: FleetDevice, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    try:
        value = _function(unit.opts, name)(*args, **kwargs)
    except CommandExecutionError as err:
        raise EstateError(err.error, changes=(err.info or {}).get("changes")) from None
    if value is False and name in _FALSE_IS_FAILURE:
        raise EstateError(unit.last_failure or f"nodegrid.{name} returned False.")
    return {"return": list(value) if isinstance(value, tuple) else value}


def call_function(fleet: Fleet, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Report:
    name = str(function).removeprefix("nodegrid.")
    try:
        inspect.signature(_function(fleet.opts, name)).bind(*args, **kwargs)
    except TypeError as err:
        raise InputError(f"nodegrid.{name}: {err}. Nothing was sent.") from None
    if name in _READS_PILLAR:
        fleet.collect_missing_grains()
    replies: dict[str, Reply] = fleet.run_task(
        call_on_device, name=name, args=list(args), kwargs=dict(kwargs)
    )
    return fleet.build_report(replies)
