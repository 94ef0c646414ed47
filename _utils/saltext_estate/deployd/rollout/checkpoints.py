"""A host's package, files and units as they were before an upgrade, and the way back to them."""

from __future__ import annotations

import base64
import stat
from dataclasses import asdict
from pathlib import Path
from typing import Any

from saltext_estate.core.host import file_io, systemd
from saltext_estate.deployd.agent import identity
from saltext_estate.deployd.config import Agent
from saltext_estate.deployd.package import dpkg
from saltext_estate.deployd.package.download import Packages
from saltext_estate.deployd.record import Record

Checkpoint = dict[str, Any]


def _file(name: str) -> dict[str, Any] | None:
    path = Path(name)
    if not path.is_file():
        return None
    status, content = path.stat(), base64.b64encode(path.read_bytes()).decode()
    return {"content": content, "mode": stat.S_IMODE(status.st_mode), "owner": [status.st_uid, status.st_gid]}


def _units(names: list[str]) -> dict[str, dict[str, bool]]:
    return {
        name: {"enabled": unit["UnitFileState"] == "enabled", "active": unit["ActiveState"] == "active"}
        for name, unit in zip(names, systemd.unit_properties(*names), strict=True)
    }


def take(agent: Agent) -> Checkpoint:
    now = dpkg.installed(agent.package)
    names = (agent.config_file, agent.ca_file, agent.interval_file, agent.proxy_file)
    baseline = Record(agent).baseline()
    return {
        "baseline": asdict(baseline) if baseline else None,
        "version": now.version if now.whole else None,
        "files": {name: _file(name) for name in names},
        "units": _units([agent.proxy_unit, agent.timer_unit]),
    }


def restore(agent: Agent, packages: Packages, saved: Checkpoint) -> bool:
    """Returns whether anything differed. It can be repeated after a kill."""
    version, now = saved["version"], dpkg.installed(agent.package)
    reinstall = now != (version, version is not None)
    # A unit that was off and has been started is no reason to go back.
    if not reinstall and all(_file(name) == file for name, file in saved["files"].items()):
        return False
    for name in saved["units"]:  # no tick may meet the old package with the new configuration
        systemd.systemctl("disable", "--now", "--", name, check=False)
    try:
        if reinstall and version:
            dpkg.install(agent, packages.fetch(packages.release_of(version)))
        elif reinstall:
            identity.revoke(agent, test=False)
            dpkg.remove(agent)
            Path(agent.grant_file).unlink(missing_ok=True)
    finally:
        _restore_files(saved)
        _restore_units(saved)
    return True


def _restore_files(saved: Checkpoint) -> None:
    for name, file in saved["files"].items():
        if file is None and Path(name).is_file():  # and not the link of a masked unit
            Path(name).unlink()
        elif file and file != _file(name):
            file_io.write_atomic(
                Path(name), base64.b64decode(file["content"]), file["mode"], tuple(file["owner"])
            )


def _restore_units(saved: Checkpoint) -> None:
    """The package's own scripts may have enabled or started them."""
    systemd.systemctl("daemon-reload")
    for name, unit in saved["units"].items():
        systemd.systemctl("enable" if unit["enabled"] else "disable", "--", name, check=unit["enabled"])
        systemd.systemctl("restart" if unit["active"] else "stop", "--", name, check=unit["active"])
