"""The nodegrid runner beside netmiko's threads, on hundreds of emulated devices."""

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
from functools import partial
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
AT_ONCE = 32
SHARED = {
    "YAML": "{proxy: {username: admin}}",
    "Jinja": "{proxy: {username: admin}, name: {{ grains.id }} }",
    "Jinja that calls Salt": "{proxy: {username: admin}, name: {{ salt['grains.get']('id') }} }",
}


def _serve(pipe: Pipe, number: int) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with Emulator() as emulator:
        devices = [emulator.add(Device(f"con-{n}", password=PASSWORD)) for n in range(number)]
        pipe.send([device.port for device in devices])
        while (latency := pipe.recv()) is not None:
            for device in devices:
                device.faults.latency = latency
            pipe.send(True)


@contextmanager
def _emulated(number: int) -> Iterator[tuple[list[int], Callable[[float], None]]]:
    """Yields their ports, and a way to set how long they take to answer."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs, number))
    process.start()

    def delay(seconds: float) -> None:
        ours.send(seconds)
        ours.recv()

    try:
        yield ours.recv(), delay
    finally:
        ours.send(None)
        process.join(120)


def _declare(site: Site, ports: list[int]) -> None:
    """As the vendor documents it: a line in the top file and a file for each device."""
    shutil.rmtree(site.pillar, ignore_errors=True)
    names = [f"con-{n}" for n in range(len(ports))]
    write_yaml(site.pillar / "top.sls", {"base": {name: ["shared", name] for name in names}})
    (site.pillar / "shared.sls").write_text(SHARED["YAML"])
    own = {"proxytype": "nodegrid", "host": "127.0.0.1", "password": PASSWORD, "ssh_config": os.devnull}
    for name, port in zip(names, ports, strict=True):
        login = own | {"port": port, "known_hosts": str(site.root / "known_hosts")}
        write_yaml(site.pillar / f"{name}.sls", {"proxy": login})


def _netmiko(ports: list[int], commands: int) -> float:
    def one(port: int) -> None:
        login = {"host": "127.0.0.1", "port": port, "username": "admin", "password": PASSWORD}
        with ConnectHandler(device_type="zpe_nodegrid", **login) as device:
            for _ in range(commands):
                assert "v5.8.2" in (said := device.send_command(COMMAND)), said

    start = time.perf_counter()
    with ThreadPoolExecutor(AT_ONCE) as threads:
        list(threads.map(one, ports))
    return time.perf_counter() - start


def _ours(site: Site, commands: int) -> float:
    """In this process, as netmiko is, and once pillar is compiled."""
    opts = salt.config.master_config(str(site.root / "etc/master"))
    with dispatch.open_fleet(opts, "nodegrid.call", "*", "glob", None) as targeted:
        start = time.perf_counter()
        done = function_calls.call_function(targeted, "cli", ["\n".join([COMMAND] * commands)], {})
    assert done.status == "ok", done.summary
    return time.perf_counter() - start


def _by_salt_run(site: Site, number: int) -> tuple[float, float]:
    """Seconds from start to exit, and the most memory in MB that it and its ssh processes held."""
    argv = [
        str(Path(sys.executable).with_name("salt-run")),
        "nodegrid.call",
        "*",
        "cli",
        COMMAND,
        "--out=json",
    ]
    start, most = time.perf_counter(), 0
    with (site.root / "out").open("w") as out:
        process = psutil.Popen(argv, env=site.env, stdout=out, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            held = 0
            with suppress(psutil.Error):
                for one in (process, *process.children(recursive=True)):
                    with suppress(psutil.Error):
                        held += one.memory_full_info().pss
            most = max(most, held)
            with suppress(psutil.TimeoutExpired):
                process.wait(0.5)
    seconds, returned = time.perf_counter() - start, json.loads((site.root / "out").read_text())
    assert (returned["status"], len(returned["results"])) == ("ok", number), returned["summary"]
    return seconds, most / 2**20


def _compiling(site: Site, number: int) -> None:
    opts = salt.config.master_config(str(site.root / "etc/master"))
    for kind, text in SHARED.items():
        (site.pillar / "shared.sls").write_text(text)
        start = time.perf_counter()
        assert len(DeviceCatalog(opts).select("*", "glob")[0]) == number
        ours, start = (time.perf_counter() - start) / number, time.perf_counter()
        for n in range(20):
            pillar_loader.render_pillar({**opts, "file_client": "local"}, {"id": f"con-{n}"}, f"con-{n}")
        salts = (time.perf_counter() - start) / 20
        report(
            f"Pillar of one of {number} devices: {kind}",
            f"{ours * 1000:.1f} ms against Salt's {salts * 1000:.0f} ms, both with the check",
        )


def _beside_netmiko(site: Site, ports: list[int], devices: str) -> None:
    for commands, most in ((1, 1.3), (20, 0.5)):
        in_turn = [partial(_ours, site, commands), partial(_netmiko, ports, commands)]
        ours, theirs = map(min, zip(*([call() for call in in_turn] for _ in range(2)), strict=True))
        figures = f"{ours:.1f} s against netmiko's {theirs:.1f} s: {ours / theirs:.2f}x"
        report(f"{commands} x show on {len(ports)} {devices}", figures, f"{most}x", ours / theirs <= most)


def run(folder: Path) -> None:
    with Site(folder) as site, _emulated(1500) as (ports, delay):
        (folder / "daemons/master/var/cache/salt/master/proc").mkdir(parents=True)
        _declare(site, ports[:500])
        _ours(site, 1)  # learns the host keys and grains
        for latency, devices in ((0.02, "devices that take 20 ms"), (0, "devices that answer at once")):
            delay(latency)
            _beside_netmiko(site, ports[:500], devices)
        _compiling(site, 500)
        seconds = {}
        for number in (50, 500, 1500):
            _declare(site, ports[:number])
            seconds[number], memory = _by_salt_run(site, number)
            figures = f"{seconds[number]:.1f} s, {memory:.0f} MB"
            report(f"salt-run on {number} devices", figures, "500 MB", memory < 500)
        growth = seconds[500] / seconds[50]
        report("500 devices against 50", f"{growth:.1f}x", "at most 10x", growth <= 10)
