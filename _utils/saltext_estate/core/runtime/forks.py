"""Runs work side by side in forked processes, which end with the runner."""

from __future__ import annotations

import logging
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from types import FrameType
from typing import Any, TypeVar

import psutil

from saltext_estate.core.cancellation import POLL_INTERVAL
from saltext_estate.core.waiting import Deadline

T = TypeVar("T")

STOP_EXCEPTIONS = (KeyboardInterrupt, SystemExit)  # salt-run turns Ctrl-C and SIGTERM into the second
_AGAIN_AFTER = 0.02  # seconds


def exit_with_parent(pid: int) -> None:
    """
    Kill this process once that one has gone, so that a killed runner leaves no work going on unseen.

    Ctrl-C is left to that one, which passes it on: heard twice, it would cut open transactions short.
    """
    with suppress(ValueError):  # not the main thread
        signal.signal(signal.SIGINT, lambda *_: None)
        _end_cleanly()

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            runner = psutil.Process(pid)
            while runner.is_running() and runner.status() != psutil.STATUS_ZOMBIE:
                time.sleep(POLL_INTERVAL)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def _end_cleanly() -> None:
    """
    Salt answers SIGTERM with an exception at whatever line is running.

    What that leaves half built is not worth a traceback. And the exception is dropped by Python in a
    ``__del__``, and by Salt's loader in an import, so there the signal is sent again.
    """
    handler = signal.getsignal(signal.SIGTERM)
    if not callable(handler):
        return

    def again() -> None:
        timer = threading.Timer(_AGAIN_AFTER, os.kill, (os.getpid(), signal.SIGTERM))
        timer.daemon = True
        timer.start()

    def dropped(what: sys.UnraisableHookArgs) -> None:
        if isinstance(what.exc_value, STOP_EXCEPTIONS):
            again()

    def end(number: int, frame: FrameType | None) -> None:
        if any(caller.f_code.co_name == "_load_module" for caller, _ in traceback.walk_stack(frame)):
            again()
            return
        logging.getLogger("asyncio").disabled = True
        sys.unraisablehook = dropped
        handler(number, frame)

    signal.signal(signal.SIGTERM, end)


@contextmanager
def forward_stop_signals() -> Iterator[None]:
    """Passes Ctrl-C or SIGTERM on to the processes that the block has started, and waits for their end."""
    others = set(multiprocessing.active_children())
    try:
        yield
    except STOP_EXCEPTIONS:
        own = set(multiprocessing.active_children()) - others
        try:
            _terminate(own, None)  # what they finish first has deadlines of its own
        except STOP_EXCEPTIONS:
            _terminate(own, Deadline(2))
        finally:
            for process in own:
                process.kill()
        raise


def _terminate(processes: Collection[BaseProcess], deadline: Deadline | None) -> None:
    for process in processes:
        process.terminate()
    for process in processes:
        process.join(deadline.remaining if deadline else None)


def _serve(work: Callable[[], object], parent: int, pipe: Any) -> None:
    exit_with_parent(parent)
    with suppress(KeyboardInterrupt):
        pipe.send(work())


def run_parallel(work: Mapping[str, Callable[[], T]], at_once: int) -> Iterator[tuple[str, T | None]]:
    """Yields each result as it comes, and ``None`` for a process that died."""
    with forward_stop_signals():
        yield from _forked(work, at_once)


def _forked(work: Mapping[str, Callable[[], T]], at_once: int) -> Iterator[tuple[str, T | None]]:
    context, waiting = multiprocessing.get_context("fork"), list(work)
    running: dict[Any, tuple[str, BaseProcess]] = {}
    while waiting or running:
        while waiting and len(running) < at_once:
            name, (reading, writing) = waiting.pop(0), context.Pipe(duplex=False)
            with writing:
                started = context.Process(target=_serve, args=(work[name], os.getpid(), writing))
                started.start()
            running[reading] = name, started
        ready: list[Any] = multiprocessing.connection.wait(list(running))
        for pipe in ready:
            name, process = running.pop(pipe)
            result = None
            with suppress(EOFError, OSError), pipe:
                result = pipe.recv()
            process.join(5)
            process.kill()
            yield name, result
