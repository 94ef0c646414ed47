"""Runs steps in parallel where they do not depend on each other."""

from __future__ import annotations

import contextvars
import logging
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import NamedTuple, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")


class Dependencies(NamedTuple):
    """What a step needs from other steps."""

    reads_from: set[str]  # the steps whose outputs it reads
    needs_all_earlier: bool = False
    runs_alone: bool = False  # it waits for every earlier step, and every later one waits for it


def find_prerequisites(dependencies: Mapping[str, Dependencies]) -> dict[str, set[str]]:
    """
    Return the earlier steps that each step must wait for. ``dependencies`` is in the config's order.

    The results must be those of running in that order, so a step also waits for an earlier one that reads it.
    """

    def must_follow(name: str, earlier_name: str) -> bool:
        step = dependencies[name]
        earlier = dependencies[earlier_name]
        is_linked = earlier_name in step.reads_from or name in earlier.reads_from
        return is_linked or step.needs_all_earlier or step.runs_alone or earlier.runs_alone

    names = list(dependencies)
    return {
        name: {earlier for earlier in names[:index] if must_follow(name, earlier)}
        for index, name in enumerate(names)
    }


def run_steps(
    prerequisites: Mapping[str, set[str]],
    max_parallel: int,
    run_step: Callable[[str], T],
    on_start: Callable[[str], None],
    on_end: Callable[[str, T], bool | None],
) -> dict[str, set[str]]:
    """
    Run each step once its prerequisites are complete. Return the steps that never started, with those unmet.

    ``on_end`` returns True if the step is complete, False if its dependants must not start, and None if no
    further step may start. Only ``run_step`` is called in other threads, with the caller's context.
    """
    waiting = dict(prerequisites)
    completed: set[str] = set()
    running: dict[Future[T], str] = {}
    is_stopped = False
    with ThreadPoolExecutor(max_parallel) as pool:
        while True:
            ready = [name for name, required in waiting.items() if required <= completed and not is_stopped]
            for name in ready[: max_parallel - len(running)]:
                log.debug("Starting step %s, whose prerequisites are %s", name, sorted(waiting[name]))
                del waiting[name]
                on_start(name)
                running[pool.submit(contextvars.copy_context().run, run_step, name)] = name
            if not running:
                return {name: required - completed for name, required in waiting.items()}
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                name = running.pop(future)
                is_complete = on_end(name, future.result())
                if is_complete:
                    completed.add(name)
                is_stopped |= is_complete is None
