"""Compares ``nodegrid.console`` with netmiko's terminal server driver, on 200 routers behind 50 units."""

from __future__ import annotations

import json
import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.connection import Connection as Pipe
from pathlib import Path

from netmiko import ConnectHandler, redispatch

from benchmarks.measure import elapsed_seconds, report
from estate_lab.nodegrid.access.ports import ROUTER_PASSWORD, ROUTER_USERNAME
from estate_lab.nodegrid.access.routers import Router
from estate_lab.nodegrid.device import Device
from estate_lab.nodegrid.server import Emulator
from estate_lab.nodegrid.settings.editing import rename_device
from estate_lab.site import Site, write_yaml

PASSWORD = "benchmark-only"
COMMAND = "show version"
UNITS = 50
ROUTERS_PER_UNIT = 4
THREADS = 32  # the runner's default concurrency too
LATENCY = 0.02


def _list_names(unit: int) -> dict[str, str]:
    """Return the names of a unit's routers by physical port."""
    return {f"ttyS{port}": f"rtr-{unit}-{port}" for port in range(1, ROUTERS_PER_UNIT + 1)}


def _serve_devices(pipe: Pipe) -> None:
    """Emulate the units, whose routers all ask for a login. Send their SSH ports, and wait for the end."""
    with Emulator() as emulator:
        ssh_ports = []
        for unit in range(UNITS):
            device = Device(f"con-{unit}", password=PASSWORD, ports=ROUTERS_PER_UNIT)
            device.faults.latency = LATENCY
            for port, name in _list_names(unit).items():
                rename_device(device.tree, port, name)
                device.serial_ports[port].router = Router(
                    name, username=ROUTER_USERNAME, password=ROUTER_PASSWORD
                )
            ssh_ports.append(emulator.add(device).port)
        pipe.send(ssh_ports)
        pipe.recv()


def _write_pillar(site: Site, ssh_ports: list[int]) -> None:
    write_yaml(site.pillar / "top.sls", {"base": {f"con-{unit}": [f"con-{unit}"] for unit in range(UNITS)}})
    login = {"proxytype": "nodegrid", "host": "127.0.0.1", "username": "admin", "password": PASSWORD}
    login |= {"ssh_config": os.devnull, "known_hosts": str(site.root / "known_hosts")}
    for unit, ssh_port in enumerate(ssh_ports):
        nodegrid = {
            "ports": {port: {"name": name} for port, name in _list_names(unit).items()},
            "console": {"username": ROUTER_USERNAME, "password": ROUTER_PASSWORD},
        }
        write_yaml(
            site.pillar / f"con-{unit}.sls", {"proxy": login | {"port": ssh_port}, "nodegrid": nodegrid}
        )


def _run_pack(site: Site) -> None:
    argv = [
        str(Path(sys.executable).with_name("salt-run")),
        "nodegrid.console",
        "rtr-*",
        COMMAND,
        "--out=json",
    ]
    result = json.loads(subprocess.run(argv, env=site.env, capture_output=True, timeout=600).stdout)
    assert (result["status"], len(result["results"])) == ("ok", UNITS * ROUTERS_PER_UNIT), result["summary"]
    assert all(name in row["results"][0]["output"] for name, row in result["results"].items())


def _run_netmiko_on_router(ssh_port: int, name: str, has_pauses: bool) -> None:
    """Reach the router, with the fixed pauses of netmiko's documented example or only waiting for prompts."""
    login = {"host": "127.0.0.1", "port": ssh_port, "username": "admin", "password": PASSWORD}
    with ConnectHandler(device_type="terminal_server", **login) as connection:
        for pause, prompt, keys in (
            (2, r"\]# ", f"cd /access/{name}; connect\n"),
            (1, r"to cli \]", "\r"),
            (0, "sername:|ogin:", f"{ROUTER_USERNAME}\n"),
            (1, "assword:", f"{ROUTER_PASSWORD}\n"),
        ):
            time.sleep(pause * has_pauses)
            connection.read_until_pattern(prompt, read_timeout=60)
            connection.write_channel(keys)
        time.sleep(0.5 * has_pauses)
        redispatch(connection, device_type="cisco_ios")
        output = connection.send_command(COMMAND)
        assert name in output, output
        connection.write_channel("exit\n")
        connection.read_until_pattern("now available", read_timeout=60)
        redispatch(connection, device_type="terminal_server")


def _run_netmiko(ssh_ports: list[int], has_pauses: bool) -> None:
    routers = [(port, name) for unit, port in enumerate(ssh_ports) for name in _list_names(unit).values()]
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(lambda router: _run_netmiko_on_router(router[0], router[1], has_pauses), routers))


def run(folder: Path) -> None:
    """Report the better of two runs of each side, which take turns."""
    parent_pipe, child_pipe = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve_devices, args=(child_pipe,))
    process.start()
    try:
        ssh_ports = parent_pipe.recv()
        with Site(folder) as site:
            (folder / "daemons/master/var/cache/salt/master/proc").mkdir(parents=True)
            _write_pillar(site, ssh_ports)
            sides = [partial(_run_pack, site)]
            sides += [partial(_run_netmiko, ssh_ports, has_pauses) for has_pauses in (True, False)]
            rounds = [list(map(elapsed_seconds, sides)) for _ in range(2)]
    finally:
        parent_pipe.send(None)
        process.join(120)
    pack_seconds, documented_seconds, tuned_seconds = map(min, zip(*rounds, strict=True))

    def format_figures(seconds: float) -> str:
        return f"{pack_seconds:.1f} s against netmiko's {seconds:.1f} s: {pack_seconds / seconds:.2f}x"

    is_met = pack_seconds / documented_seconds <= 0.5
    report("200 routers, netmiko as documented", format_figures(documented_seconds), "0.5x", is_met)
    report("200 routers, netmiko without pauses", format_figures(tuned_seconds))
