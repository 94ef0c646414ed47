"""Times a plan of the demo's estate: against the first release, and with hosts that do not answer."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.measure import column_medians, report
from estate_lab.site import environment
from estate_lab.systems import estate

_CHECKOUT = Path(__file__).parent.parent
_FIRST_RELEASE = "ae75b2c"
_ROUNDS = 5
_MAX_RATIO = 0.5
_MAX_ADDED_SECONDS = 15
_BUSY_JOBS = 4


class _Timing(NamedTuple):
    """The seconds that a command took on the clock, and of the whole machine's CPU time."""

    wall: float
    cpu: float


def _machine_cpu_seconds() -> float:
    """Return the CPU time of the whole machine, so that the minions, Terraform and the stand-ins count."""
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system + times.irq + times.softirq)


def _time_runner(env: dict[str, str], function: str, must_fail: tuple[str, ...] = ()) -> _Timing:
    """Time a runner. Raises RuntimeError unless exactly the rows ``must_fail`` fail, and nothing changes."""
    start = time.perf_counter()
    cpu_before = _machine_cpu_seconds()
    argv = ["salt-run", function, "--out=json"]
    output = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=600).stdout
    timing = _Timing(time.perf_counter() - start, _machine_cpu_seconds() - cpu_before)
    result = json.loads(output)
    if (result["status"], sorted(result["failed"])) != ("failed" if must_fail else "ok", list(must_fail)):
        raise RuntimeError(f"{function}: {output[-3000:]}")
    return timing


def _median_timings(rounds: int, *calls: Callable[[], _Timing]) -> list[_Timing]:
    """Return the median timing of each call. They take turns, so that other load affects all alike."""
    timings_by_round = [[call() for call in calls] for _ in range(rounds)]
    return [_Timing(*column_medians(timings)) for timings in zip(*timings_by_round, strict=True)]


@contextmanager
def _first_release_lab(folder: Path) -> Iterator[dict[str, str]]:
    """Run the lab of the first release from git's history, and yield the environment that reaches it."""
    source = folder / "source"
    source.mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", _FIRST_RELEASE], cwd=_CHECKOUT, timeout=60)
    subprocess.run(["tar", "-x"], input=archive, cwd=source, check=True, timeout=60)
    root = folder / "lab"
    env = environment(root) | {"PYTHONPATH": os.pathsep.join([str(source / "_utils"), str(source / "lab")])}
    subprocess.run([sys.executable, "-m", "compileall", "-q", str(source)], check=True, timeout=120)

    def run_lab_command(*arguments: str) -> None:
        argv = ["estate-lab", *arguments, "--dir", str(root)]
        subprocess.run(argv, env=env, stdout=subprocess.DEVNULL, check=True, timeout=600)

    run_lab_command("up", "estate")
    try:
        yield env
    finally:
        run_lab_command("down")


def _compare_with_first_release(env: dict[str, str], folder: Path) -> None:
    """Report both plans. The floor is the plan of the Terraform steps alone."""
    with _first_release_lab(folder) as old_env:
        _time_runner(old_env, "estate.apply")
        plan, old_plan, floor = _median_timings(
            _ROUNDS,
            lambda: _time_runner(env, "estate.plan"),
            lambda: _time_runner(old_env, "estate.plan"),
            lambda: _time_runner(env, "infralib.plan"),
        )
    for label, new, old, least in zip(("Time", "CPU time"), plan, old_plan, floor, strict=True):
        figures = f"{new:.1f} s against {old:.1f} s: {new / old:.2f}x; the floor is {least / old:.2f}x"
        is_met = new <= _MAX_RATIO * old
        report(
            f"{label} of the demo's plan, against {_FIRST_RELEASE}", figures, f"at most {_MAX_RATIO}x", is_met
        )


def _compare_with_silent_hosts(lab: estate.Lab) -> None:
    """Report what a killed proxy, a suspended proxy and a device without power add to a plan."""
    site = lab.site
    site.start_proxy("con-3")
    site.wait_for(["con-3"])
    (healthy,) = _median_timings(3, lambda: _time_runner(site.env, "estate.plan"))
    site.stop(estate.PROXIED_DEVICE)
    lab.power("con-2", False)
    psutil.Process(site.pid("con-3")).suspend()
    silent_rows = ("nodegrid:con-1", "nodegrid:con-2", "nodegrid:con-3")
    (broken,) = _median_timings(3, lambda: _time_runner(site.env, "estate.plan", silent_rows))
    added = broken.wall - healthy.wall
    figures = f"{broken.wall:.1f} s against {healthy.wall:.1f} s: {added:.1f} s more"
    label = "With a minion dead, one frozen and a device off"
    report(label, figures, f"at most {_MAX_ADDED_SECONDS} s more", added <= _MAX_ADDED_SECONDS)

    for _ in range(_BUSY_JOBS):  # they end with the lab
        site.run("salt", "--async", estate.MINION, "cmd.run", "timeout --foreground 120 sha256sum /dev/zero")
    busy = _time_runner(site.env, "estate.plan", silent_rows)
    figures = f"{busy.wall:.1f} s, and its rows pass"
    report(f"The same, with {_BUSY_JOBS} jobs on another minion that use the CPU", figures)


def run(folder: Path) -> None:
    """Apply the demo's estate, and time its plans."""
    with estate.running(folder / "current", lambda line: None) as lab:
        _time_runner(lab.site.env, "estate.apply")
        _compare_with_first_release(lab.site.env, folder / "old")
        _compare_with_silent_hosts(lab)
