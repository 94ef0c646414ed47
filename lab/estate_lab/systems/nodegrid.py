"""A site with one emulated device and one proxy for each Nodegrid in a pillar."""

from __future__ import annotations

import glob
import hashlib
import ipaddress
import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import salt.config
import salt.pillar

from estate_lab import ssh_routes
from estate_lab.nodegrid.device import Device
from estate_lab.nodegrid.server import Emulator
from estate_lab.site import Site, write_yaml
from saltext_estate.core.config import secrets, validation
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import file_io
from saltext_estate.estate.pillar_checks import runner, validate
from saltext_estate.nodegrid import pillar as nodegrid
from saltext_estate.nodegrid.config import ProxyConfig

from . import nodegrid_sample
from .story import run_and_show

UNITS = (("NSC-T48R", "5.8.2"), ("NSC-T48R", "5.10.4"), ("NSR", "6.0.11"))


def routed_emulator(root: Path, names: Mapping[Device, list[str]]) -> Emulator:
    """An emulator that the site's ssh leads to. ``names`` follow a device wherever it moves."""

    def publish(routes: list[tuple[Device, int]]) -> None:
        table: dict[str, dict[int, int]] = {}
        for device, port in routes:
            for host in (device.host, *names.get(device, ())):
                table.setdefault(host.lower(), {})[device.port] = port
        file_io.write_atomic(root / "routes.json", json.dumps(table).encode())

    ssh_routes.install(root)
    return Emulator(publish)


@contextmanager
def add_to_site(
    site: Site, pillars: Mapping[str, Any], proxies: Collection[str]
) -> Iterator[tuple[Emulator, dict[str, Device]]]:
    """An emulated device for each of ``pillars``, and a proxy for those in ``proxies``."""
    names: dict[Device, list[str]] = {}
    with routed_emulator(site.root, names) as emulator:
        units = {}
        for number, (name, data) in enumerate(pillars.items()):
            proxy = nodegrid.load_proxy(data["proxy"], _made_up)
            device = units[name] = _device(name, proxy, *UNITS[number % len(UNITS)])
            names[device] = [one.host for one in proxy.endpoints if not _is_address(one.host)]
            emulator.add(device)
            if name in proxies:
                site.start_proxy(name, _made_up_stores(site.root / "daemons" / name, data))
        yield emulator, units


@contextmanager
def running(
    root: Path,
    say: Callable[[str], None],
    *,
    pillar: Path | None = None,
    ids: Sequence[str] = (),
    options: Mapping[str, Any] | None = None,
) -> Iterator[tuple[Site, dict[str, Device]]]:
    with Site(root, pillar=pillar, options=options) as site:
        if pillar is None:
            nodegrid_sample.write(site, 3)
        pillars = device_pillars(site, ids)
        say(f"Starting a master, and an emulated Nodegrid and a proxy for {', '.join(pillars)} ...")
        site.start_master()
        with add_to_site(site, pillars, pillars) as (_, units):
            site.wait_for(list(pillars))
            yield site, units


def device_pillars(site: Site, ids: Sequence[str] = ()) -> dict[str, Any]:
    """Of ``ids`` and of every id that the top file spells out."""
    opts = salt.config.master_config(str(site.root / "etc" / "master"))
    top, errors = salt.pillar.Pillar(opts, {}, "master", "base").get_top()
    if errors:
        raise InputError("\n".join(map(str, errors)))
    named = [
        name
        for target, body in top.get("base", {}).items()
        for kind in [
            next((item["match"] for item in body if isinstance(item, dict) and "match" in item), "glob")
        ]
        if kind in ("glob", "list", "compound")
        and not glob.has_magic(target)
        and not {" ", "@"} & set(target)
        for name in target.split(",")
    ]
    pillars = {
        name: validation.to_plain_data(runner.render_minion_pillar(opts, name))
        for name in dict.fromkeys([*ids, *named])
    }
    problems = [
        f"{name}: {error}"
        for name, data in pillars.items()
        for error in validate.validate_pillar(data, None)["errors"]
    ]
    found = {name: data for name, data in pillars.items() if nodegrid.applies(data)}
    if problems or not found:
        hint = f"{site.pillar}/top.sls names no id with proxytype nodegrid. Name some with --id."
        raise InputError("\n".join(problems) or hint)
    return found


def _is_address(host: str) -> bool:
    with suppress(ValueError):
        return bool(ipaddress.ip_address(host))
    return False


def _device(name: str, proxy: ProxyConfig, model: str, version: str) -> Device:
    """It starts where ``proxy:previous`` says, so that a move or a new password can be rehearsed."""
    start = proxy.endpoints[:2][-1]
    password = start.password or _made_up(name)
    device = Device(
        name,
        host=start.host,
        port=start.port or 22,
        password=password,
        model=model,
        version=version,
        ports=48,
    )
    device.accepts_any_key = proxy.key_file is not None
    if proxy.username != "admin":
        device.settings[f"/settings/local_accounts/{proxy.username}"] = {"user_group": "admin"}
        device.set_password(proxy.username, password)
    return device


def _made_up(address: str) -> str:
    """A value for a secret, in a shape that also passes for a licence key."""
    digits = hashlib.sha256(address.encode()).hexdigest().upper()
    return "-".join(digits[start : start + 5] for start in range(0, 20, 5))


def _references(data: Any) -> Iterator[str]:
    if secrets.is_sdb_address(data):
        yield data
    elif isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _references(item)


def _made_up_stores(folder: Path, pillar: Any) -> dict[str, Any]:
    """sdb profiles that outrank the user's, so that no real secret store is asked."""
    stores: dict[str, Any] = {}
    for address in _references(pillar):
        profile, _, key = address.removeprefix(secrets.SDB_PREFIX).partition("/")
        *parents, last = key.split(":")
        store = stores.setdefault(profile, {})
        for parent in parents:
            store = store.setdefault(parent, {})
        store[last] = _made_up(address)
    for number, store in enumerate(stores.values()):
        write_yaml(folder / f"sdb-{number}.yaml", store)
    return {
        profile: {"driver": "yaml", "files": [str(folder / f"sdb-{number}.yaml")]}
        for number, profile in enumerate(stores)
    }


# What it shows, the command, and whether it writes to the devices.
STORY = (
    ("Check all pillar before anything is touched", "salt-run estate.validate", False),
    ("The vendor's commands work as before", "salt '*' nodegrid.ping", False),
    ("", "salt '*' nodegrid.cli 'show /settings/license'", False),
    ("", "salt '*' nodegrid.get_system_about", False),
    ("Devices have grains", "salt -G nodegrid:model:NSR grains.get nodegrid", False),
    ("A dry run shows old and new values", "salt '*' state.apply test=True --state-output=changes", False),
    ("The real run", "salt '*' state.apply --state-output=terse", True),
    ("A second run changes nothing", "salt '*' state.apply --state-output=terse", False),
)


def run_demo(lab: tuple[Site, dict[str, Device]], say: Callable[[str], None]) -> None:
    """The devices are the witnesses: a command that fails, or writes when it should not, ends the demo."""
    site, devices = lab
    for title, command, writes in STORY:
        before = [device.generation for device in devices.values()]
        run_and_show(site, say, title, command)
        for device, generation in zip(devices.values(), before, strict=True):
            if (device.generation != generation) != writes:
                raise EstateError(f"That command {'did not change' if writes else 'changed'} {device.name}.")
    logins = ", ".join(f"{name} {device.logins}" for name, device in devices.items())
    say(f"\nSSH logins in all: {logins}. A new firewall rule is proved by a second one.")
