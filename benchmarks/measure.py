"""Timing and reporting for every benchmark."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import psutil

# The labels of the figures that have missed their targets so far.
missed_targets: list[str] = []


def elapsed_seconds(call: Callable[[], object]) -> float:
    """Return how long one call takes, in seconds."""
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def median_ms(call: Callable[[], object], repeats: int) -> float:
    """Return the median time of ``repeats`` calls in milliseconds, after one more call to warm up."""
    call()
    return statistics.median(elapsed_seconds(call) * 1000 for _ in range(repeats))


def column_medians(rounds: Iterable[Sequence[float]]) -> list[float]:
    """Return the median of each figure, given the same figures from several rounds."""
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def interleaved_medians_ms(rounds: int, repeats: int, *calls: Callable[[], object]) -> list[float]:
    """
    Return the median time of each call, in milliseconds.

    The calls take turns, ``repeats`` times each in every round, so that other load on the machine affects
    all of them alike.
    """
    return column_medians([[median_ms(call, repeats) for call in calls] for _ in range(rounds)])


def process_tree_pss(process: psutil.Process) -> int:
    """Return the memory (PSS) of a process and its children in bytes, skipping any that have ended."""
    total = 0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total


def report(label: str, figures: str, target: str = "", is_met: bool = True) -> None:
    """Print one line of results, and record the label if its target was missed."""
    verdict = f"target {target}: {'met' if is_met else 'MISSED'}" if target else ""
    print(f"{label:<54} {figures:<36} {verdict}".rstrip(), flush=True)
    if not is_met:
        missed_targets.append(label)


def report_speedup(label: str, pack_ms: float, baseline_ms: float, min_speedup: float = 0) -> None:
    """Report how many times faster the pack is than a baseline. ``min_speedup`` is the target, if any."""
    speedup = baseline_ms / pack_ms
    figures = f"{pack_ms:.2f} ms against {baseline_ms:.1f} ms: {speedup:.1f}x"
    report(label, figures, f"{min_speedup}x" if min_speedup else "", speedup >= min_speedup)
