"""Times the open connection against other ways to call, an unchanged highstate, and checking a plan."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection as Pipe
from pathlib import Path
from typing import Any, NamedTuple

import salt.client
import salt.version
from netmiko import ConnectHandler

from benchmarks.measure import (
    column_medians,
    elapsed_seconds,
    interleaved_medians_ms,
    median_ms,
    report,
    report_speedup,
)
from benchmarks.modules import relogin
from estate_lab.nodegrid.device import Device
from estate_lab.nodegrid.server import Emulator
from estate_lab.site import Site, write_yaml
from saltext_estate.core.plan.context import Allowed
from saltext_estate.core.providers import job_terms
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


class _DeviceCounters(NamedTuple):
    logins: int
    exports: int


class _RemoteDevice(NamedTuple):
    """An emulated device in another process: its ``proxy`` pillar, and a way to read its counters."""

    proxy: dict[str, Any]
    read_counters: Callable[[], _DeviceCounters]


def _serve_device(pipe: Pipe, serial_ports: int) -> None:
    """Emulate a device and send its port. Then answer each True with its counters, until a False arrives."""
    with Emulator() as emulator:
        device = emulator.add(Device(password=PASSWORD, ports=serial_ports))
        pipe.send(device.port)
        while pipe.recv():
            pipe.send((device.logins, device.count("export_settings")))


@contextmanager
def _emulated_device(folder: Path, serial_ports: int = 4) -> Iterator[_RemoteDevice]:
    """Run an emulated device in a process of its own until the block ends."""
    parent_pipe, child_pipe = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=_serve_device, args=(child_pipe, serial_ports)
    )
    process.start()

    def read_counters() -> _DeviceCounters:
        parent_pipe.send(True)
        return _DeviceCounters(*parent_pipe.recv())

    try:
        proxy = {
            "proxytype": "nodegrid",
            "host": "127.0.0.1",
            "username": "admin",
            "password": PASSWORD,
            "port": parent_pipe.recv(),
            "known_hosts": str(folder / "known_hosts"),
            "ssh_config": os.devnull,
        }
        yield _RemoteDevice(proxy, read_counters)
    finally:
        parent_pipe.send(False)
        process.join(30)


def _baseline_arguments(proxy: dict[str, Any]) -> tuple[str, int, str, str]:
    """Return the arguments with which ``relogin.cli`` runs ``COMMAND`` on a device."""
    return COMMAND, proxy["port"], PASSWORD, proxy["known_hosts"]


def _measure_without_salt(folder: Path) -> None:
    with _emulated_device(folder) as (proxy, _):
        connection = Connection(folder, "direct", forks=False)
        device = Nodegrid(connection, proxy, {}, None, lambda *_: None, lambda: None)

        def call_and_log_out() -> None:
            device.cli(COMMAND)
            connection.close()

        pack_relogin_ms = median_ms(call_and_log_out, 30)
        open_connection_ms = median_ms(partial(device.cli, COMMAND), 2000)
        connection.close()
        baseline_ms = median_ms(partial(relogin.cli, *_baseline_arguments(proxy)), 30)
        login = {key: proxy[key] for key in ("host", "port", "username", "password")}
        with ConnectHandler(device_type="zpe_nodegrid", **login) as netmiko:
            netmiko_ms = median_ms(partial(netmiko.send_command, COMMAND), 50)
    report_speedup("open connection, against a login per call", open_connection_ms, baseline_ms, 100)
    report_speedup("open connection, against our own login per call", open_connection_ms, pack_relogin_ms)
    report_speedup("open connection, against netmiko", open_connection_ms, netmiko_ms, 20)


def _measure_checking(folder: Path) -> None:
    """Time a login and 50 changes, with and without a saved plan to check them against."""
    with _emulated_device(folder, 50) as (proxy, _):
        connection = Connection(folder, "checked", forks=False)
        numbers = itertools.count()

        def time_apply(is_checked: bool) -> float:
            description = f"rack {next(numbers)}"
            settings = {f"devices/ttyS{port}/access": {"description": description} for port in range(1, 51)}
            pillar = {"nodegrid": {"settings": settings}}
            device = Nodegrid(connection, proxy, pillar, None, lambda *_: None, lambda: None)
            with job_terms.accept(job_terms.build(None, None), folder):
                changes = device.configure(test=True).changes
            fingerprints = frozenset(value for change in changes for value in change.fingerprints.values())
            terms = job_terms.build(Allowed(fingerprints), None)
            connection.close()

            def apply_checked() -> None:
                with job_terms.accept(terms, folder):
                    device.configure()

            return elapsed_seconds(apply_checked if is_checked else device.configure) * 1000

        checked_ms, unchecked_ms = column_medians([time_apply(True), time_apply(False)] for _ in range(15))
        connection.close()
    overhead = checked_ms / unchecked_ms - 1
    figures = f"{checked_ms:.0f} ms against {unchecked_ms:.0f} ms: {overhead:+.0%}"
    report("apply of 50 changes, checked against a plan", figures, "under 10% more", overhead < 0.1)


def _run_job(client: Any, minion: str, function: str, *args: object) -> Any:
    reply = client.cmd(minion, function, args, timeout=300, full_return=True)[minion]
    if reply["retcode"]:
        raise RuntimeError(f"{minion} {function}: {reply['ret']}")
    return reply["ret"]


class _HighstateCost(NamedTuple):
    job_ms: float
    states_ms: float
    logins: int  # over all runs
    exports_per_run: float


def _measure_unchanged_highstate(client: Any, minion: str, device: _RemoteDevice) -> _HighstateCost:
    """Apply the highstate once, and return the cost of applying it again."""
    _run_job(client, minion, "state.apply")
    before = device.read_counters()
    state_durations = []

    def apply_unchanged() -> None:
        states = _run_job(client, minion, "state.apply").values()
        if any(state["changes"] for state in states):
            raise RuntimeError(f"{minion} changed on a second run")
        state_durations.append(sum(state["duration"] for state in states))

    job_ms = median_ms(apply_unchanged, 7)
    after = device.read_counters()
    return _HighstateCost(
        job_ms=job_ms,
        states_ms=statistics.median(state_durations),
        logins=after.logins - before.logins,
        exports_per_run=(after.exports - before.exports) / len(state_durations),
    )


def _compare_jobs(client: Any, proxy: dict[str, Any]) -> None:
    """Time one command as a job on the proxy that keeps its connection, and on the one that forks."""
    jobs = (
        ("small", "nodegrid.cli", COMMAND),
        ("small", "test.true"),
        ("forking", "relogin.cli", *_baseline_arguments(proxy)),
        ("forking", "nodegrid.cli", COMMAND),
    )
    open_connection_ms, empty_job_ms, baseline_ms, pack_relogin_ms = interleaved_medians_ms(
        5, 9, *(partial(_run_job, client, *job) for job in jobs)
    )
    report_speedup("LocalClient, against a login per call", open_connection_ms, baseline_ms, 5)
    report_speedup("LocalClient, against our own login per call", open_connection_ms, pack_relogin_ms)
    report_speedup("LocalClient, against test.true, which does nothing", open_connection_ms, empty_job_ms)


def _measure_through_salt(folder: Path) -> None:
    options = {"module_dirs": [str(Path(relogin.__file__).parent)]}
    with (
        _emulated_device(folder, 100) as small_device,
        _emulated_device(folder, 1000) as large_device,
        Site(folder / "site", options=options) as site,
    ):
        # Each proxy's device, and the number of serial ports that its pillar configures.
        proxies = {"small": (small_device, 100), "large": (large_device, 1000), "forking": (small_device, 0)}
        write_yaml(site.pillar / "top.sls", {"base": {name: [name] for name in proxies}})
        site.start_master()
        for name, (device, port_count) in proxies.items():
            settings = {
                f"devices/ttyS{port}/access": dict(PORT_SETTINGS) for port in range(1, port_count + 1)
            }
            write_yaml(
                site.pillar / f"{name}.sls", {"proxy": device.proxy, "nodegrid": {"settings": settings}}
            )
            site.start_proxy(name, {"multiprocessing": name == "forking"})
        site.wait_for(list(proxies))
        with salt.client.get_local_client(str(site.root / "etc/master")) as client:
            _compare_jobs(client, small_device.proxy)
            small = _measure_unchanged_highstate(client, "small", small_device)
            large = _measure_unchanged_highstate(client, "large", large_device)
    report("unchanged highstate of 500: new logins", str(small.logins), "0", small.logins == 0)
    exports = small.exports_per_run
    report("unchanged highstate of 500: exports of its 1 section", f"{exports:g}", "1", exports <= 1)
    for part, large_ms, small_ms in (
        ("whole job", large.job_ms, small.job_ms),
        ("states alone", large.states_ms, small.states_ms),
    ):
        figures = f"{large_ms:.0f} ms against {small_ms:.0f} ms: {large_ms / small_ms:.1f}x"
        is_met = large_ms <= 10 * small_ms
        report(f"unchanged highstate, 5,000 against 500: {part}", figures, "10x at most", is_met)


def run(folder: Path) -> None:
    """Measure calls to one device, first from this process and then through a master and proxies."""
    _measure_without_salt(folder)
    _measure_checking(folder)
    _measure_through_salt(folder)
