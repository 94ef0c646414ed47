"""Each Nodegrid figure beside its baseline, from one run. Exits 1 if a target is missed."""

from __future__ import annotations

import multiprocessing
import os
import platform
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection as Pipe
from pathlib import Path
from typing import Any

import salt.client
import salt.version
from netmiko import ConnectHandler

from estate_lab.nodegrid.device import Device
from estate_lab.nodegrid.server import Emulator
from estate_lab.site import Site, write_yaml
from saltext_estate.nodegrid.api import Nodegrid
from saltext_estate.nodegrid.connection import Connection

PASSWORD = "benchmark-only"
COMMAND = "show /system/about"
PORT_SETTINGS = {
    "description": "rack # 4",
    "baud_rate": 115200,
    "parity": "Even",
    "stop_bits": 2,
    "multisession": False,
}
missed: list[str] = []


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


def median_ms(call: Callable[[], object], times: int) -> float:
    call()
    samples = []
    for _ in range(times):
        start = time.perf_counter()
        call()
        samples.append((time.perf_counter() - start) * 1000)
    return statistics.median(samples)


def report(what: str, figures: str, target: str, met: bool) -> None:
    print(f"{what:<46} {figures:<38} target {target:<7} {'met' if met else 'MISSED'}", flush=True)
    missed.extend([] if met else [what])


def faster(what: str, ours: float, baseline: float, times: int) -> None:
    report(
        what,
        f"{ours:.2f} ms against {baseline:.1f} ms: {baseline / ours:.1f}x",
        f"{times}x",
        baseline / ours >= times,
    )


def direct(folder: Path) -> None:
    with unit(folder) as (proxy, _):
        connection = Connection(folder, "direct")
        device = Nodegrid(connection, proxy, {}, None, lambda *_: None, lambda: None)

        def with_login() -> None:
            device.cli(COMMAND)
            connection.close()

        login = median_ms(with_login, 30)
        ours = median_ms(partial(device.cli, COMMAND), 2000)
        connection.close()
        options = {key: proxy[key] for key in ("host", "port", "username", "password")}
        with ConnectHandler(device_type="zpe_nodegrid", **options) as netmiko:
            theirs = median_ms(partial(netmiko.send_command, COMMAND), 50)
    faster("open connection, against a login per call", ours, login, 100)
    faster("open connection, against netmiko", ours, theirs, 20)


def _call(client: Any, minion: str, function: str, *args: str) -> Any:
    ret = client.cmd(minion, function, args, timeout=300, full_return=True)[minion]
    if ret["retcode"]:
        raise RuntimeError(f"{minion} {function}: {ret['ret']}")
    return ret["ret"]


def _highstate(client: Any, minion: str, counters: Callable[[], tuple[int, int]]) -> tuple[float, int, float]:
    """Milliseconds of an unchanged run, new logins, and exports a run."""
    _call(client, minion, "state.apply")
    logins, exports = counters()

    def unchanged() -> None:
        if any(state["changes"] for state in _call(client, minion, "state.apply").values()):
            raise RuntimeError(f"{minion} changed on a second run")

    elapsed = median_ms(unchanged, 5)
    return elapsed, counters()[0] - logins, (counters()[1] - exports) / 6


def through_salt(folder: Path) -> None:
    with unit(folder, 100) as small, unit(folder, 1000) as large, Site(folder / "site") as site:
        # With Salt's default of a process for each job, every call logs in, as the vendor's proxy does.
        proxies = {"kept": (small, 100), "large": (large, 1000), "per-call": (small, 0)}
        write_yaml(site.pillar / "top.sls", {"base": {name: [name] for name in proxies}})
        site.start_master()
        for name, ((proxy, _), ports) in proxies.items():
            settings = {f"devices/ttyS{port}/access": dict(PORT_SETTINGS) for port in range(1, ports + 1)}
            write_yaml(site.pillar / f"{name}.sls", {"proxy": proxy, "nodegrid": {"settings": settings}})
            site.start_proxy(name, {"multiprocessing": name == "per-call"})
        site.wait_for(list(proxies))
        with salt.client.get_local_client(str(site.root / "etc/master")) as client:
            kept, per_call = (
                median_ms(partial(_call, client, name, "nodegrid.cli", COMMAND), 30)
                for name in ("kept", "per-call")
            )
            faster("LocalClient, against a login per call", kept, per_call, 5)
            (few, logins, exports), (many, _, _) = (
                _highstate(client, "kept", small[1]),
                _highstate(client, "large", large[1]),
            )
    report("unchanged highstate, 500 settings: logins", f"{logins}", "0", logins == 0)
    report("unchanged highstate, 500 settings: exports", f"{exports:g} for 1 section", "1", exports <= 1)
    report(
        "unchanged highstate, 5,000 against 500",
        f"{many:.0f} ms against {few:.0f} ms: {many / few:.1f}x",
        "<= 10x",
        many <= 10 * few,
    )


def main() -> int:
    print(f"Salt {salt.version.__version__}, Python {platform.python_version()}, {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory(prefix="estate-bench-") as folder:
        direct(Path(folder))
        through_salt(Path(folder))
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
