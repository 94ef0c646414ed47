"""Compares ``estate.plan`` with each system's own dry run, with network latency added to the stand-ins."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.measure import column_medians, report
from estate_lab.site import Site
from estate_lab.systems import estate

_ROUNDS = 3
_DEVICE_LATENCY = 0.05  # seconds before each reply
_API_LATENCY = 0.05
_ESTATE_PLAN = "salt-run estate.plan"
_SYSTEM_DRY_RUNS = {
    "nodegrid": "salt-run nodegrid.drift con-*",
    "infralib": "salt-run infralib.plan",
    "proxmox_vm": f"salt {estate.MINION} proxmox_vm.converge test=True",
    "rancher": "salt-run rancher.provision test=True",
}


class _Timing(NamedTuple):
    """The seconds that a command took on the clock, and of CPU time."""

    wall: float
    cpu: float


def _machine_cpu_seconds() -> float:
    """Return the CPU time of the whole machine, so that the minions, Terraform and the stand-ins count."""
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system + times.irq + times.softirq)


def _time_command(site: Site, command: str) -> _Timing:
    start = time.perf_counter()
    cpu_before = _machine_cpu_seconds()
    result = site.run(*command.split())
    if result.returncode:
        raise RuntimeError(f"{command}: {result.stdout}")
    return _Timing(time.perf_counter() - start, _machine_cpu_seconds() - cpu_before)


def run(folder: Path) -> None:
    """Apply the demo's estate, then time its plan and the dry run of each system, in turns."""
    with estate.running(folder, lambda line: None) as lab:
        _time_command(lab.site, "salt-run estate.apply")
        for device in lab.devices.values():
            device.faults.latency = _DEVICE_LATENCY
        for server in lab.servers.values():
            server.latency = _API_LATENCY
        commands = [_ESTATE_PLAN, *_SYSTEM_DRY_RUNS.values()]
        rounds = [[_time_command(lab.site, command) for command in commands] for _ in range(_ROUNDS)]
    plan, *dry_runs = (_Timing(*column_medians(timings)) for timings in zip(*rounds, strict=True))
    for system, dry_run in zip(_SYSTEM_DRY_RUNS, dry_runs, strict=True):
        report(f"{system} planned alone", f"{dry_run.wall:.1f} s, {dry_run.cpu:.1f} s of CPU")
    report("estate.plan", f"{plan.wall:.1f} s, {plan.cpu:.1f} s of CPU")

    cores = len(os.sched_getaffinity(0))
    lower_bound = max(plan.cpu / cores, *(dry_run.wall for dry_run in dry_runs))
    figures = f"{plan.wall:.1f} s against {lower_bound:.1f} s: {plan.wall / lower_bound:.2f}x"
    is_met = plan.wall <= 1.3 * lower_bound
    report("Against the slowest alone, or its CPU time per core", figures, "at most 1.3x", is_met)

    sequential = sum(dry_run.wall for dry_run in dry_runs)
    figures = f"{plan.wall:.1f} s against {sequential:.1f} s: {plan.wall / sequential:.2f}x"
    report("Against one after another", figures)
