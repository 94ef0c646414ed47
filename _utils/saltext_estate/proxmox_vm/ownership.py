"""
The ownership mark: a line in a VM's notes that says that this pack manages the VM, and how it was cloned.

For example::

    saltext-estate/1 name=web-1 vmid=101 template=debian-13 template_id=9000 full=0

The mark includes the VM's id. A copy of a managed VM inherits the notes but has another id, so it does
not count as managed.
"""

from __future__ import annotations

import re

from saltext_estate.core.errors import EstateError

_FORMAT_VERSION = 1


def format_mark(name: str, vmid: int, **origin: object) -> str:
    """Return the mark for a VM. ``origin`` describes the clone, and is empty for an adopted VM."""
    fields = {"name": name, "vmid": vmid, **origin}
    pairs = [f"{key}={value}" for key, value in fields.items()]
    return " ".join([f"saltext-estate/{_FORMAT_VERSION}", *pairs])


def with_mark(notes: str, name: str, vmid: int) -> str:
    """Return ``notes`` with a mark for ``name``. A mark that the VM has is replaced, and keeps its origin."""
    origin = {key: value for key, value in parse_mark(notes, vmid).items() if key not in ("name", "vmid")}
    other_notes = re.sub(rf"(?m)^\s*saltext-estate/\d+ .*\bvmid={vmid}\b.*$", "", notes)
    return f"{other_notes.rstrip()}\n\n{format_mark(name, vmid, **origin)}".lstrip("\n")


def parse_mark(notes: str, vmid: int) -> dict[str, str]:
    """Return the fields of the mark for ``vmid`` in ``notes``, or an empty mapping if there is none."""
    for version, pairs in re.findall(r"^\s*saltext-estate/(\d+) (.*)$", notes, re.MULTILINE):
        fields = dict(re.findall(r"(\w+)=(\S*)", pairs))
        if fields.get("vmid") == str(vmid) and "name" in fields:
            if int(version) > _FORMAT_VERSION:
                raise EstateError(f"VM {vmid} was made by a later saltext-estate. Upgrade this one.")
            return fields
    return {}
