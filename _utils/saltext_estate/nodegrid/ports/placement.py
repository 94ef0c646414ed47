"""
Puts what is declared for a port under its physical port, once the device has shown its ports.

``nodegrid:ports`` leaves out the page of each field, and a path may have a port's name or its physical port.
"""

from __future__ import annotations

import dataclasses
import difflib

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.nodegrid.settings.desired import DeclaredValue, DesiredSettings, check_not_also_deleted
from saltext_estate.nodegrid.settings.text import fields, lists, port_table, syntax
from saltext_estate.nodegrid.settings.text.choices import suggest
from saltext_estate.nodegrid.settings.text.export import Export
from saltext_estate.nodegrid.settings.text.fields import DEVICES, GROUPS
from saltext_estate.nodegrid.settings.text.port_table import NAME_FIELDS, PortTable

from . import names
from .desired import DesiredPort

Values = dict[str, DeclaredValue]  # by field


def place_ports(
    desired: DesiredSettings, current: Export, diagnostics: Diagnostics, ports: PortTable | None = None
) -> DesiredSettings:
    """
    Return ``desired`` with every port in ``pages`` under its physical port, and report what the unit lacks.

    ``ports`` has the names that paths may use, if not the present ones.
    """
    if desired.is_by_port:
        return desired
    return _Placement(desired, current, ports or current.ports, diagnostics).build()


