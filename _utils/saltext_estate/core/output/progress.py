"""Reports a runner's progress as events and on stderr, so that ``--out=json`` stays one document."""

from __future__ import annotations

import socket
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import salt.exceptions
import salt.utils.event

from saltext_estate.core.runtime.salt_internals import master_process

from .results import Report, run_to_report
from .text_table import make_printable

# Takes the last part of the event's tag, a line for the terminal, and the event's data.
ProgressCallback = Callable[[str, str, dict[str, Any]], None]

# Starts each line on stderr, to tell apart the runners that run in parallel.
LINE_PREFIX: ContextVar[str] = ContextVar("line_prefix", default="")


def bus_is_up(opts: Mapping[str, Any]) -> bool:
    """Return whether a master's event bus listens. Without one, each event would wait a second for it."""
    if opts.get("ipc_mode") == "tcp":
        return True
    path = master_process.event_socket_path(opts)
    with socket.socket(socket.AF_UNIX) as probe:
        return path.exists() and probe.connect_ex(str(path)) == 0


@contextmanager
def progress_reporter(opts: Mapping[str, Any], runner: str) -> Iterator[ProgressCallback]:
    """Yield a function that prints a line of progress, and fires it as the event ``estate/RUNNER/KIND``."""
    with ExitStack() as stack:
        prefix = LINE_PREFIX.get()
        bus = None
        if bus_is_up(opts):
            bus = salt.utils.event.get_master_event(dict(opts), opts["sock_dir"], listen=False)
            stack.enter_context(bus)

        def emit(kind: str, line: str, data: dict[str, Any]) -> None:
            # A closed terminal or a restarted master must not end a run in the middle of a batch.
            with suppress(OSError):
                if line:  # in one write, so that the lines of parallel stages do not mix
                    text = f"{prefix}{make_printable(line).rstrip()}\n"
                    print(text, end="", file=sys.stderr, flush=True)
            with suppress(OSError, salt.exceptions.SaltException):
                if bus:
                    bus.fire_event(
                        {**data, "message": line or data.get("summary")},
                        f"estate/{runner.replace('.', '/')}/{kind}",
                    )

        yield emit


def run_with_end_event(opts: Mapping[str, Any], command: str, work: Callable[[], Report]) -> Report:
    """Call ``work``, and fire the event ``estate/COMMAND/end`` whether it succeeds or fails."""
    report = run_to_report(work)
    with progress_reporter(opts, command) as emit:
        emit("end", "", {"status": report.status, "summary": report.summary, "failed": report.failed})
    return report


@contextmanager
def relay_minion_events(
    opts: Mapping[str, Any], tag: str, on_event: Callable[[str, dict[str, Any]], None]
) -> Iterator[Callable[[], None]]:
    """
    Listen for the events that minions send under ``tag``, and yield a function that delivers them.

    It calls ``on_event`` with the minion id and the data of each new event. It is called once more at the
    end of the block.
    """
    with salt.utils.event.get_master_event(dict(opts), opts["sock_dir"], listen=True) as bus:

        def deliver_events() -> None:
            while event := bus.get_event(full=True, no_block=True):
                if event["tag"] == tag:
                    on_event(event["data"]["id"], event["data"]["data"])

        yield deliver_events
        deliver_events()
