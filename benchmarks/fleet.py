"""Compares the nodegrid runner with netmiko and scrapli, on a thousand devices that are slow to log in."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import salt.config

from benchmarks.devices import DEVICE_COUNT, PASSWORD, emulated_devices, write_pillar
from benchmarks.measure import process_tree_pss, report
from estate_lab.site import Site
from saltext_estate.core.runtime import pillar_loader
from saltext_estate.nodegrid.fleet.catalog import DeviceCatalog
from saltext_estate.nodegrid.fleet.targeting import TargetMatcher

# Each one's fastest of 128, 256, 512 and 1,000. With 1,000 threads, netmiko fails to read the backups.
_PEER_CONCURRENCY = {"netmiko": 256, "scrapli": 1000}
_MAX_MEGABYTES = 500
_SHOW = "show /system/about"
# The pillar file that all devices share, in each of the forms whose rendering is timed.
SHARED_PILLAR = {
    "YAML": "{proxy: {username: admin}}",
    "Jinja": "{proxy: {username: admin}, name: {{ grains.id }} }",
    "Jinja that calls Salt": "{proxy: {username: admin}, name: {{ salt['grains.get']('id') }} }",
}


class _Workload(NamedTuple):
    label: str
    runner_arguments: list[str]
    peer_commands: list[str]
    expected_text: str  # in the output of each of those
    max_ratio: float


_WORKLOADS = (
    _Workload("One command", ["nodegrid.call", "*", "cli", _SHOW], [_SHOW], "v5.8.2", 1),
    _Workload(
        "20 commands", ["nodegrid.call", "*", "cli", "\n".join([_SHOW] * 20)], [_SHOW] * 20, "v5.8.2", 0.5
    ),
    _Workload("A backup", ["nodegrid.backup"], ["export_settings /settings --include-empty"], "zone=", 0.5),
)


class _Cost(NamedTuple):
    """What one program took, from its start to its exit."""

    seconds: float
    own_cpu: float
    children_cpu: float  # for the pack, that of ssh and git
    emulator_cpu: float
    megabytes: float

    def __str__(self) -> str:
        return (
            f"{self.seconds:.1f} s, {self.megabytes:.0f} MB; CPU: its own {self.own_cpu:.1f} s, "
            f"its children's {self.children_cpu:.1f} s, the emulator's {self.emulator_cpu:.1f} s"
        )


def _measure(site: Site, emulator: psutil.Process, argv: list[str]) -> tuple[_Cost, Any]:
    """Run a program, and return its cost and the JSON that it prints."""
    output_file = site.root / "out"
    emulator_cpu_before = sum(emulator.cpu_times()[:2])
    start = time.perf_counter()
    peak_bytes = 0
    with output_file.open("w") as stdout, ThreadPoolExecutor(1) as pool:
        process = psutil.Popen(argv, env=site.env, stdout=stdout, stderr=subprocess.DEVNULL)

        def await_exit() -> float:
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # its CPU times can still be read
            return time.perf_counter()

        end = pool.submit(await_exit)
        while not wait([end], timeout=3).done:  # a sample of hundreds of processes costs CPU time
            peak_bytes = max(peak_bytes, process_tree_pss(process))
    cpu_times = process.cpu_times()
    if process.wait():
        raise RuntimeError(f"{argv[:5]} failed: {output_file.read_text()[-2000:]}")
    cost = _Cost(
        seconds=end.result() - start,
        own_cpu=cpu_times.user + cpu_times.system,
        children_cpu=cpu_times.children_user + cpu_times.children_system,
        emulator_cpu=sum(emulator.cpu_times()[:2]) - emulator_cpu_before,
        megabytes=peak_bytes / 2**20,
    )
    return cost, json.loads(output_file.read_text())


def _measure_pack(site: Site, emulator: psutil.Process, workload: _Workload) -> _Cost:
    salt_run = str(Path(sys.executable).with_name("salt-run"))
    cost, result = _measure(site, emulator, [salt_run, *workload.runner_arguments, "--out=json"])
    assert (result["status"], len(result["results"])) == ("ok", DEVICE_COUNT), result["summary"]
    return cost


def _measure_peer(
    site: Site, emulator: psutil.Process, ports: list[int], workload: _Workload, peer: str
) -> _Cost:
    """Run a peer, check its outputs, and report and return its cost."""
    job_file = site.root / "job.json"
    job_file.write_text(
        json.dumps({"ports": ports, "password": PASSWORD, "commands": workload.peer_commands})
    )
    concurrency = _PEER_CONCURRENCY[peer]
    argv = [sys.executable, "-m", "benchmarks.fleet_peers", peer, str(concurrency), str(job_file)]
    cost, outputs = _measure(site, emulator, argv)
    matches = [workload.expected_text in output for texts in outputs for output in texts]
    assert sum(matches) == DEVICE_COUNT * len(workload.peer_commands), outputs[0]
    report(f"{workload.label}: {peer}, {concurrency} at once", str(cost))
    return cost


def _compare_with_peers(site: Site, emulator: psutil.Process, ports: list[int], workload: _Workload) -> None:
    """Report each side's cost. The floor is what ssh and the emulator alone would take."""
    pack = _measure_pack(site, emulator, workload)
    report(
        f"{workload.label}: salt-run",
        str(pack),
        f"under {_MAX_MEGABYTES} MB",
        pack.megabytes < _MAX_MEGABYTES,
    )
    peer = min(_measure_peer(site, emulator, ports, workload, peer) for peer in _PEER_CONCURRENCY)
    floor = max(pack.emulator_cpu, (pack.emulator_cpu + pack.children_cpu) / len(os.sched_getaffinity(0)))
    ratio = pack.seconds / peer.seconds
    figures = f"{ratio:.2f}x; the floor is {floor / peer.seconds:.2f}x"
    label = f"{workload.label} on {DEVICE_COUNT} devices, against the faster peer"
    report(label, figures, f"at most {workload.max_ratio}x", ratio <= workload.max_ratio)


def _compare_pillar_rendering(site: Site, device_count: int) -> None:
    """Report the time to render one device's pillar, by the pack and by Salt's compiler."""
    opts = salt.config.master_config(str(site.root / "etc/master"))
    for kind, text in SHARED_PILLAR.items():
        (site.pillar / "shared.sls").write_text(text)
        start = time.perf_counter()
        assert len(TargetMatcher(DeviceCatalog(opts)).select("*", "glob")[0]) == device_count
        pack_ms = (time.perf_counter() - start) * 1000 / device_count
        start = time.perf_counter()
        for index in range(20):
            device_id = f"con-{index}"
            pillar_loader.render_pillar({**opts, "file_client": "local"}, {"id": device_id}, device_id)
        salt_ms = (time.perf_counter() - start) * 1000 / 20
        report(
            f"Pillar of one of {device_count} devices: {kind}",
            f"{pack_ms:.1f} ms against Salt's {salt_ms:.0f} ms, both with the check",
        )


def run(folder: Path) -> None:
    """Measure each workload, and then the rendering of pillar."""
    with Site(folder) as site, ExitStack() as stack:
        site.start_master()  # first, or a device may take one of its ports
        ports, emulator = stack.enter_context(emulated_devices())
        write_pillar(site, ports, SHARED_PILLAR["YAML"])
        _measure_pack(site, emulator, _WORKLOADS[0])  # a warm-up, which stores the host keys and grains
        for workload in _WORKLOADS:
            _compare_with_peers(site, emulator, ports, workload)
        _compare_pillar_rendering(site, DEVICE_COUNT)
