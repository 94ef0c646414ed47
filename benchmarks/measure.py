"""Timing and reporting for every benchmark."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

missed: list[str] = []


def median_ms(call: Callable[[], object], times: int) -> float:
    call()
    samples = []
    for _ in range(times):
        start = time.perf_counter()
        call()
        samples.append((time.perf_counter() - start) * 1000)
    return statistics.median(samples)


def side_by_side(rounds: int, times: int, *calls: Callable[[], object]) -> list[float]:
    """The calls take turns, so that a busy spell of the machine weighs on all of them."""
    medians = [[median_ms(call, times) for call in calls] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*medians, strict=True)]


def report(what: str, figures: str, target: str = "", met: bool = True) -> None:
    verdict = f"target {target}: {'met' if met else 'MISSED'}" if target else ""
    print(f"{what:<54} {figures:<36} {verdict}".rstrip(), flush=True)
    missed.extend([] if met else [what])


def faster(what: str, ours: float, baseline: float, times: float = 0) -> None:
    figures = f"{ours:.2f} ms against {baseline:.1f} ms: {baseline / ours:.1f}x"
    report(what, figures, f"{times}x" if times else "", baseline / ours >= times)
