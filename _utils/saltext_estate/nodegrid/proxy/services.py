"""Keeps a systemd service with a ``salt-proxy`` for each device in pillar ``nodegrid:proxies``."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError, InputError, PlanExceededError, log_failure
from saltext_estate.core.host import commands, systemd
from saltext_estate.core.plan import enforcement, ownership, removals
from saltext_estate.core.plan.changes import Action, describe_change
from saltext_estate.core.plan.file_changes import ensure_file, read_or_empty
from saltext_estate.core.plan.ownership import Leftover, OwnershipRecord
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.runtime import pillar_loader

from .config import Proxies

log = logging.getLogger(__name__)

SYSTEM = "nodegrid.proxies"

_KIND = "service"
_UNIT_FOLDER = Path("/etc/systemd/system")
_CONFIG_FOLDER = Path("/etc/salt/nodegrid-proxies")
_UNIT_PREFIX = "nodegrid-proxy-"
_HEADER = "# Managed by Salt, from pillar nodegrid:proxies.\n"
# A proxy gets these options from the minion that runs it.
_INHERITED_OPTIONS = (
    "master_port",
    "publish_port",
    "transport",
    "master_finger",
    "ipv6",
    "saltenv",
    "pillarenv",
)
_UNIT_TEMPLATE = """\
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


def _unit_name(device_id: str) -> str:
    return f"{_UNIT_PREFIX}{device_id}.service"


def _device_id(unit: str) -> str:
    return Path(unit).stem.removeprefix(_UNIT_PREFIX)


def _installed_ids() -> set[str]:
    return {_device_id(path.name) for path in _UNIT_FOLDER.glob(_unit_name("*"))}


def _load_config(pillar: Mapping[str, Any]) -> Proxies:
    section = pillar_loader.require_rendered(pillar, "nodegrid:proxies").get("nodegrid")
    raw_config = section.get("proxies") if isinstance(section, Mapping) else None
    return validation.load_or_raise(Proxies, raw_config, "nodegrid:proxies")


def _find_salt_proxy(proxies: Proxies) -> str:
    minion_folders = [Path(sys.argv[0]).absolute().parent, Path(sys.executable).parent]
    candidates = [*(folder / "salt-proxy" for folder in minion_folders), commands.find_program("salt-proxy")]
    for path in [proxies.program] if proxies.program else candidates:
        if path and Path(path).is_file() and os.access(path, os.X_OK):
            return str(path)
    raise InputError("pillar nodegrid:proxies:program: salt-proxy was not found. Give its path.")


def _proxy_options(device_id: str, proxies: Proxies, opts: Mapping[str, Any]) -> dict[str, Any]:
    """Return a proxy's Salt configuration. It gets its own keys and log, which proxies share by default."""
    masters = opts.get("master_list") or opts["master"]  # a minion that fails over keeps only one in master
    return {
        "master": masters,
        **({"master_type": "failover"} if opts.get("master_type") == "failover" else {}),
        **{key: opts[key] for key in _INHERITED_OPTIONS if opts.get(key)},
        "pki_dir": f"/etc/salt/pki/nodegrid-proxies/{device_id}",
        "log_file": f"/var/log/salt/{_UNIT_PREFIX}{device_id}",
        **proxies.config,
        **proxies.device_config.get(device_id, {}),
        "multiprocessing": False,
    }


def _remove_service(recorder: Recorder, device_id: str) -> None:
    unit = _unit_name(device_id)
    if (_UNIT_FOLDER / unit).exists():
        recorder.delete(
            _KIND,
            unit,
            {unit: describe_change("installed", None)},
            partial(systemd.systemctl, "disable", "--now", "--", unit),
            identity=read_or_empty(_UNIT_FOLDER / unit),
            disruptive=True,
        )
    ensure_file(recorder, _CONFIG_FOLDER / device_id / "proxy", None, show=False)
    if ensure_file(recorder, _UNIT_FOLDER / unit, None) and not recorder.dry_run:
        systemd.systemctl("daemon-reload")


def _track_services(recorder: Recorder, record: OwnershipRecord, proxies: Proxies) -> None:
    """Record the declared services. A unit with the pack's header is proof enough to start a record."""
    is_new_record = not record.entries
    for unit in map(_unit_name, proxies.devices):
        unit_text = read_or_empty(_UNIT_FOLDER / unit)
        is_marked = unit_text.startswith(_HEADER) and (_KIND, unit) not in record.entries
        if unit_text or not recorder.dry_run:
            record.track(_KIND, unit, "created" if is_marked or not unit_text else "found")
    record.save()
    undeclared_ids = sorted(_installed_ids() - {*proxies.devices, *proxies.absent})
    if is_new_record and record.entries and undeclared_ids:
        recorder.warnings.append(
            f"The proxies of {format_names(undeclared_ids)} are neither in pillar nor on record, so they "
            "stay. To remove them, list them in nodegrid:proxies:absent."
        )


