"""The Nodegrid lab: a master, and an emulated device and a proxy for each Nodegrid in the pillar."""

from __future__ import annotations

import glob
import hashlib
import ipaddress
import json
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import salt.config
import salt.pillar

from estate_lab import PrintLine, ssh_routes
from estate_lab.nodegrid.device import Device
from estate_lab.nodegrid.server import Emulator
from estate_lab.site import Site, write_yaml
from saltext_estate.core.config import secrets, validation
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import file_io
from saltext_estate.estate.pillar_checks import runner, validate
from saltext_estate.nodegrid import pillar as nodegrid
from saltext_estate.nodegrid.config import ProxyConfig
from saltext_estate.nodegrid.provider import DEVICES

from . import nodegrid_sample
from .story import run_and_show

log = logging.getLogger(__name__)

# The emulated devices take their model and firmware version from here, in turn.
MODELS_AND_VERSIONS = (("NSC-T48R", "5.8.2"), ("NSC-T48R", "5.10.4"), ("NSR", "6.0.11"))


def routed_emulator(root: Path, host_names: Mapping[Device, list[str]]) -> Emulator:
    """
    Return an emulator whose devices the site's ``ssh`` connects to.

    ``host_names`` holds each device's DNS names, which keep reaching it when its address changes.
    """

    def write_routes(routes: list[tuple[Device, int]]) -> None:
        table: dict[str, dict[int, int]] = {}
        for device, loopback_port in routes:
            for host in (device.host, *host_names.get(device, ())):
                table.setdefault(host.lower(), {})[device.port] = loopback_port
        file_io.write_atomic(root / "routes.json", json.dumps(table).encode())

    ssh_routes.install_wrappers(root)
    return Emulator(write_routes)


@contextmanager
def add_to_site(
    site: Site, pillars: Mapping[str, Any], proxies: Collection[str]
) -> Iterator[tuple[Emulator, dict[str, Device]]]:
    """Start an emulated device for each id in ``pillars``, and a proxy for each id in ``proxies``."""
    host_names: dict[Device, list[str]] = {}
    with routed_emulator(site.root, host_names) as emulator:
        devices = {}
        for index, (name, pillar) in enumerate(pillars.items()):
            proxy = nodegrid.load_proxy(pillar["proxy"], _fake_secret)
            model, version = MODELS_AND_VERSIONS[index % len(MODELS_AND_VERSIONS)]
            device = _create_device(name, proxy, model, version)
            devices[name] = device
            host_names[device] = [
                endpoint.host for endpoint in proxy.endpoints if not _is_ip_address(endpoint.host)
            ]
            log.debug("Emulating %s as %s %s at %s port %d", name, model, version, device.host, device.port)
            emulator.add(device)
            if name in proxies:
                site.start_proxy(name, _write_fake_sdb_profiles(site.root / "daemons" / name, pillar))
        yield emulator, devices


@contextmanager
def running(
    root: Path,
    print_line: PrintLine,
    *,
    pillar: Path | None = None,
    ids: Sequence[str] = (),
    options: Mapping[str, Any] | None = None,
) -> Iterator[tuple[Site, dict[str, Device]]]:
    """
    Start the lab in ``root``, and yield the site and its devices once the proxies answer.

    ``pillar`` is the user's pillar folder, to use instead of the sample. ``ids`` adds devices that its top
    file matches only by pattern. ``options`` go to every daemon.
    """
    with Site(root, pillar=pillar, options=options) as site:
        if pillar is None:
            nodegrid_sample.write_pillar(site, 3)
        pillars = device_pillars(site, ids)
        print_line(f"Starting a master, and an emulated Nodegrid and a proxy for {', '.join(pillars)} ...")
        site.start_master()
        with add_to_site(site, pillars, pillars) as (_, devices):
            site.wait_for(list(pillars))
            yield site, devices


def device_pillars(site: Site, ids: Sequence[str] = ()) -> dict[str, Any]:
    """
    Return the pillar of each Nodegrid among ``ids`` and the ids that the top file names literally.

    Raises InputError if the pillar of any of those ids is invalid, or if none is a Nodegrid.
    """
    opts = salt.config.master_config(str(site.root / "etc" / "master"))
    top, errors = salt.pillar.Pillar(opts, {}, "master", "base").get_top()
    if errors:
        raise InputError("\n".join(map(str, errors)))
    pillars = {
        name: validation.to_plain_data(runner.render_minion_pillar(opts, name))
        for name in dict.fromkeys([*ids, *_literal_ids(top)])
    }
    problems = [
        f"{name}: {error}"
        for name, pillar in pillars.items()
        for error in validate.validate_pillar(pillar, None)["errors"]
    ]
    nodegrid_pillars = {name: pillar for name, pillar in pillars.items() if DEVICES.applies(pillar)}
    if problems or not nodegrid_pillars:
        hint = f"{site.pillar}/top.sls names no id with proxytype nodegrid. Name some with --id."
        raise InputError("\n".join(problems) or hint)
    return nodegrid_pillars


def _literal_ids(top: Mapping[str, Any]) -> Iterator[str]:
    """Yield the minion ids that a top file names without wildcards, grains or compound expressions."""
    for target, entries in top.get("base", {}).items():
        matchers = (entry["match"] for entry in entries if isinstance(entry, dict) and "match" in entry)
        if next(matchers, "glob") not in ("glob", "list", "compound"):
            continue
        if not glob.has_magic(target) and " " not in target and "@" not in target:
            yield from target.split(",")


