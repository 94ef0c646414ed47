"""The lab of ``up --devices``: factory-fresh Nodegrids in Amsterdam and, behind a gateway, in London."""

from __future__ import annotations

import csv
import hashlib
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from estate_lab import PrintLine, control
from estate_lab.nodegrid.device import Device
from estate_lab.nodegrid.terminal.maintenance import IMAGE_MAGIC
from estate_lab.site import Site, write_yaml
from saltext_estate.core.config.diagnostics import did_you_mean

from .nodegrid import MODELS_AND_VERSIONS, routed_emulator

GATEWAY = "gw-lon"

_FACTORY_VERSION = "5.8.2"
_PILLAR_VERSION = "5.10.4"
_NEXT_VERSION = "6.0.11"


def _publish_image(site: Site, version: str) -> dict[str, str]:
    """Put a firmware image on the file server, and return the ``nodegrid:firmware`` pillar for it."""
    name = f"Nodegrid_v{version}.iso"
    content = IMAGE_MAGIC + version.encode()
    (site.root / "files" / name).write_bytes(content)
    return {"version": version, "image": f"salt://{name}", "sha256": hashlib.sha256(content).hexdigest()}


def _write_pillar(site: Site, pilot_device: str) -> None:
    """Write the fleet's pillar, with an empty inventory that the tutorial fills."""
    shared_settings = {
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
    defaults = {"proxy": {"username": "admin"}, "nodegrid": {"settings": shared_settings}}
    waves = [{"name": "pilot", "hosts": pilot_device}, {"name": "rest", "hosts": "*", "batch": "25%"}]
    fleet = {"backups": str(site.root / "backups"), "upgrade": {"waves": waves}}
    write_yaml(site.pillar / "groups.yaml", {"defaults": defaults, "groups": groups})
    write_yaml(site.pillar / "master.sls", {"nodegrid": {"fleet": fleet}})
    write_yaml(
        site.pillar / "firmware.sls", {"nodegrid": {"firmware": _publish_image(site, _PILLAR_VERSION)}}
    )
    write_yaml(
        site.root / "next-firmware.sls", {"nodegrid": {"firmware": _publish_image(site, _NEXT_VERSION)}}
    )
    write_yaml(site.pillar / "top.sls", {"base": {"master": ["master"], "con-*": ["firmware"]}})
    (site.pillar / "consoles.csv").write_text("id,host\n")


def _write_spreadsheet_export(path: Path, names: list[str]) -> None:
    """Write the device list as a spreadsheet saves CSV in much of Europe: with a BOM and semicolons."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=";")
        writer.writerows([["Console servers", "", "", "", ""], [""] * 5])
        writer.writerow(
            ["ID", "Host", "Password", "Groups", "nodegrid:settings:/settings/network_settings:hostname"]
        )
        for name in names:
            writer.writerow([name, f"{name}.lab.invalid", secrets.token_hex(8), name.split("-")[1], name])


@contextmanager
def running(
    root: Path, print_line: PrintLine, *, device_count: int, options: Mapping[str, Any] | None = None
) -> Iterator[tuple[Site, dict[str, Device]]]:
    """Start the lab in ``root``, and yield the site and its devices. It obeys ``estate-lab device``."""
    london_count = device_count // 4
    names = [f"con-ams-{number:03}" for number in range(1, device_count - london_count + 1)]
    names += [f"con-lon-{number:03}" for number in range(1, london_count + 1)]
    inventory = {"file": str(root / "pillar/consoles.csv"), "groups_file": str(root / "pillar/groups.yaml")}
    master_options = {"ext_pillar": [{"nodegrid": inventory}, {"nodegrid_gateway": "gw-*"}]}
    with (
        Site(root, options=options, master_options=master_options) as site,
        routed_emulator(root, {}) as emulator,
    ):
        _write_pillar(site, names[0])
        _write_spreadsheet_export(root / "export.csv", names)
        print_line(f"Starting a master, the gateway {GATEWAY}, and {device_count} emulated Nodegrids ...")
        site.start_master()
        site.start_local_minion(GATEWAY)
        devices = {}
        for number, name in enumerate(names):
            model = MODELS_AND_VERSIONS[number % len(MODELS_AND_VERSIONS)][0]
            devices[name] = Device(
                name, host=f"{name}.lab.invalid", port=22, model=model, version=_FACTORY_VERSION
            )
            devices[name].upgrade_seconds = 1
            emulator.add(devices[name])

        def apply_action(name: str, action: str) -> str:
            """Apply an action of ``estate-lab device``. Return an error message, or "" on success."""
            if name not in devices:
                return f"There is no unit {name}.{did_you_mean(name, devices)}"
            if action == "fail-upgrade":
                devices[name].faults.upgrade_fails = True
            elif action == "replace":
                emulator.call(devices[name].replace_unit)
            else:
                emulator.call(devices[name].power, action == "on")
            return ""

        site.wait_for([GATEWAY])
        with control.serving_actions(root, apply_action):
            yield site, devices
