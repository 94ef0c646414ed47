"""Compares ``nodegrid.console`` with netmiko's terminal server driver, on 200 routers behind 50 units."""

from __future__ import annotations

import json
import multiprocessing
import os
import subprocess
import sys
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


def _run_netmiko_on_router(ssh_port: int, name: str) -> None:
    """Follow netmiko's recipe for a terminal server, but wait for each prompt instead of sleeping."""
    login = {"host": "127.0.0.1", "port": ssh_port, "username": "admin", "password": PASSWORD}
    with ConnectHandler(device_type="terminal_server", **login) as connection:
        for prompt, keys in (
            (r"\]# ", f"cd /access/{name}; connect\n"),
            (r"to cli \]", "\n"),
            ("sername:|ogin:", f"{ROUTER_USERNAME}\n"),
            ("assword:", f"{ROUTER_PASSWORD}\n"),
        ):
            connection.read_until_pattern(prompt, read_timeout=60)
            connection.write_channel(keys)
        redispatch(connection, device_type="cisco_ios")
        output = connection.send_command(COMMAND)
        assert name in output, output


def _run_netmiko(ssh_ports: list[int]) -> None:
    routers = [(port, name) for unit, port in enumerate(ssh_ports) for name in _list_names(unit).values()]
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(lambda router: _run_netmiko_on_router(*router), routers))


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
            sides = (partial(_run_pack, site), partial(_run_netmiko, ssh_ports))
            rounds = [list(map(elapsed_seconds, sides)) for _ in range(2)]
    finally:
        parent_pipe.send(None)
        process.join(120)
    pack_seconds, netmiko_seconds = map(min, zip(*rounds, strict=True))
    ratio = pack_seconds / netmiko_seconds
    figures = f"{pack_seconds:.1f} s against netmiko's {netmiko_seconds:.1f} s: {ratio:.2f}x"
    report(
        f"{COMMAND} on {UNITS * ROUTERS_PER_UNIT} routers behind {UNITS} units", figures, "0.5x", ratio <= 0.5
    )
