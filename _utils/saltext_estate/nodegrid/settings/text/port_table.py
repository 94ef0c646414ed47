"""
Translates between a port's name, which the device's paths have, and its physical port, which ours have.

So a port's settings, grants, addresses and record stay where they are when it is renamed.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from . import fields, lists

NAME_FIELDS = ("name", "port_name")  # on a port's page access. No import can change them.

_DEVICE_PATH = re.compile(rf"({fields.DEVICES}|{fields.GROUPS}/[^/]+/devices)/([^/]+)(.*)")
_NAMESAKE_MARK = "~"  # follows a name that is not a port's, but is spelt as a renamed port's physical port


def device_in(path: str) -> str | None:
    """Return the managed device that a page or a grant belongs to, or None for any other path."""
    match = _DEVICE_PATH.fullmatch(path)
    return match[2] if match else None


def replace_device(path: str, replace: Callable[[str], str]) -> str:
    """Return ``path`` with what ``replace`` makes of the managed device in it, if it has one."""
    match = _DEVICE_PATH.fullmatch(path)
    return f"{match[1]}/{replace(match[2])}{match[3]}" if match else path


@dataclass(frozen=True)
class PortTable:
    """A unit's managed devices. A device's key is its physical port or, if it is on none, its name."""

    names: Mapping[str, str] = field(default_factory=dict)  # by physical port
    other_devices: tuple[str, ...] = ()  # the names of those that are on no port

    @classmethod
    def from_rows(cls, rows: Iterable[Mapping[str, str]]) -> PortTable:
        """Return the table that ``show /settings/devices`` printed."""
        names = {}
        other_devices = []
        for row in rows:
            port = row.get("connected through", "")
            is_on_another_unit = row.get("type", "").startswith("console_server")
            if lists.is_physical_port(port) and not is_on_another_unit:
                names[port] = row["name"]
            else:
                other_devices.append(row["name"])
        return cls(names, tuple(other_devices))

    @classmethod
    def from_pages(cls, pages: Mapping[str, Mapping[str, str]]) -> PortTable:
        """Return the table for a snapshot, in which a renamed port has the field ``port_name``."""
        rows = []
        for path, page in pages.items():
            name = device_in(path)
            if name and path == f"{fields.DEVICES}/{name}/access":
                is_serial = fields.matches(page.get("type", ""), fields.SERIAL_TYPES)
                port = page.get("port_name") or (name if is_serial else "")
                rows.append({"name": name, "connected through": port, "type": page.get("type", "")})
        # A row that only has the name of a port comes first, so that the one which is on that port wins.
        return cls.from_rows(sorted(rows, key=lambda row: row["name"] != row["connected through"]))

    @cached_property
    def ports_by_name(self) -> dict[str, str]:
        """The physical port of each port's name."""
        return {name: port for port, name in self.names.items()}

    def key_of(self, name: str) -> str:
        """Return the key of the device that has this name."""
        return self.ports_by_name.get(name) or (f"{name}{_NAMESAKE_MARK}" if name in self.names else name)

    def name_of(self, key: str) -> str:
        """Return the name of the device that has this key."""
        unmarked = key.removesuffix(_NAMESAKE_MARK)
        return self.names.get(key) or (unmarked if unmarked in self.names else key)

    def has_device(self, key: str) -> bool:
        """Return whether the unit has a device with this key."""
        return key in self.names or self.name_of(key) in self.other_devices

    def to_port_path(self, device_path: str) -> str:
        """Return our path for one of the device's."""
        return replace_device(device_path, self.key_of)

    def to_device_path(self, path: str) -> str:
        """Return the device's path for one of ours."""
        return replace_device(path, self.name_of)

    def with_names(self, names: Mapping[str, str]) -> PortTable:
        """Return the table as it is once the ports in ``names`` have been renamed."""
        return PortTable({**self.names, **names}, self.other_devices)
