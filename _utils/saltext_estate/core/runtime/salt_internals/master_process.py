"""
Answers questions about the Salt process that a runner is in, for which Salt has no public API.

It relies on the private option ``__cli``, the scheduler's event tag, the name of the event bus's socket,
and the text of a warning.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import salt.utils.event

_DAEMONS = ("salt-master", "salt-api", "salt-minion")


def runs_in_daemon(opts: Mapping[str, Any]) -> bool:
    """Return whether ``opts`` were loaded by a daemon, as opposed to a command such as ``salt-run``."""
    return opts.get("__cli") in _DAEMONS


def runs_in_salt_run(opts: Mapping[str, Any]) -> bool:
    """Return whether ``opts`` were loaded by the ``salt-run`` command."""
    return opts.get("__cli") == "salt-run"


def is_scheduled_job(tag: str) -> bool:
    """Return whether a runner's ``__tag__`` shows that the master's own schedule started it."""
    return tag.startswith(salt.utils.event.tagify(prefix="salt/scheduler/"))


def event_socket_path(opts: Mapping[str, Any]) -> Path:
    """Return the socket on which a running master takes events, unless its ``ipc_mode`` is ``tcp``."""
    return Path(opts["sock_dir"], "master_event_pull.ipc")


def silence_unclosed_client_warnings() -> None:
    """Drop Salt 3008's warnings about clients that it leaves open itself, which no operator can act on."""
    for logger_name in ("salt.runner", "salt.minion", "salt.utils.asynchronous"):
        logging.getLogger(logger_name).addFilter(_should_log)


def _should_log(record: logging.LogRecord) -> bool:
    """Return False for a warning of an unclosed runner client, or of any client while the process exits."""
    is_exiting = not threading.main_thread().is_alive()
    return not str(record.msg).startswith("unclosed " if is_exiting else "unclosed Runner")
