"""Measures how a saved plan grows with the fleet, and what checking against one adds to an apply."""

from __future__ import annotations

import gc
import os
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import salt.config

import saltext_estate
from benchmarks.measure import column_medians, elapsed_seconds, report
from estate_lab.nodegrid.device import Device
from estate_lab.nodegrid.server import Emulator
from estate_lab.site import Site, write_yaml
from saltext_estate.core.output.results import runner_return
from saltext_estate.core.plan import context, enforcement
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.fingerprints import load_or_create_key
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.plan.result import Result
from saltext_estate.estate.output import terminal
from saltext_estate.estate.pillar_snapshot import PillarSnapshot
from saltext_estate.estate.plan import pins, plan_file
from saltext_estate.estate.plan.runner import read_plan, run_show
from saltext_estate.estate.plan.saved_plan import PlannedScope, SavedPlan
from saltext_estate.estate.rows import build_report, build_row

_SYSTEM = "nodegrid"
_CHANGES_PER_DEVICE = 50
_ROUNDS = 3
_MAX_GROWTH = 12
_APPLY_ROUNDS = 7
_APPLIED_DEVICES = 20
_DEVICE_LATENCY = 0.02  # seconds before each reply
_PASSWORD = "benchmark-only"

Settings = dict[str, dict[str, str]]  # by path, and then by field


def _desired_settings(name: str) -> Settings:
    """Return a device's settings. The last value is its own, and all devices share the others."""
    values = [*(f"shared-{number}" for number in range(_CHANGES_PER_DEVICE - 1)), name]
    return {f"/settings/hosts/192.0.2.{number}": {"alias": value} for number, value in enumerate(values, 1)}


def _write_pillar(site: Site, ports: dict[str, int]) -> None:
    write_yaml(site.pillar / "top.sls", {"base": {name: [name] for name in ports}})
    login = {"proxytype": "nodegrid", "host": "127.0.0.1", "password": _PASSWORD, "ssh_config": os.devnull}
    for name, port in ports.items():
        proxy = login | {"username": "admin", "port": port, "known_hosts": str(site.root / "known_hosts")}
        pillar = {"proxy": proxy, "nodegrid": {"settings": _desired_settings(name)}}
        write_yaml(site.pillar / f"{name}.sls", pillar)


class _SimulatedFleet:
    """A master with the pillar and the dry runs' results of many devices, none of which is contacted."""

    def __init__(self, site: Site, device_count: int) -> None:
        names = [f"con-{number:04}" for number in range(device_count)]
        _write_pillar(site, dict.fromkeys(names, 22))
        self.path = site.root / "plan.json"
        self._opts = salt.config.master_config(str(site.root / "etc/master"))
        Path(self._opts["pki_dir"], "minions").mkdir(parents=True, exist_ok=True)
        self._key = load_or_create_key(self._opts["cachedir"])
        self._snapshot = PillarSnapshot(self._opts)
        with context.activate(context.PlanContext(self._key)):
            self._results = {name: self._record_changes(name) for name in names}

    @staticmethod
    def _record_changes(name: str) -> Result:
        recorder = Recorder(_SYSTEM, name, dry_run=True)
        for path, fields in _desired_settings(name).items():
            attributes = {field: describe_change("", value) for field, value in fields.items()}
            recorder.update("setting", path, attributes, path=[path])
        return recorder.result()

    def save(self) -> None:
        """Do what ``estate.plan save=`` does once the devices have answered."""
        rows = []
        scopes = []
        for name, result in self._results.items():
            rows.append(build_row(_SYSTEM, _SYSTEM, name, {name: result}, dry_run=True))
            scopes.append(PlannedScope.from_result(_SYSTEM, _SYSTEM, name, name, result))
        plan = SavedPlan(self.path, build_report(rows, dry_run=True), "now", "bench", [], scopes=scopes)
        plan.pins = pins.compute(self._snapshot, scopes, [])
        plan.pack_version = saltext_estate.__version__
        plan_file.write(plan, self._key)

    def show(self) -> None:
        """Do what ``estate.show html=`` does, and format its return for the terminal."""
        shown = run_show(self._opts, str(self.path), str(self.path.with_suffix(".html")))
        terminal.render(runner_return({}, lambda: shown), {})

    def check(self) -> None:
        """Read and authenticate the plan, compare its pins, and check each device's changes against it."""
        plan = read_plan(self._opts, str(self.path))
        pins.require_current(plan, self._snapshot, [_SYSTEM])
        for name, result in self._results.items():
            enforcement.check(result.changes, plan.allowed_by_host[name])


