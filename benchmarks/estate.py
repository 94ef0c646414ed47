"""``estate.plan`` beside each system's own dry run, with the stand-ins as slow as a network makes them."""

from __future__ import annotations

import os
import statistics
import time
from pathlib import Path

import psutil

from benchmarks.measure import report
from estate_lab.site import Site
from estate_lab.systems import estate

_ROUNDS = 3
_DEVICE, _API = 0.05, 0.05  # seconds for each reply
_PLAN = "salt-run estate.plan"
_ALONE = {
    "nodegrid": "salt-run nodegrid.drift con-*",
    "infralib": "salt-run infralib.plan",
    "proxmox_vm": f"salt {estate.MINION} proxmox_vm.converge test=True",
    "rancher": "salt-run rancher.provision test=True",
}


def _busy() -> float:
    """Of the whole machine, so that the minions, Terraform and the stand-ins count."""
    times = psutil.cpu_times()
    return float(times.user + times.nice + times.system + times.irq + times.softirq)


def _timed(site: Site, command: str) -> tuple[float, float]:
    """Seconds on the clock, and of CPU."""
    start, used = time.perf_counter(), _busy()
    if (done := site.run(*command.split())).returncode:
        raise RuntimeError(f"{command}: {done.stdout}")
    return time.perf_counter() - start, _busy() - used


def run(folder: Path) -> None:
    with estate.running(folder, lambda line: None) as lab:
        _timed(lab.site, "salt-run estate.apply")
        for device in lab.devices.values():
            device.faults.latency = _DEVICE
        for cable in lab.servers.values():
            cable.latency = _API
        commands = [_PLAN, *_ALONE.values()]
        rounds = [[_timed(lab.site, command) for command in commands] for _ in range(_ROUNDS)]
    (ours, cpu), *alone = (
        [statistics.median(kind) for kind in zip(*runs, strict=True)] for runs in zip(*rounds, strict=True)
    )
    for name, (clock, used) in zip(_ALONE, alone, strict=True):
        report(f"{name} planned alone", f"{clock:.1f} s, {used:.1f} s of CPU")
    cores = len(os.sched_getaffinity(0))
    floor = max(cpu / cores, *(clock for clock, _ in alone))
    report("estate.plan", f"{ours:.1f} s, {cpu:.1f} s of CPU")
    figures = f"{ours:.1f} s against {floor:.1f} s: {ours / floor:.2f}x"
    report("Against the slowest alone, or its CPU by the cores", figures, "at most 1.3x", ours <= 1.3 * floor)
    serial = sum(clock for clock, _ in alone)
    report("Against one after another", f"{ours:.1f} s against {serial:.1f} s: {ours / serial:.2f}x")
