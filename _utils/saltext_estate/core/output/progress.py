"""Tells a runner's progress on stderr, which keeps ``--out=json`` one document, and as events."""

from __future__ import annotations

import socket
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import salt.exceptions
import salt.utils.event

from .results import Report, run_to_report
from .text_table import make_printable

# The last part of the event's tag, a line for the terminal, and the event's data.
ProgressCallback = Callable[[str, str, dict[str, Any]], None]

# Starts each line, where several runners tell side by side.
LINE_PREFIX: ContextVar[str] = ContextVar("label", default="")


def bus_is_up(opts: Mapping[str, Any]) -> bool:
    """Without a master, each event would wait a second for one."""
    if opts.get("ipc_mode") == "tcp":
        return True
    path = Path(opts["sock_dir"], "master_event_pull.ipc")
    with socket.socket(socket.AF_UNIX) as probe:
        return path.exists() and probe.connect_ex(str(path)) == 0


@contextmanager
def progress_reporter(opts: Mapping[str, Any], runner: str) -> Iterator[ProgressCallback]:
    with ExitStack() as stack:
        bus, label = None, LINE_PREFIX.get()
        if bus_is_up(opts):
            bus = salt.utils.event.get_master_event(dict(opts), opts["sock_dir"], listen=False)
            stack.enter_context(bus)

        def tell(what: str, line: str, data: dict[str, Any]) -> None:
            # A closed terminal or a restarted master must not end a run in the middle of a batch.
            with suppress(OSError):
                if line:  # in one write, since stages tell side by side
                    print(f"{label}{make_printable(line).rstrip()}\n", end="", file=sys.stderr, flush=True)
            with suppress(OSError, salt.exceptions.SaltException):
                if bus:
                    bus.fire_event(
                        {**data, "message": line or data.get("summary")},
                        f"estate/{runner.replace('.', '/')}/{what}",
                    )

        yield tell


def run_with_end_event(opts: Mapping[str, Any], command: str, work: Callable[[], Report]) -> Report:
    """However ``work`` ends, the event ``estate/COMMAND/end`` says so."""
    report = run_to_report(work)
    with progress_reporter(opts, command) as tell:
        tell("end", "", {"status": report.status, "summary": report.summary, "failed": report.failed})
    return report


@contextmanager
def relay_minion_events(
    opts: Mapping[str, Any], tag: str, heard: Callable[[str, dict[str, Any]], None]
) -> Iterator[Callable[[], None]]:
    """Yields a function that hands ``heard`` the events that minions have sent under ``tag``."""
    with salt.utils.event.get_master_event(dict(opts), opts["sock_dir"], listen=True) as bus:

        def drain() -> None:
            while event := bus.get_event(full=True, no_block=True):
                if event["tag"] == tag:
                    heard(event["data"]["id"], event["data"]["data"])

        yield drain
        drain()
