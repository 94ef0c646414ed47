"""Read a StarlingX host's release and system type from its files."""

from __future__ import annotations

import re
from pathlib import Path

from saltext_estate.core.errors import InputError
from saltext_estate.core.plan.file_changes import read_or_empty

UNLOCKED_FLAG = Path("/etc/platform/.initial_config_complete")
ADMIN_GROUP = "sys_protected"


def _read_variable(path: str, key: str) -> str:
    match = re.search(rf"""(?m)^{key}=["']?([\w.-]+)["']?\s*$""", read_or_empty(Path(path)))
    if not match:
        raise InputError(f"pillar k8s_bringup:profile: this is not a StarlingX host, as {path} has no {key}.")
    return match[1]


def release() -> str:
    """Return the StarlingX release, such as ``19.09``. Raises InputError on any other host."""
    return _read_variable("/etc/build.info", "SW_VERSION")


def system_type() -> str:
    """Return ``All-in-one`` or ``Standard``. Raises InputError if this is not a StarlingX host."""
    return _read_variable("/etc/platform/platform.conf", "system_type")


def permanent_dir() -> Path:
    """Return the folder in which this release keeps its configuration."""
    return Path("/opt/platform/config", release())
