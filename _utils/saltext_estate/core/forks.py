"""Runs work side by side in forked processes, which end with the runner."""

from __future__ import annotations

import multiprocessing
import multiprocessing.connection
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import psutil

from .stopping import LOOK_EVERY

T = TypeVar("T")


def end_with(pid: int) -> None:
    """Kill this process once that one has gone, so that a killed runner leaves no work going on unseen."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            runner = psutil.Process(pid)
            while runner.is_running() and runner.status() != psutil.STATUS_ZOMBIE:
                time.sleep(LOOK_EVERY)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()


def _serve(work: Callable[[], object], parent: int, pipe: Any) -> None:
    end_with(parent)
    with suppress(KeyboardInterrupt):
        pipe.send(work())


def side_by_side(work: Mapping[str, Callable[[], T]], at_once: int) -> Iterator[tuple[str, T | None]]:
    """Yields each result as it comes, and ``None`` for a process that died."""
    context, waiting = multiprocessing.get_context("fork"), list(work)
    running: dict[Any, tuple[str, multiprocessing.process.BaseProcess]] = {}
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
