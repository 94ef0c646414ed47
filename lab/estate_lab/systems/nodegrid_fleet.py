"""A site with a fleet of factory-fresh Nodegrids in two places, one of them behind a gateway minion."""

from __future__ import annotations

import csv
import hashlib
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from estate_lab import control
from estate_lab.nodegrid.device import Device
from estate_lab.nodegrid.terminal.maintenance import IMAGE_MAGIC
from estate_lab.site import Site, write_yaml
from saltext_estate.core.config.diagnostics import did_you_mean

from .nodegrid import UNITS, routed_emulator

GATEWAY = "gw-lon"

_SHIPPED, _CURRENT, _NEXT = "5.8.2", "5.10.4", "6.0.11"


def _image(site: Site, version: str) -> dict[str, str]:
    name, content = f"Nodegrid_v{version}.iso", IMAGE_MAGIC + version.encode()
    (site.root / "files" / name).write_bytes(content)
    return {"version": version, "image": f"salt://{name}", "sha256": hashlib.sha256(content).hexdigest()}


def _write_pillar(site: Site, pilot: str) -> None:
    shared = {
        "/settings/network_settings": {"global_dns_servers": "192.0.2.53 198.51.100.53"},
        "/settings/local_accounts/oncall": {"password": secrets.token_urlsafe(12), "user_group": "admin"},
    }
    groups = {
        "ams": {"nodegrid": {"settings": {"/settings/date_and_time": {"zone": "europe|amsterdam"}}}},
        "lon": {
            "nodegrid": {
                "gateway": GATEWAY,
                "settings": {"/settings/date_and_time": {"zone": "europe|london"}},
            }
        },
    }
    defaults = {"proxy": {"username": "admin"}, "nodegrid": {"settings": shared}}
    waves = [{"name": "pilot", "hosts": pilot}, {"name": "rest", "hosts": "*", "batch": "25%"}]
    fleet = {"backups": str(site.root / "backups"), "upgrade": {"waves": waves}}
    write_yaml(site.pillar / "groups.yaml", {"defaults": defaults, "groups": groups})
    write_yaml(site.pillar / "master.sls", {"nodegrid": {"fleet": fleet}})
    write_yaml(site.pillar / "firmware.sls", {"nodegrid": {"firmware": _image(site, _CURRENT)}})
    write_yaml(site.root / "next-firmware.sls", {"nodegrid": {"firmware": _image(site, _NEXT)}})
    write_yaml(site.pillar / "top.sls", {"base": {"master": ["master"], "con-*": ["firmware"]}})
    (site.pillar / "consoles.csv").write_text("id,host\n")


def _write_export(path: Path, names: list[str]) -> None:
    """As a spreadsheet saves it in much of Europe."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        rows = csv.writer(file, delimiter=";")
        rows.writerows([["Console servers", "", "", "", ""], [""] * 5])
        rows.writerow(
            ["ID", "Host", "Password", "Groups", "nodegrid:settings:/settings/network_settings:hostname"]
        )
        for name in names:
            rows.writerow([name, f"{name}.lab.invalid", secrets.token_hex(8), name.split("-")[1], name])


@contextmanager
def running(
    root: Path, say: Callable[[str], None], *, devices: int, options: Mapping[str, Any] | None = None
) -> Iterator[tuple[Site, dict[str, Device]]]:
    in_london = devices // 4
    names = [f"con-ams-{n:03}" for n in range(1, devices - in_london + 1)]
    names += [f"con-lon-{n:03}" for n in range(1, in_london + 1)]
    inventory = {"file": str(root / "pillar/consoles.csv"), "groups_file": str(root / "pillar/groups.yaml")}
    master = {"ext_pillar": [{"nodegrid": inventory}, {"nodegrid_gateway": "gw-*"}]}
    with Site(root, options=options, master_options=master) as site, routed_emulator(root, {}) as emulator:
        _write_pillar(site, names[0])
        _write_export(root / "export.csv", names)
        say(f"Starting a master, the gateway {GATEWAY}, and {devices} emulated Nodegrids ...")
        site.start_master()
        site.start_local_minion(GATEWAY)
        units = {}
        for number, name in enumerate(names):
            model = UNITS[number % len(UNITS)][0]
            units[name] = Device(
                name, host=f"{name}.lab.invalid", port=22, model=model, version=_SHIPPED, ports=16
            )
            units[name].upgrade_seconds = 1
            emulator.add(units[name])

        def act(name: str, action: str) -> str:
            if name not in units:
                return f"There is no unit {name}.{did_you_mean(name, units)}"
            if action == "fail-upgrade":
                units[name].faults.upgrade_fails = True
            elif action == "replace":
                emulator.call(units[name].replace_unit)
            else:
                emulator.call(units[name].power, action == "on")
            return ""

        site.wait_for([GATEWAY])
        with control.serving(root, act):
            yield site, units
