"""Measures the wave mechanism alone, with its real journal and claims, on hosts that answer at once."""

from __future__ import annotations

import tracemalloc
from functools import partial
from pathlib import Path

from benchmarks.measure import interleaved_medians_ms, report
from saltext_estate.core.plan.changes import Action, Address, Change, describe_change
from saltext_estate.core.plan.result import Result
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves.config import Waves
from saltext_estate.core.waves.wave_run import WaveRun


def _upgrade(host: str) -> Result:
    change = Change(
        Address("bench", host, "package", "agent"), Action.UPDATE, {"": describe_change("1", "2")}
    )
    return Result(changes=[change], goal="2")


class _InstantExecutor:
    """A wave executor whose hosts all need a change, take it at once and are then healthy."""

    def survey(self, hosts: list[str], deadline: Deadline) -> dict[str, Result]:
        return {host: _upgrade(host) for host in hosts}

    def apply(self, hosts: list[str], deadline: Deadline) -> dict[str, Result]:
        return {host: _upgrade(host) for host in hosts}

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> dict[str, Result]:
        return dict.fromkeys(hosts, Result("healthy"))


def _simulate_rollout(folder: Path, host_count: int) -> None:
    """Roll a change out in waves of 50 hosts and batches of 10."""
    hosts = [f"host-{number}" for number in range(host_count)]
    waves = [{"hosts": hosts[start : start + 50], "batch": 10} for start in range(0, host_count, 50)]
    settings = Waves.model_validate({"waves": waves})
    rollout = WaveRun(
        "bench", "m", folder, settings, settings.assign_hosts(hosts, ""), _InstantExecutor(), lambda *_: None
    )
    if rollout.execute([]).summary != f"{host_count} changed":
        raise RuntimeError("The simulation did not change every host.")


def _measure_peak_kib(folder: Path, host_count: int) -> float:
    tracemalloc.start()
    _simulate_rollout(folder, host_count)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes / 1024


def run(folder: Path) -> None:
    """Report how time and memory grow from 500 hosts to 5,000."""
    host_counts = (500, 5000)
    times = interleaved_medians_ms(
        3, 3, *(partial(_simulate_rollout, folder, count) for count in host_counts)
    )
    peaks = [_measure_peak_kib(folder / str(count), count) for count in host_counts]
    for quantity, unit, (small, large) in (("time", "ms", times), ("peak memory", "KiB", peaks)):
        figures = f"{large:.0f} {unit} against {small:.0f} {unit}: {large / small:.1f}x"
        report(f"5,000 hosts against 500: {quantity}", figures, "linear, 12x at most", large <= 12 * small)