def _cpu_seconds(call: Callable[[], None]) -> float:
    gc.collect()
    start = time.process_time()
    call()
    return time.process_time() - start


def _peak_mib(call: Callable[[], None]) -> float:
    tracemalloc.start()
    call()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes / 2**20


def _report_growth(quantity: str, unit: str, small: float, large: float) -> None:
    figures = f"{large:.2f} {unit} against {small:.2f} {unit}: {large / small:.1f}x"
    label = f"1,000 devices against 100: {quantity}"
    report(label, figures, f"at most {_MAX_GROWTH}x", large <= _MAX_GROWTH * small)


def measure_growth(folder: Path) -> None:
    """Report how the file, and the work to save, show and check it, grow from 100 devices to 1,000."""
    with Site(folder / "small") as small_site, Site(folder / "large") as large_site:
        fleets = [_SimulatedFleet(small_site, 100), _SimulatedFleet(large_site, 1000)]
        gc.freeze()  # so that collections during the small fleet's work do not scan the large one's data
        for step in ("save", "show", "check"):
            calls = [getattr(fleet, step) for fleet in fleets]
            times = column_medians([list(map(_cpu_seconds, calls)) for _ in range(_ROUNDS)])
            _report_growth(f"CPU time to {step}", "s", *times)
            _report_growth(f"peak memory to {step}", "MiB", *map(_peak_mib, calls))
        gc.unfreeze()
        _report_growth("size of the file", "MiB", *(fleet.path.stat().st_size / 2**20 for fleet in fleets))


def _run_runner(site: Site, exit_code: int, *arguments: str) -> None:
    result = site.run("salt-run", *arguments)
    if result.returncode != exit_code:
        raise RuntimeError(f"{' '.join(arguments)}: {result.stdout}{result.stderr}")


def _time_stage(site: Site, devices: list[Device], with_plan: bool) -> float:
    """Undo the settings and plan them, and return the seconds that ``estate.stage`` then takes."""
    for device in devices:
        for path in _desired_settings(""):
            device.settings[path] = {"hostname": "host", "alias": ""}
    plan = site.root / "plan.json"
    _run_runner(site, 3, "estate.plan", f"save={plan}")  # each time, since a plan is applied only once
    arguments = [f"plan={plan}"] if with_plan else []
    seconds = elapsed_seconds(lambda: _run_runner(site, 0, "estate.stage", _SYSTEM, *arguments))
    if not all(device.settings[path]["alias"] for device in devices for path in _desired_settings("")):
        raise RuntimeError("estate.stage did not change every setting.")
    return seconds


def measure_overhead(folder: Path) -> None:
    """Report the time of an apply to emulated devices with a saved plan, against one without."""
    with Site(folder) as site, Emulator() as emulator:
        devices: dict[str, Device] = {}
        for number in range(_APPLIED_DEVICES):
            name = f"con-{number:04}"
            devices[name] = emulator.add(Device(name, password=_PASSWORD, ports=4))
            devices[name].faults.latency = _DEVICE_LATENCY
        _write_pillar(site, {name: device.port for name, device in devices.items()})
        site.start_master()
        unchecked, checked = column_medians(
            [_time_stage(site, list(devices.values()), with_plan) for with_plan in (False, True)]
            for _ in range(_APPLY_ROUNDS)
        )
    figures = f"{checked:.1f} s against {unchecked:.1f} s: {checked / unchecked - 1:+.1%}"
    label = f"estate.stage of {_APPLIED_DEVICES} devices, with plan= against without"
    report(label, figures, "under +10%", checked < 1.1 * unchecked)


def run(folder: Path) -> None:
    """Measure the growth of a saved plan, and then what it adds to an apply."""
    measure_growth(folder / "growth")
    measure_overhead(folder / "overhead")
