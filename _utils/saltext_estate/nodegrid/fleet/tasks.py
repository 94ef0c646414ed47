"""Tasks, which are the functions that the runner can run on one device, and the device that they get."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from saltext_estate.nodegrid.api import Nodegrid


@dataclass
class FleetDevice(Nodegrid):
    """A device that a worker thread manages in place of a proxy minion."""

    id: str
    opts: Mapping[str, Any]  # the Salt options of the master or the gateway
    report_progress: Callable[[str], None]  # shows one line to the operator


# A task takes a FleetDevice and keyword arguments. It may run on a gateway, so its arguments and its return
# value must be plain data. The return value reaches the job cache.
Task = Callable[..., Mapping[str, Any]]
TaskT = TypeVar("TaskT", bound=Task)

TASK_NAMES: dict[Task, str] = {}


class _ThreadContext(threading.local):
    device: FleetDevice | None = None


# The execution module finds the current worker thread's device here, where a proxy would use __proxy__.
thread_context = _ThreadContext()


def task(name: str) -> Callable[[TaskT], TaskT]:
    """
    Register a function as a task. The master sends ``name`` to gateways, so it must never change.

    A module that defines a task must be listed in ``task_registry``.
    """

    def register(function: TaskT) -> TaskT:
        TASK_NAMES[function] = name
        return function

    return register
