"""Keeps a systemd service with a ``salt-proxy`` for each device in pillar ``nodegrid:proxies``."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import commands, systemd
from saltext_estate.core.plan.edits import Edits, text_of
from saltext_estate.core.runtime import pillar_loader

from .config import Proxies

_UNITS = Path("/etc/systemd/system")
_CONFIGS = Path("/etc/salt/nodegrid-proxies")
_PREFIX = "nodegrid-proxy-"
_HEADER = "# Managed by Salt, from pillar nodegrid:proxies.\n"
_AS_THE_MINION = ("master_port", "publish_port", "transport", "master_finger", "ipv6", "saltenv", "pillarenv")
_UNIT = """\
[Unit]
Description=Salt proxy for the Nodegrid {device}
Wants=network-online.target
After=network-online.target

[Service]
Type=exec
ExecStart={command}
Restart=always
RestartSec=10

[Install]
WantedBy=multi-user.target
"""


def _unit(device: str) -> str:
    return f"{_PREFIX}{device}.service"


def _installed() -> set[str]:
    return {path.stem.removeprefix(_PREFIX) for path in _UNITS.glob(_unit("*"))}


def _declared(pillar: Mapping[str, Any]) -> Proxies:
    own = pillar_loader.require_rendered(pillar, "nodegrid:proxies").get("nodegrid")
    given = own.get("proxies") if isinstance(own, Mapping) else None
    return validation.load_or_raise(Proxies, given, "nodegrid:proxies")


def _program(proxies: Proxies) -> str:
    near = [Path(sys.argv[0]).absolute().parent, Path(sys.executable).parent]
    choices = [*(folder / "salt-proxy" for folder in near), commands.find_program("salt-proxy")]
    for path in [proxies.program] if proxies.program else choices:
        if path and Path(path).is_file() and os.access(path, os.X_OK):
            return str(path)
    raise InputError("pillar nodegrid:proxies:program: salt-proxy was not found. Give its path.")


def _options(device: str, proxies: Proxies, opts: Mapping[str, Any]) -> dict[str, Any]:
    """Salt's proxies would share one key pair and one log."""
    masters = opts.get("master_list") or opts["master"]  # a minion that fails over keeps only one in master
    return {
        "master": masters,
        **({"master_type": "failover"} if opts.get("master_type") == "failover" else {}),
        **{key: opts[key] for key in _AS_THE_MINION if opts.get(key)},
        "pki_dir": f"/etc/salt/pki/nodegrid-proxies/{device}",
        "log_file": f"/var/log/salt/{_PREFIX}{device}",
        **proxies.config,
        **proxies.device_config.get(device, {}),
        "multiprocessing": False,
    }


def _remove(edits: Edits, device: str) -> None:
    unit = _unit(device)
    if (_UNITS / unit).exists():
        edits.do(unit, "installed", None, lambda: systemd.systemctl("disable", "--now", "--", unit))
    edits.file(_CONFIGS / device / "proxy", None, show=False)
    if edits.file(_UNITS / unit, None) and not edits.test:
        systemd.systemctl("daemon-reload")


def _start(unit: str) -> None:
    systemd.restart(unit)
    if (state := systemd.unit_properties(unit)[0]["ActiveState"]) != "active":
        raise EstateError(f"{unit} is {state}. See journalctl -u {unit}.")


def _run(edits: Edits, device: str, program: str, options: Mapping[str, Any]) -> None:
    unit, home = _unit(device), _CONFIGS / device
    argv = [program, f"--config-dir={home}", f"--proxyid={device}", "--disable-keepalive"]
    settings = _HEADER + yaml.safe_dump(validation.to_plain_data(options))
    service = _HEADER + _UNIT.format(device=device, command=systemd.format_exec_start(argv))
    state = systemd.unit_properties(unit)[0]["ActiveState"]
    outdated = (text_of(home / "proxy"), text_of(_UNITS / unit)) != (settings, service)
    # Stopped first, so that a run that is cut short cannot leave it on files that look up to date.
    if outdated and state != "inactive" and not edits.test:
        systemd.systemctl("stop", "--", unit)
    edits.file(home / "proxy", settings, 0o600, show=False)  # it may hold an sdb profile's token
    edits.file(_UNITS / unit, service, 0o644)
    if systemd.unit_properties(unit)[0]["UnitFileState"] != "enabled":
        edits.do(f"{unit} at boot", None, "enabled", partial(systemd.systemctl, "enable", "--", unit))
    if outdated or state != "active":
        edits.do(unit, state, "restarted" if state == "active" else "active", partial(_start, unit))


def converge(pillar: Mapping[str, Any], opts: Mapping[str, Any], edits: Edits) -> None:
    proxies = _declared(pillar)
    if opts["id"] in proxies.devices:
        raise InputError(f"pillar nodegrid:proxies:devices: {opts['id']} is this minion's own id.")
    program = _program(proxies) if proxies.devices else ""
    for device in proxies.absent:
        _remove(edits, device)
    failures = []
    for device in dict.fromkeys(proxies.devices):
        try:
            _run(edits, device, program, _options(device, proxies, opts))
        except EstateError as err:
            failures.append(f"{device}: {err}")
    if failures:
        raise EstateError("\n".join(failures))
    if others := sorted(_installed() - {*proxies.devices, *proxies.absent}):
        edits.warnings.append(
            f"Pillar no longer names the proxies of {format_names(others)}. To remove them, list them in "
            "nodegrid:proxies:absent."
        )


def service_states(pillar: Mapping[str, Any]) -> dict[str, str]:
    """Of the declared services, by unit."""
    units = [_unit(device) for device in dict.fromkeys(_declared(pillar).devices)]
    shown = systemd.unit_properties(*units) if units else []
    return {unit: one["ActiveState"] for unit, one in zip(units, shown, strict=True)}


def remove_all(edits: Edits) -> None:
    for device in sorted(_installed()):
        _remove(edits, device)
