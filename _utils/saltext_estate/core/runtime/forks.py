"""Runs work in parallel in forked processes, which end when the runner does."""

from __future__ import annotations

import logging
import multiprocessing
import multiprocessing.connection
import os
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

import psutil

from saltext_estate.core.cancellation import POLL_INTERVAL
from saltext_estate.core.runtime.salt_internals import sigterm
from saltext_estate.core.waiting import Deadline

log = logging.getLogger(__name__)

T = TypeVar("T")


def exit_with_parent(parent_pid: int) -> None:
    """
    Kill this process once its parent has gone, so that a killed runner leaves no work running unnoticed.

    This process then ignores Ctrl-C, which the parent passes on as SIGTERM. A second interrupt would cut
    open transactions short.
    """
    with suppress(ValueError):  # not the main thread
        signal.signal(signal.SIGINT, lambda *_: None)
        sigterm.make_handler_reliable()

    def watch_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(POLL_INTERVAL)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch_parent, daemon=True).start()


@contextmanager
def forward_stop_signals() -> Iterator[None]:
    """Pass Ctrl-C or SIGTERM on to the processes that the block has started, and wait for them to end."""
    earlier_children = set(multiprocessing.active_children())
    try:
        yield
    except sigterm.STOP_EXCEPTIONS:
        children = set(multiprocessing.active_children()) - earlier_children
        try:
            _terminate(children, None)  # the work that they must finish first has its own deadlines
        except sigterm.STOP_EXCEPTIONS:  # a second Ctrl-C
            _terminate(children, Deadline(2))
        finally:
            for process in children:
                process.kill()
        raise


def _terminate(processes: Collection[BaseProcess], deadline: Deadline | None) -> None:
    for process in processes:
        process.terminate()
    for process in processes:
        process.join(deadline.remaining if deadline else None)


def run_parallel(tasks: Mapping[str, Callable[[], T]], max_processes: int) -> Iterator[tuple[str, T | None]]:
    """Run each task in a process of its own. Yield its name and result as it ends, or None if it died."""
    with forward_stop_signals():
        yield from _fork_and_collect(tasks, max_processes)


def _fork_and_collect(
    tasks: Mapping[str, Callable[[], T]], max_processes: int
) -> Iterator[tuple[str, T | None]]:
    context = multiprocessing.get_context("fork")
    queued = list(tasks)
    running: dict[Any, tuple[str, BaseProcess]] = {}  # by the pipe that brings the result
    while queued or running:
        while queued and len(running) < max_processes:
            name = queued.pop(0)
            reader, writer = context.Pipe(duplex=False)
            with writer:
                child = context.Process(target=_run_in_child, args=(tasks[name], os.getpid(), writer))
                child.start()
            log.debug("Started %s in process %s", name, child.pid)
            running[reader] = (name, child)
        ready_pipes: list[Any] = multiprocessing.connection.wait(list(running))
        for pipe in ready_pipes:
            name, process = running.pop(pipe)
            result = None
            with suppress(EOFError, OSError), pipe:
                result = pipe.recv()
            process.join(5)
            log.debug("%s ended with exit code %s", name, process.exitcode)
            process.kill()
            yield name, result


def _run_in_child(task: Callable[[], object], parent_pid: int, result_pipe: Any) -> None:
    exit_with_parent(parent_pid)
    with suppress(KeyboardInterrupt):
        result_pipe.send(task())
