"""Find a task by the name that the master sent to a gateway."""

from __future__ import annotations

from saltext_estate.core.errors import InputError

from . import dispatch
from .consoles import commands, search
from .operations import (
    backups,
    convergence,
    function_calls,
    hardware_list,
    password_rotation,
    provisioning,
    restores,
    selftest,
    upgrades,
)
from .tasks import TASK_NAMES, Task

# Every module that defines a task. Importing them is what fills TASK_NAMES.
TASK_MODULES = (
    backups,
    commands,
    convergence,
    dispatch,
    function_calls,
    hardware_list,
    password_rotation,
    provisioning,
    restores,
    search,
    selftest,
    upgrades,
)


def find_task(name: str) -> Task:
    """Return the task registered under ``name``. Raise InputError if this release has none."""
    for function, task_name in TASK_NAMES.items():
        if task_name == name:
            return function
    raise InputError(f"There is no task {name}. Give master and gateway the same release.")
