"""Compares the nodegrid runner with netmiko in threads, on hundreds of emulated devices."""

from __future__ import annotations

import json
import multiprocessing
import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection as Pipe
from pathlib import Path

import psutil
import salt.config
from netmiko import ConnectHandler

from benchmarks.measure import report
from estate_lab.nodegrid.device import Device
from estate_lab.nodegrid.server import Emulator
from estate_lab.site import Site, write_yaml
from saltext_estate.core.runtime import pillar_loader
from saltext_estate.nodegrid.fleet import dispatch
from saltext_estate.nodegrid.fleet.operations import function_calls
from saltext_estate.nodegrid.fleet.targeting import DeviceCatalog

PASSWORD = "benchmark-only"
COMMAND = "show /system/about"
NETMIKO_THREADS = 32
# The pillar file that all devices share, in each of the forms whose rendering is timed.
SHARED_PILLAR = {
    "YAML": "{proxy: {username: admin}}",
    "Jinja": "{proxy: {username: admin}, name: {{ grains.id }} }",
    "Jinja that calls Salt": "{proxy: {username: admin}, name: {{ salt['grains.get']('id') }} }",
}


def _serve_devices(pipe: Pipe, device_count: int) -> None:
    """Emulate devices and send their ports. Then apply each latency that arrives, until a None does."""
    _, max_open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_open_files, max_open_files))
    with Emulator() as emulator:
        devices = [
            emulator.add(Device(f"con-{index}", password=PASSWORD, ports=4)) for index in range(device_count)
        ]
        pipe.send([device.port for device in devices])
        while (latency := pipe.recv()) is not None:
            for device in devices:
                device.faults.latency = latency
            pipe.send(True)


@contextmanager
def _emulated_devices(device_count: int) -> Iterator[tuple[list[int], Callable[[float], None]]]:
    """Run devices in a process of their own. Yield their ports, and a function that sets their latency."""
    parent_pipe, child_pipe = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=_serve_devices, args=(child_pipe, device_count)
    )
    process.start()

    def set_latency(seconds: float) -> None:
        parent_pipe.send(seconds)
        parent_pipe.recv()

    try:
        yield parent_pipe.recv(), set_latency
    finally:
        parent_pipe.send(None)
        process.join(120)


def _write_pillar(site: Site, ports: list[int]) -> None:
    """Write pillar as the vendor documents it: a line in the top file and a file for each device."""
    shutil.rmtree(site.pillar, ignore_errors=True)
    names = [f"con-{index}" for index in range(len(ports))]
    write_yaml(site.pillar / "top.sls", {"base": {name: ["shared", name] for name in names}})
    (site.pillar / "shared.sls").write_text(SHARED_PILLAR["YAML"])
    login = {"proxytype": "nodegrid", "host": "127.0.0.1", "password": PASSWORD, "ssh_config": os.devnull}
    for name, port in zip(names, ports, strict=True):
        proxy = login | {"port": port, "known_hosts": str(site.root / "known_hosts")}
        write_yaml(site.pillar / f"{name}.sls", {"proxy": proxy})


def _time_netmiko(ports: list[int], command_count: int) -> float:
    """Return the seconds that netmiko takes to log in to every device and run the commands."""

    def run_commands(port: int) -> None:
        login = {"host": "127.0.0.1", "port": port, "username": "admin", "password": PASSWORD}
        with ConnectHandler(device_type="zpe_nodegrid", **login) as device:
            for _ in range(command_count):
                output = device.send_command(COMMAND)
                assert "v5.8.2" in output, output

    start = time.perf_counter()
    with ThreadPoolExecutor(NETMIKO_THREADS) as pool:
        list(pool.map(run_commands, ports))
    return time.perf_counter() - start


def _time_pack(site: Site, command_count: int) -> float:
    """Return the seconds that the pack takes. Like netmiko, it runs in this process, with pillar ready."""
    opts = salt.config.master_config(str(site.root / "etc/master"))
    with dispatch.open_fleet(opts, "nodegrid.call", "*", "glob", None) as fleet:
        start = time.perf_counter()
        result = function_calls.call_function(fleet, "cli", ["\n".join([COMMAND] * command_count)], {})
    assert result.status == "ok", result.summary
    return time.perf_counter() - start


def _process_tree_pss(process: psutil.Process) -> int:
    """Return the memory (PSS) of a process and its children in bytes, skipping any that have ended."""
    total = 0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total


def _measure_salt_run(site: Site, device_count: int) -> tuple[float, float]:
    """Return the seconds of ``salt-run`` from start to exit, and its peak memory in MB, including ssh."""
    argv = [
        str(Path(sys.executable).with_name("salt-run")),
        "nodegrid.call",
        "*",
        "cli",
        COMMAND,
        "--out=json",
    ]
    start = time.perf_counter()
    peak_bytes = 0
    with (site.root / "out").open("w") as stdout_file:
        process = psutil.Popen(argv, env=site.env, stdout=stdout_file, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            peak_bytes = max(peak_bytes, _process_tree_pss(process))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.5)
    seconds = time.perf_counter() - start
    result = json.loads((site.root / "out").read_text())
    assert (result["status"], len(result["results"])) == ("ok", device_count), result["summary"]
    return seconds, peak_bytes / 2**20


def _compare_pillar_rendering(site: Site, device_count: int) -> None:
    """Report the time to render one device's pillar, by the pack and by Salt's compiler."""
    opts = salt.config.master_config(str(site.root / "etc/master"))
    for kind, text in SHARED_PILLAR.items():
        (site.pillar / "shared.sls").write_text(text)
        start = time.perf_counter()
        assert len(DeviceCatalog(opts).select("*", "glob")[0]) == device_count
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


def _compare_with_netmiko(site: Site, ports: list[int], description: str) -> None:
    """Report the better of two runs of each side, which take turns."""
    for command_count, max_ratio in ((1, 1.3), (20, 0.5)):
        rounds = [(_time_pack(site, command_count), _time_netmiko(ports, command_count)) for _ in range(2)]
        pack_seconds, netmiko_seconds = map(min, zip(*rounds, strict=True))
        ratio = pack_seconds / netmiko_seconds
        figures = f"{pack_seconds:.1f} s against netmiko's {netmiko_seconds:.1f} s: {ratio:.2f}x"
        label = f"{command_count} x show on {len(ports)} {description}"
        report(label, figures, f"{max_ratio}x", ratio <= max_ratio)


def run(folder: Path) -> None:
    """Measure commands and pillar rendering on 500 devices, then ``salt-run`` on 50, 500 and 1,500."""
    with Site(folder) as site, _emulated_devices(1500) as (ports, set_latency):
        (folder / "daemons/master/var/cache/salt/master/proc").mkdir(parents=True)
        _write_pillar(site, ports[:500])
        _time_pack(site, 1)  # a warm-up, which stores the host keys and grains
        for latency, description in ((0.02, "devices that take 20 ms"), (0, "devices that answer at once")):
            set_latency(latency)
            _compare_with_netmiko(site, ports[:500], description)
        _compare_pillar_rendering(site, 500)
        seconds = {}
        for device_count in (50, 500, 1500):
            _write_pillar(site, ports[:device_count])
            seconds[device_count], peak_mb = _measure_salt_run(site, device_count)
            figures = f"{seconds[device_count]:.1f} s, {peak_mb:.0f} MB"
            report(f"salt-run on {device_count} devices", figures, "500 MB", peak_mb < 500)
        growth = seconds[500] / seconds[50]
        report("500 devices against 50", f"{growth:.1f}x", "at most 10x", growth <= 10)
