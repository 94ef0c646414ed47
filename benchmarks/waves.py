"""The wave mechanism alone, with its real journal and claims, on hosts that answer at once."""

from __future__ import annotations

import tracemalloc
from functools import partial
from pathlib import Path

from benchmarks.measure import report, side_by_side
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves.config import Waves
from saltext_estate.core.waves.wave_run import HostResult, HostSurvey, WaveRun

_CHANGES = {"package": {"old": "1", "new": "2"}}


class Instant:
    def survey(self, hosts: list[str], deadline: Deadline) -> dict[str, HostSurvey]:
        return dict.fromkeys(hosts, HostSurvey("2", _CHANGES))

    def apply(self, hosts: list[str], deadline: Deadline) -> dict[str, HostResult]:
        return dict.fromkeys(hosts, HostResult(True, "", _CHANGES))

    def check(self, hosts: list[str], deadline: Deadline, final: bool) -> dict[str, HostResult]:
        return dict.fromkeys(hosts, HostResult(True, "healthy"))


def simulate(folder: Path, size: int) -> None:
    """Waves of 50 hosts, in batches of 10."""
    hosts = [f"host-{number}" for number in range(size)]
    waves = [{"hosts": hosts[start : start + 50], "batch": 10} for start in range(0, size, 50)]
    settings = Waves.model_validate({"waves": waves})
    waves_run = WaveRun(
        "bench", "m", folder, settings, settings.assign_hosts(hosts, ""), Instant(), lambda *_: None
    )
    if waves_run.execute([]).summary != f"{size} changed":
        raise RuntimeError("The simulation did not change every host.")


def _peak_kib(folder: Path, size: int) -> float:
    tracemalloc.start()
    simulate(folder, size)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1024


def run(folder: Path) -> None:
    times = side_by_side(3, 3, partial(simulate, folder, 500), partial(simulate, folder, 5000))
    peaks = [_peak_kib(folder / str(size), size) for size in (500, 5000)]
    for what, unit, (few, many) in (("time", "ms", times), ("peak memory", "KiB", peaks)):
        figures = f"{many:.0f} {unit} against {few:.0f} {unit}: {many / few:.1f}x"
        report(f"5,000 hosts against 500: {what}", figures, "linear, 12x at most", many <= 12 * few)