def _remove_leftover(recorder: Recorder, record: OwnershipRecord, leftover: Leftover) -> None:
    """Remove a service with its files in one change, so that it is never forgotten without them."""
    unit = leftover.name
    device_id = _device_id(unit)
    unit_file = _UNIT_FOLDER / unit
    paths = [path for path in (_CONFIG_FOLDER / device_id / "proxy", unit_file) if path.is_file()]
    unit_text = read_or_empty(unit_file)
    is_replaced = bool(unit_text) and not unit_text.startswith(_HEADER)
    removal = removals.plan_removal(
        recorder,
        record,
        leftover,
        {} if paths and not is_replaced else None,
        deleted={str(name): describe_change("installed", None) for name in (unit, *paths)},
        identity=unit_text,
        path=(device_id,),
        disruptive=True,
    )

    def remove() -> None:
        if unit_text:
            systemd.systemctl("disable", "--now", "--", unit)
        else:  # a unit can run on without its file
            systemd.systemctl("stop", "--", unit, check=False)
        for path in paths:
            path.unlink()
        systemd.systemctl("daemon-reload")

    if removal:
        removal.apply(remove)
        if removal.change:
            recorder.warnings.append(f"The proxy of {device_id} keeps its key, here and on the master.")


def _restart_and_check(unit: str) -> None:
    systemd.restart(unit)
    state = systemd.unit_properties(unit)[0]["ActiveState"]
    if state != "active":
        raise EstateError(f"{unit} is {state}. See journalctl -u {unit}.")


def _ensure_service(recorder: Recorder, device_id: str, program: str, options: Mapping[str, Any]) -> None:
    unit = _unit_name(device_id)
    config_dir = _CONFIG_FOLDER / device_id
    argv = [program, f"--config-dir={config_dir}", f"--proxyid={device_id}", "--disable-keepalive"]
    config_text = _HEADER + yaml.safe_dump(validation.to_plain_data(options))
    unit_text = _HEADER + _UNIT_TEMPLATE.format(device=device_id, command=systemd.format_exec_start(argv))
    state = systemd.unit_properties(unit)[0]["ActiveState"]
    config_file = config_dir / "proxy"
    old_unit_text = read_or_empty(_UNIT_FOLDER / unit)
    is_outdated = (read_or_empty(config_file), old_unit_text) != (config_text, unit_text)
    log.debug("%s is %s, and its files are %s", unit, state, "outdated" if is_outdated else "up to date")
    start = recorder.describe(
        Action.UPDATE if old_unit_text else Action.CREATE,
        _KIND,
        unit,
        {unit: describe_change(state, "restarted" if state == "active" else "active")},
        desired={unit: "active"},
        disruptive=state not in ("inactive", "failed"),
    )
    # Stop it first, or an interrupted run could leave the old process running with up-to-date files.
    if is_outdated and state != "inactive" and not recorder.dry_run:
        enforcement.require_planned([start], "The work stopped before that.")
        systemd.systemctl("stop", "--", unit)
    ensure_file(recorder, config_file, config_text, 0o600, show=False)  # it may hold an sdb profile's token
    ensure_file(recorder, _UNIT_FOLDER / unit, unit_text, 0o644)
    if systemd.unit_properties(unit)[0]["UnitFileState"] != "enabled":
        attributes = {f"{unit} at boot": describe_change(None, "enabled")}
        recorder.update(_KIND, unit, attributes, partial(systemd.systemctl, "enable", "--", unit))
    if is_outdated or state != "active":
        recorder.apply(start, partial(_restart_and_check, unit))


def converge(pillar: Mapping[str, Any], opts: Mapping[str, Any], recorder: Recorder) -> None:
    """Run a proxy for each declared device, and remove the others. One that fails to start stops no other."""
    proxies = _load_config(pillar)
    if opts["id"] in proxies.devices:
        raise InputError(f"pillar nodegrid:proxies:devices: {opts['id']} is this minion's own id.")
    program = _find_salt_proxy(proxies) if proxies.devices else ""
    record = ownership.open_file(opts, SYSTEM, recorder.scope, recorder.dry_run)
    _track_services(recorder, record, proxies)
    for device_id in proxies.absent:
        _remove_service(recorder, device_id)
        if not recorder.dry_run:
            record.drop(_KIND, _unit_name(device_id))
            record.save()
    failures = []
    for device_id in dict.fromkeys(proxies.devices):
        try:
            _ensure_service(recorder, device_id, program, _proxy_options(device_id, proxies, opts))
        except PlanExceededError:
            raise
        except EstateError as error:
            log_failure(error)
            failures.append(f"{device_id}: {error}")
    if failures:
        raise EstateError("\n".join(failures))
    declared = {(_KIND, _unit_name(device_id)): () for device_id in (*proxies.devices, *proxies.absent)}
    for leftover in record.leftovers(declared, [_KIND]):
        _remove_leftover(recorder, record, leftover)


def service_states(pillar: Mapping[str, Any]) -> dict[str, str]:
    """Return systemd's ActiveState of each declared service, by unit name."""
    units = [_unit_name(device_id) for device_id in dict.fromkeys(_load_config(pillar).devices)]
    all_properties = systemd.unit_properties(*units) if units else []
    return {unit: properties["ActiveState"] for unit, properties in zip(units, all_properties, strict=True)}


def remove_all(recorder: Recorder) -> None:
    """Stop and remove every proxy service on this host, declared or not."""
    for device_id in sorted(_installed_ids()):
        _remove_service(recorder, device_id)
