"""Runs steps at once where they do not depend on each other."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Needs(NamedTuple):
    reads: set[str]
    all_before: bool = False


def prerequisites(needs: Mapping[str, Needs]) -> dict[str, set[str]]:
    """The results must be those of the config's order, so a step that an earlier one reads from waits too."""
    names = list(needs)
    return {
        name: {
            other
            for other in names[:number]
            if own.all_before or other in own.reads or name in needs[other].reads
        }
        for number, (name, own) in enumerate(needs.items())
    }


def run(
    after: Mapping[str, set[str]],
    most: int,
    work: Callable[[str], T],
    began: Callable[[str], None],
    ended: Callable[[str, T], bool | None],
) -> dict[str, set[str]]:
    """
    ``ended`` says whether others may build on a step: with ``None``, no further step starts at all.

    Only ``work`` runs in other threads. Returns the steps that never began, with what they waited for.
    """
    waiting, done, is_stopped = dict(after), set[str](), False
    running: dict[Future[T], str] = {}
    with ThreadPoolExecutor(most) as pool:
        while True:
            ready = [name for name, needed in waiting.items() if needed <= done and not is_stopped]
            for name in ready[: most - len(running)]:
                del waiting[name]
                began(name)
                running[pool.submit(work, name)] = name
            if not running:
                return {name: needed - done for name, needed in waiting.items()}
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                name = running.pop(future)
                verdict = ended(name, future.result())
                if verdict:
                    done.add(name)
                is_stopped |= verdict is None
