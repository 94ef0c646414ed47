"""
Lets ``salt-proxy`` start over ZeroMQ on Salt 3008.3 and later 3008 releases with Python below 3.12.

There, ``SyncWrapper`` cancels every task that no object holds, to avoid leaks. Before Python 3.12,
``asyncio.wait_for`` runs its argument as just such a task, so the request loop loses its second
request and the proxy waits forever in its start-up sync. Telling Salt that no task is an orphan
brings back the behaviour of 3008.2. This touches private API, so it goes no further than it must.
"""

from __future__ import annotations

import sys

import salt.utils.asynchronous
import salt.utils.platform
import salt.version


def is_affected(salt_version: tuple[int, ...], python_version: tuple[int, ...]) -> bool:
    return (3008, 3) <= salt_version < (3009,) and python_version < (3, 12)


def apply_workaround() -> None:
    wrapper = salt.utils.asynchronous.SyncWrapper
    if (
        is_affected(tuple(salt.version.__version_info__[:2]), sys.version_info[:2])
        and hasattr(wrapper, "_task_is_orphan")
        and salt.utils.platform.is_proxy()
    ):
        wrapper._task_is_orphan = classmethod(lambda cls, task, exclude: False)
