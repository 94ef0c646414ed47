"""One device of a fleet, and the functions that may be run on it."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from ...core.errors import InputError
from ..api import Nodegrid


@dataclass
class Unit(Nodegrid):
    id: str
    opts: Mapping[str, Any]  # of the master or the gateway
    say: Callable[[str], None]  # a line of progress


# Takes a Unit and keyword arguments. It may run on a gateway, so arguments and return are plain data
# that reaches the job cache.
Task = Callable[..., Mapping[str, Any]]
T = TypeVar("T", bound=Task)

_TASKS: dict[str, Task] = {}


class _Thread(threading.local):
    unit: Unit | None = None


this_thread = _Thread()


def name_of(function: Task) -> str:
    return f"{function.__module__.rpartition('.')[2]}.{function.__name__}"


def task(function: T) -> T:
    """Marks a function in a module of this package."""
    _TASKS[name_of(function)] = function
    return function


def named(name: str) -> Task:
    try:
        importlib.import_module(f"{__package__}.{name.partition('.')[0]}")
        return _TASKS[name]
    except (ImportError, KeyError):
        raise InputError(f"There is no task {name}. Give master and gateway the same release.") from None