class _Placement:
    """Builds the settings of ``place_ports``."""

    def __init__(
        self, declared: DesiredSettings, current: Export, ports: PortTable, diagnostics: Diagnostics
    ) -> None:
        self._declared = declared
        self._current = current
        self._ports = ports
        self._diagnostics = diagnostics
        self._placed = dataclasses.replace(
            declared,
            pages={},
            page_locations={},
            written_paths={},
            relied_names={},
            ports={},
            is_by_port=True,
        )
        self._new_names = {key: port.name for key, port in declared.ports.items() if port.name}  # by port
        for path, values in declared.pages.items():
            port = self._port_named_on(path, values)
            if port:
                name = values["name"].value if "name" in values else port_table.device_in(path)
                self._new_names.setdefault(port, str(name))

    def build(self) -> DesiredSettings:
        for path, values in self._declared.pages.items():
            location = self._declared.page_locations.get(path, path)
            with self._diagnostics.catch_at(location):
                self._place_page(path, values, location)
        for port in self._declared.ports.values():
            with self._diagnostics.catch_at(port.location):
                self._place_port(port)
        self._placed.removals = []
        for removal in self._declared.removals:
            with self._diagnostics.catch_at(removal.location):
                path = self._to_port_path(removal.path, removal.location)
                self._placed.removals.append(removal._replace(path=path))
        check_not_also_deleted(self._placed, self._diagnostics)
        return self._placed

    def _port_named_on(self, path: str, values: Values) -> str | None:
        """Return the physical port to which a page ``access`` gives a name, as an export of it does."""
        device = port_table.device_in(path)
        is_serial = "type" not in values or fields.matches(str(values["type"].value), fields.SERIAL_TYPES)
        if path != f"{DEVICES}/{device}/access" or not is_serial or device in self._ports.other_devices:
            return None
        port = values["port_name"].value if "port_name" in values else "name" in values and device
        return str(port) if port in self._ports.names else None

    def _to_port_path(self, path: str, location: str) -> str:
        """Return ``path`` with the key of the device in it, and note if that relies on a present name."""
        device = port_table.device_in(path)
        if device is None:
            return path
        key = next((port for port, name in self._new_names.items() if name == device), None)
        namesake = self._ports.key_of(device)
        if key is None and device in self._ports.names:
            if namesake != device and self._ports.has_device(namesake) and namesake not in self._new_names:
                raise ValueError(f"{device} is both a physical port and another device's name. Rename that.")
            key = device
        elif key is None:
            key = namesake
            if key in self._new_names:
                new_name = self._new_names[key]
                raise ValueError(f"{device} is renamed to {new_name}. Write {key} or {new_name} here.")
            if key in self._ports.names:
                self._placed.relied_names[key] = location
        placed_path = port_table.replace_device(path, lambda _: key)
        if placed_path != path:
            self._placed.written_paths.setdefault(placed_path, path)
        return placed_path

    def _place_page(self, written_path: str, values: Values, location: str) -> None:
        port = self._port_named_on(written_path, values)
        path = f"{DEVICES}/{port}/access" if port else self._to_port_path(written_path, location)
        device = port_table.device_in(path)
        if device and not self._current.exists(path):
            self._check_device_exists(device, location, is_grant=syntax.section(path) == GROUPS)
        if lists.is_port(path):
            raise ValueError("a port's fields are on its pages, such as access. Or use nodegrid:ports.")
        if device and device in self._ports.names and path == f"{DEVICES}/{device}/access":
            self._place_name(device, written_path, values, location)
            values = {name: declared for name, declared in values.items() if name not in NAME_FIELDS}
            if not values:
                return
        elif "name" in values and lists.is_name_only_in_path(written_path, "name", values["name"].value):
            values = values | {"name": values["name"]._replace(value=syntax.leaf(path))}
        self._add(path, values, location)

    def _place_name(self, port: str, written_path: str, values: Values, location: str) -> None:
        """Move the name on a port's page ``access`` to the port itself, where a change is a rename."""
        if "port_name" in values and values["port_name"].value != port:
            raise ValueError(f"this device is on {port}, and port_name cannot move it.")
        if not values.keys() & NAME_FIELDS:
            return
        written_name = str(port_table.device_in(written_path))
        declared = values.get("name", DeclaredValue(written_name, location))
        if declared.value != written_name and not self._port_named_on(written_path, values):
            raise ValueError(f"a rename would leave this path behind. Use nodegrid:ports:{port}:name.")
        if declared.value != self._ports.names[port]:
            names.parse_port_name(declared.value, port)
        self._add(f"{DEVICES}/{port}", {"name": declared}, location)
        self._placed.written_paths[f"{DEVICES}/{port}"] = written_path
        self._placed.written_paths[f"{DEVICES}/{port}/access"] = written_path

    def _check_device_exists(self, device: str, location: str, *, is_grant: bool) -> None:
        """Refuse a device that the unit neither has nor will get. An import would create it from a typo."""
        if self._ports.has_device(device) or (is_grant and device == fields.OTHER_DEVICES):
            return
        access_page = self._declared.pages.get(f"{DEVICES}/{device}/access", {})
        device_type = str(access_page["type"].value) if "type" in access_page else ""
        if "port_name" in access_page and fields.matches(device_type, fields.SERIAL_TYPES):
            device = str(access_page["port_name"].value)
        if names.is_spelt_like_port(device):
            raise ValueError(f"this unit has no port {device}.{names.suggest_device(device, self._ports)}")
        if not device_type and self._declared.may_follow_other_states:
            self._diagnostics.warn(
                location, f"this unit has no device {device}, unless an earlier state adds it."
            )
        elif not device_type or fields.matches(device_type, fields.SERIAL_TYPES):
            candidates = self._ports.with_names(self._new_names)
            raise ValueError(
                f"this unit has no device {device}.{names.suggest_device(device, candidates)} Name a port in "
                "nodegrid:ports. To add a device on the network, declare the type on its page access."
            )

    def _place_port(self, port: DesiredPort) -> None:
        key = port.physical_port
        if key not in self._ports.names:
            raise ValueError(f"this unit has no such port.{names.suggest_device(key, self._ports)}")
        if port.name:
            self._add(
                f"{DEVICES}/{key}", {"name": DeclaredValue(port.name, f"{port.location}:name")}, port.location
            )
        for name, declared in port.values.items():
            with self._diagnostics.catch_at(declared.location):
                if name in NAME_FIELDS:
                    raise ValueError("the key above says which port this is. Remove this one.")
                self._add(self._find_page(key, name), {name: declared}, port.location)
        for group, grant in port.grants.items():
            with self._diagnostics.catch_at(grant.location):
                self._check_group_exists(group)
                self._add(f"{GROUPS}/{group}/devices/{key}", grant.values, grant.location)

    def _find_page(self, port: str, name: str) -> str:
        """Return the path of the port's page that has the field, or else of the one with the most like it."""
        paths = [f"{DEVICES}/{port}/{page}" for page in (fields.usual_port_page(name), *fields.PORT_PAGES)]
        paths_by_field = {
            field: path for path in reversed(paths) for field in self._current.field_names.get(path, ())
        }
        nearest = difflib.get_close_matches(name, paths_by_field, n=1, cutoff=0.85)
        return paths_by_field[nearest[0]] if nearest else paths[0]

    def _check_group_exists(self, group: str) -> None:
        groups = {syntax.leaf(path) for path in self._current.item_paths(GROUPS)}
        groups |= {
            path.split("/")[3]
            for path in self._declared.pages
            if path.startswith(f"{GROUPS}/") and not lists.is_grant(path)
        }
        if group not in groups:
            raise ValueError(
                f"this unit has no group {group}.{suggest(group, groups)} "
                f"To create it, declare {GROUPS}/{group}/profile in nodegrid:settings."
            )

    def _add(self, path: str, values: Values, location: str) -> None:
        page = self._placed.pages.setdefault(path, {})
        self._placed.page_locations.setdefault(path, location)
        for name in page.keys() & values.keys():
            if name != "name" or page[name].value != values[name].value:
                self._diagnostics.error(
                    values[name].location, f"this is also declared at {page[name].location}."
                )
        page.update(values)
