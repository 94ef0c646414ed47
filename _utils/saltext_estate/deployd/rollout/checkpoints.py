"""Saves a host's package version, files, units and ACL before an upgrade, and restores them in a rollback."""

from __future__ import annotations

import base64
import logging
import stat
from dataclasses import asdict
from pathlib import Path
from typing import Any

from saltext_estate.core.host import file_io, systemd
from saltext_estate.core.plan import file_changes
from saltext_estate.core.plan.ownership import OwnershipRecord
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.deployd.agent import identity
from saltext_estate.deployd.config import AgentSettings
from saltext_estate.deployd.package import dpkg
from saltext_estate.deployd.package.download import PackageCache
from saltext_estate.deployd.record import HostRecord
from saltext_estate.deployd.removal.resources import ACL, SERVICE

log = logging.getLogger(__name__)

Checkpoint = dict[str, Any]  # as it is stored in record.json

_RESTORED_KINDS = (file_changes.KIND, SERVICE, ACL)


def _snapshot_file(name: str) -> dict[str, Any] | None:
    """Return a file's content, mode and owner, or None if there is no regular file."""
    path = Path(name)
    if not path.is_file():
        return None
    file_stat = path.stat()
    return {
        "content": base64.b64encode(path.read_bytes()).decode(),
        "mode": stat.S_IMODE(file_stat.st_mode),
        "owner": [file_stat.st_uid, file_stat.st_gid],
    }


def _snapshot_units(names: list[str]) -> dict[str, dict[str, bool]]:
    return {
        name: {"enabled": unit["UnitFileState"] == "enabled", "active": unit["ActiveState"] == "active"}
        for name, unit in zip(names, systemd.unit_properties(*names), strict=True)
    }


def _snapshot_acl(ownership: OwnershipRecord) -> list[dict[str, Any]]:
    return [
        {**entry.details, "rights": identity.read_entry(Path(entry.details["path"]), entry.details["uid"])}
        for (kind, _), entry in ownership.entries.items()
        if kind == ACL
    ]


def take(agent: AgentSettings, ownership: OwnershipRecord) -> Checkpoint:
    """
    Return a checkpoint of the host as it is now. Its ``version`` is None without a complete install.

    It includes the files, units and ACL entries in ``ownership``, which the upgrade may remove as leftovers.
    """
    installed = dpkg.query_installed(agent.package)
    paths = [agent.config_file, agent.ca_file, agent.interval_file, agent.proxy_file]
    paths += [name for kind, name in ownership.entries if kind == file_changes.KIND]
    units = [agent.proxy_unit, agent.timer_unit]
    units += [name for kind, name in ownership.entries if kind == SERVICE and name not in units]
    baseline = HostRecord(agent).baseline()
    return {
        "baseline": asdict(baseline) if baseline else None,
        "version": installed.version if installed.is_complete else None,
        "files": {path: _snapshot_file(path) for path in paths},
        "units": _snapshot_units(units),
        "acl": _snapshot_acl(ownership),
        "ownership": [item for item in ownership.to_json() if item["kind"] in _RESTORED_KINDS],
    }


def restore(
    agent: AgentSettings,
    recorder: Recorder,
    package_cache: PackageCache,
    ownership: OwnershipRecord,
    checkpoint: Checkpoint,
) -> bool:
    """Roll the host back, and return whether anything differed. It is safe to repeat after a kill."""
    version = checkpoint["version"]
    expected_package = dpkg.InstalledPackage(version, is_complete=version is not None)
    package_differs = dpkg.query_installed(agent.package) != expected_package
    files_differ = any(_snapshot_file(path) != file for path, file in checkpoint["files"].items())
    earlier_entries = OwnershipRecord(checkpoint.get("ownership", ()), None).entries
    removed_entries = {key: entry for key, entry in earlier_entries.items() if key not in ownership.entries}
    # Units are not compared: one that was off and has been started is no reason to roll back.
    if not (package_differs or files_differ or removed_entries):
        log.debug("The package and files match the checkpoint, so there is nothing to roll back")
        return False
    log.debug("Rolling %s back to %s; the package differs: %s", agent.package, version, package_differs)
    for unit in checkpoint["units"]:  # no tick may run the old package with the new configuration
        systemd.systemctl("disable", "--now", "--", unit, check=False)
    try:
        if package_differs and version:
            dpkg.install(agent, package_cache.fetch(package_cache.registry_version(version)))
        elif package_differs:
            identity.revoke_reading(agent, recorder)
            dpkg.remove(agent)
            Path(agent.grant_file).unlink(missing_ok=True)
    finally:
        _restore_files(checkpoint)
        _restore_acl(checkpoint)
        _restore_units(checkpoint)
    ownership.entries |= removed_entries
    ownership.save()
    return True


def _restore_files(checkpoint: Checkpoint) -> None:
    for path, file in checkpoint["files"].items():
        if file is None and Path(path).is_file():  # the link of a masked unit is not a file, and stays
            Path(path).unlink()
        elif file and file != _snapshot_file(path):
            content = base64.b64decode(file["content"])
            file_io.write_atomic(Path(path), content, file["mode"], tuple(file["owner"]))


def _restore_acl(checkpoint: Checkpoint) -> None:
    for entry in checkpoint.get("acl", ()):
        path = Path(entry["path"])
        if entry["rights"] and path.exists():
            identity.set_entry(path, entry["uid"], entry["rights"])


def _restore_units(checkpoint: Checkpoint) -> None:
    """Set the state of every unit, since the package's scripts may have enabled or started them."""
    systemd.systemctl("daemon-reload")
    for name, unit in checkpoint["units"].items():
        systemd.systemctl("enable" if unit["enabled"] else "disable", "--", name, check=unit["enabled"])
        systemd.systemctl("restart" if unit["active"] else "stop", "--", name, check=unit["active"])
