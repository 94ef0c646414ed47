"""One device of a fleet, and the functions that may be run on it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from saltext_estate.nodegrid.api import Nodegrid


@dataclass
class FleetDevice(Nodegrid):
    id: str
    opts: Mapping[str, Any]  # of the master or the gateway
    report_progress: Callable[[str], None]  # a line of progress


# Takes a Unit and keyword arguments. It may run on a gateway, so arguments and return are plain data
# that reaches the job cache.
Task = Callable[..., Mapping[str, Any]]
T = TypeVar("T", bound=Task)

TASK_NAMES: dict[Task, str] = {}


class _ThreadContext(threading.local):
    device: FleetDevice | None = None


thread_context = _ThreadContext()


def task(name: str) -> Callable[[T], T]:
    """Register a function as a task. The master sends ``name`` to gateways, so it must never change."""

    def register(function: T) -> T:
        TASK_NAMES[function] = name
        return function

    return register