def _is_ip_address(host: str) -> bool:
    with suppress(ValueError):
        return bool(ipaddress.ip_address(host))
    return False


def _create_device(name: str, proxy: ProxyConfig, model: str, version: str) -> Device:
    """
    Return an emulated device that accepts the login in ``proxy``.

    If ``proxy:previous`` is set, the device starts with that address and password instead, so that a move or
    a new password can be rehearsed.
    """
    endpoint = proxy.endpoints[1] if len(proxy.endpoints) > 1 else proxy.endpoints[0]
    password = endpoint.password or _fake_secret(name)
    device = Device(
        name,
        host=endpoint.host,
        port=endpoint.port or 22,
        password=password,
        model=model,
        version=version,
    )
    device.accepts_any_key = proxy.key_file is not None
    if proxy.username != "admin":
        device.settings[f"/settings/local_accounts/{proxy.username}"] = {"user_group": "admin"}
        device.set_password(proxy.username, password)
    return device


def _fake_secret(seed: str) -> str:
    """Return a secret that depends only on ``seed``, in a format that is also valid as a licence key."""
    digits = hashlib.sha256(seed.encode()).hexdigest().upper()
    return "-".join(digits[start : start + 5] for start in range(0, 20, 5))


def _find_sdb_addresses(data: Any) -> Iterator[str]:
    if secrets.is_sdb_address(data):
        yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _find_sdb_addresses(item)


def _write_fake_sdb_profiles(folder: Path, pillar: Any) -> dict[str, Any]:
    """
    Write a fake secret for each ``sdb://`` address in ``pillar``, and return sdb profiles that serve them.

    In the proxy's configuration, these profiles override the user's, so no real secret store is contacted.
    """
    stores: dict[str, Any] = {}
    for address in _find_sdb_addresses(pillar):
        profile, _, key = address.removeprefix(secrets.SDB_PREFIX).partition("/")
        *parent_keys, leaf_key = key.split(":")
        store = stores.setdefault(profile, {})
        for parent_key in parent_keys:
            store = store.setdefault(parent_key, {})
        store[leaf_key] = _fake_secret(address)
    profiles = {}
    for index, (profile, store) in enumerate(stores.items()):
        path = folder / f"sdb-{index}.yaml"
        write_yaml(path, store)
        profiles[profile] = {"driver": "yaml", "files": [str(path)]}
    return profiles


class _DemoStep(NamedTuple):
    title: str
    command: str
    changes_devices: bool = False
    expected_output: str = ""


_DEMO_STEPS = (
    _DemoStep("Check all pillar before anything is touched", "salt-run estate.validate"),
    _DemoStep("The vendor's commands work as before", "salt '*' nodegrid.ping"),
    _DemoStep("", "salt '*' nodegrid.cli 'show /settings/license'"),
    _DemoStep("", "salt '*' nodegrid.get_system_about"),
    _DemoStep("Devices have grains", "salt -G nodegrid:model:NSR grains.get nodegrid"),
    _DemoStep("A dry run shows old and new values", "salt '*' state.apply test=True --state-output=changes"),
    _DemoStep("The real run", "salt '*' state.apply --state-output=terse", changes_devices=True),
    _DemoStep("A second run changes nothing", "salt '*' state.apply --state-output=terse"),
)
_CONSOLE_STEPS = (
    _DemoStep(
        "Find a router by the name of its port", "salt-run nodegrid.find core-2", expected_output="ttyS2"
    ),
    _DemoStep(
        "Log in to every core router's console",
        "salt-run nodegrid.console 'core-*' 'show version'",
        expected_output="3 of 3",
    ),
    _DemoStep("Cycle a router's power", "salt con-1 nodegrid.outlet edge-1 cycle", expected_output="Cycled"),
    _DemoStep(
        "The port's log has its boot",
        "salt con-1 nodegrid.port_log edge-1 lines=5",
        expected_output="Bootstrap",
    ),
    _DemoStep("History has both", "salt-run estate.history", expected_output="con-1:outlet:edge-1"),
)


def run_demo(lab: tuple[Site, dict[str, Device]], print_line: PrintLine) -> None:
    """Show queries, a highstate, consoles and power, checking that only the real run writes settings."""
    site, devices = lab
    _run_steps(site, devices, print_line, _DEMO_STEPS)
    logins = ", ".join(f"{name} {device.logins}" for name, device in devices.items())
    print_line(f"\nSSH logins in all: {logins}. A new firewall rule is proved by a second one.")
    _run_steps(site, devices, print_line, _CONSOLE_STEPS)


def _run_steps(
    site: Site, devices: Mapping[str, Device], print_line: PrintLine, steps: Sequence[_DemoStep]
) -> None:
    for step in steps:
        generations_before = [device.generation for device in devices.values()]
        if step.expected_output not in run_and_show(site, print_line, step.title, step.command):
            raise EstateError(f"That command did not print {step.expected_output}.")
        for device, generation in zip(devices.values(), generations_before, strict=True):
            has_changed = device.generation != generation
            if has_changed != step.changes_devices:
                verb = "changed" if has_changed else "did not change"
                raise EstateError(f"That command {verb} {device.name}.")
