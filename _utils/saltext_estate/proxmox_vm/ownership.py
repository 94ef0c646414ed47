"""The line in a VM's notes that says that it is ours, and how it was cloned."""

from __future__ import annotations

import re

from saltext_estate.core.errors import EstateError

_VERSION = 1


def line(name: str, vmid: int, **origin: object) -> str:
    """It holds the name and id, so that a copy of our VM, which inherits the notes, is not ours."""
    fields = {"name": name, "vmid": vmid, **origin}
    return " ".join([f"saltext-estate/{_VERSION}", *(f"{key}={value}" for key, value in fields.items())])


def read(notes: str, vmid: int) -> dict[str, str]:
    """Empty for a VM that is not ours."""
    for version, rest in re.findall(r"^\s*saltext-estate/(\d+) (.*)$", notes, re.MULTILINE):
        fields = dict(re.findall(r"(\w+)=(\S*)", rest))
        if fields.get("vmid") == str(vmid) and "name" in fields:
            if int(version) > _VERSION:
                raise EstateError(f"VM {vmid} was made by a later saltext-estate. Upgrade this one.")
            return fields
    return {}
