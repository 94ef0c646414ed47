"""
Lets ``salt-proxy`` start over ZeroMQ on Salt 3008.3 and later 3008 releases with Python below 3.12.

There, ``SyncWrapper`` cancels every task that no object holds, to avoid leaks. Before Python 3.12,
``asyncio.wait_for`` runs its argument as just such a task, so the request loop loses its second
request and the proxy waits forever in its start-up sync. Replacing the private method
``_task_is_orphan`` brings back the behaviour of 3008.2. It is done only in an affected proxy.
"""

from __future__ import annotations

import sys

import salt.utils.asynchronous
import salt.utils.platform
import salt.version


def is_affected(salt_version: tuple[int, ...], python_version: tuple[int, ...]) -> bool:
    """Return whether a proxy would hang at start-up with these versions of Salt and Python."""
    return (3008, 3) <= salt_version < (3009,) and python_version < (3, 12)


def apply_workaround() -> None:
    """Tell Salt that no task is an orphan, if this process is an affected proxy."""
    wrapper = salt.utils.asynchronous.SyncWrapper
    if (
        is_affected(tuple(salt.version.__version_info__[:2]), sys.version_info[:2])
        and hasattr(wrapper, "_task_is_orphan")
        and salt.utils.platform.is_proxy()
    ):
        wrapper._task_is_orphan = classmethod(lambda cls, task, exclude: False)
