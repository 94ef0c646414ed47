"""What a StarlingX host says about itself."""

from __future__ import annotations

import re
from pathlib import Path

from saltext_estate.core.errors import InputError
from saltext_estate.core.plan.edits import text_of

UNLOCKED_FLAG = Path("/etc/platform/.initial_config_complete")
ADMIN_GROUP = "sys_protected"  # of the administrators


def _value(path: str, key: str) -> str:
    found = re.search(rf"""(?m)^{key}=["']?([\w.-]+)["']?\s*$""", text_of(Path(path)))
    if not found:
        raise InputError(f"pillar k8s_bringup:profile: this is not a StarlingX host, as {path} has no {key}.")
    return found[1]


def release() -> str:
    return _value("/etc/build.info", "SW_VERSION")


def system_type() -> str:
    return _value("/etc/platform/platform.conf", "system_type")


def permanent_dir() -> Path:
    return Path("/opt/platform/config", release())
