"""The kept connection beside a login per call and netmiko, and the cost of an unchanged highstate."""

from __future__ import annotations

import multiprocessing
import os
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection as Pipe
from pathlib import Path
from typing import Any

import salt.client
import salt.version
from netmiko import ConnectHandler

from benchmarks.measure import faster, median_ms, report, side_by_side
from benchmarks.modules import relogin
from estate_lab.nodegrid.device import Device
from estate_lab.nodegrid.server import Emulator
from estate_lab.site import Site, write_yaml
from saltext_estate.nodegrid.api import Nodegrid
from saltext_estate.nodegrid.transport.connection import Connection

PASSWORD = "benchmark-only"
COMMAND = "show /system/about"
PORT_SETTINGS = {
    "description": "rack # 4",
    "baud_rate": 115200,
    "parity": "Even",
    "stop_bits": 2,
    "multisession": False,
}


def _serve(pipe: Pipe, ports: int) -> None:
    with Emulator() as emulator:
        device = emulator.add(Device(password=PASSWORD, ports=ports))
        pipe.send(device.port)
        while pipe.recv():
            pipe.send((device.logins, device.count("export_settings")))


@contextmanager
def unit(folder: Path, ports: int = 4) -> Iterator[tuple[dict[str, Any], Callable[[], tuple[int, int]]]]:
    """A device in a process of its own. Yields its pillar, and a way to count its logins and exports."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs, ports))
    process.start()

    def counters() -> tuple[int, int]:
        ours.send(True)
        logins, exports = ours.recv()
        return logins, exports

    login = {"proxytype": "nodegrid", "host": "127.0.0.1", "username": "admin", "password": PASSWORD}
    try:
        yield (
            login
            | {"port": ours.recv(), "known_hosts": str(folder / "known_hosts"), "ssh_config": os.devnull},
            counters,
        )
    finally:
        ours.send(False)
        process.join(30)


def _baseline_arguments(proxy: dict[str, Any]) -> tuple[str, int, str, str]:
    return COMMAND, proxy["port"], PASSWORD, proxy["known_hosts"]


def direct(folder: Path) -> None:
    with unit(folder) as (proxy, _):
        connection = Connection(folder, "direct", forks=False)
        device = Nodegrid(connection, proxy, {}, None, lambda *_: None, lambda: None)

        def with_login() -> None:
            device.cli(COMMAND)
            connection.close()

        own_login = median_ms(with_login, 30)
        ours = median_ms(partial(device.cli, COMMAND), 2000)
        connection.close()
        baseline = median_ms(partial(relogin.cli, *_baseline_arguments(proxy)), 30)
        options = {key: proxy[key] for key in ("host", "port", "username", "password")}
        with ConnectHandler(device_type="zpe_nodegrid", **options) as netmiko:
            theirs = median_ms(partial(netmiko.send_command, COMMAND), 50)
    faster("open connection, against a login per call", ours, baseline, 100)
    faster("open connection, against our own login per call", ours, own_login)
    faster("open connection, against netmiko", ours, theirs, 20)


def _call(client: Any, minion: str, function: str, *args: object) -> Any:
    ret = client.cmd(minion, function, args, timeout=300, full_return=True)[minion]
    if ret["retcode"]:
        raise RuntimeError(f"{minion} {function}: {ret['ret']}")
    return ret["ret"]


class Highstate:
    """Unchanged runs: the whole job and our state alone in milliseconds, and what the device counted."""

    def __init__(self, client: Any, minion: str, counters: Callable[[], tuple[int, int]]) -> None:
        _call(client, minion, "state.apply")
        before = counters()
        durations = []

        def unchanged() -> None:
            states = _call(client, minion, "state.apply").values()
            if any(state["changes"] for state in states):
                raise RuntimeError(f"{minion} changed on a second run")
            durations.append(sum(state["duration"] for state in states))

        self.job = median_ms(unchanged, 7)
        self.states = statistics.median(durations)
        self.logins, self.exports = counters()[0] - before[0], (counters()[1] - before[1]) / len(durations)


def through_salt(folder: Path) -> None:
    options = {"module_dirs": [str(Path(relogin.__file__).parent)]}
    with (
        unit(folder, 100) as small,
        unit(folder, 1000) as large,
        Site(folder / "site", options=options) as site,
    ):
        proxies = {"kept": (small, 100), "large": (large, 1000), "forks": (small, 0)}
        write_yaml(site.pillar / "top.sls", {"base": {name: [name] for name in proxies}})
        site.start_master()
        for name, ((proxy, _), ports) in proxies.items():
            settings = {f"devices/ttyS{port}/access": dict(PORT_SETTINGS) for port in range(1, ports + 1)}
            write_yaml(site.pillar / f"{name}.sls", {"proxy": proxy, "nodegrid": {"settings": settings}})
            site.start_proxy(name, {"multiprocessing": name == "forks"})
        site.wait_for(list(proxies))
        with salt.client.get_local_client(str(site.root / "etc/master")) as client:
            jobs = (
                ("kept", "nodegrid.cli", COMMAND),
                ("kept", "test.true"),
                ("forks", "relogin.cli", *_baseline_arguments(small[0])),
                ("forks", "nodegrid.cli", COMMAND),
            )
            kept, floor, baseline, own = side_by_side(5, 9, *(partial(_call, client, *job) for job in jobs))
            faster("LocalClient, against a login per call", kept, baseline, 5)
            faster("LocalClient, against our own login per call", kept, own)
            faster("LocalClient, against test.true, which does nothing", kept, floor)
            few, many = Highstate(client, "kept", small[1]), Highstate(client, "large", large[1])
    report("unchanged highstate of 500: new logins", str(few.logins), "0", few.logins == 0)
    report("unchanged highstate of 500: exports of its 1 section", f"{few.exports:g}", "1", few.exports <= 1)
    for what, long, short in (("whole job", many.job, few.job), ("states alone", many.states, few.states)):
        figures = f"{long:.0f} ms against {short:.0f} ms: {long / short:.1f}x"
        report(f"unchanged highstate, 5,000 against 500: {what}", figures, "10x at most", long <= 10 * short)


def run(folder: Path) -> None:
    direct(folder)
    through_salt(folder)
