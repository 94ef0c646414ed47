"""Tasks, which are the functions that the runner can run on one device, and the device that they get."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from saltext_estate.core.plan.result import TYPED_KEY, Result
from saltext_estate.core.runtime.salt_jobs import Reply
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

# Whether a task leaves its device as it is, or a function that tells so from the task's arguments.
ReadOnly = bool | Callable[[Mapping[str, Any]], bool]

TASK_NAMES: dict[Task, str] = {}
_READ_ONLY: dict[Task, ReadOnly] = {}


class _ThreadContext(threading.local):
    device: FleetDevice | None = None


# The execution module finds the current worker thread's device here, where a proxy would use __proxy__.
thread_context = _ThreadContext()


def task(name: str, read_only: ReadOnly = False) -> Callable[[TaskT], TaskT]:
    """
    Register a function as a task. The master sends ``name`` to gateways, so it must never change.

    A module that defines a task must be listed in ``task_registry``. A ``read_only`` task may run on more
    devices at once.
    """

    def register(function: TaskT) -> TaskT:
        TASK_NAMES[function] = name
        _READ_ONLY[function] = read_only
        return function

    return register


def is_read_only(function: Task, arguments: Mapping[str, Any]) -> bool:
    """Return whether a task with these arguments leaves its device as it is."""
    read_only = _READ_ONLY[function]
    return read_only(arguments) if callable(read_only) else read_only


def to_task_return(result: Result) -> dict[str, Any]:
    """Return a result both as a report's row shows it, and typed for ``read_result``."""
    return {**result.to_salt(), TYPED_KEY: result.to_wire()}


def read_result(reply: Reply) -> Result:
    """Return the typed result in a task's reply. An error in one device's input fails only that device."""
    typed_result = reply.data.get(TYPED_KEY)
    if isinstance(typed_result, Mapping):
        result = Result.from_wire(typed_result)
        result.invalid = False
        return result
    if reply.error:
        return Result.failure(reply.error)
    if "changes" in reply.data:
        return Result.failure("Its gateway has another release of saltext-estate. See estate.doctor.")
    return Result()
