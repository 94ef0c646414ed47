"""Parses pillar ``nodegrid:ports``, and checks it as far as possible without the device."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.diagnostics import Diagnostics, did_you_mean
from saltext_estate.nodegrid.console.config import ConsoleConfig
from saltext_estate.nodegrid.settings.desired import DeclaredValue, DesiredSettings, SettingsParser
from saltext_estate.nodegrid.settings.text.fields import DEVICES, GROUPS, usual_port_page

from . import names
from .config import PortConfig

READ_WRITE_GRANT = {"session": "read-write"}  # what a group gets if it is only listed

_LOCATION = "pillar nodegrid:ports"


class Grant(NamedTuple):
    """What one group may do with a port: the fields at ``/settings/authorization/GROUP/devices/NAME``."""

    values: dict[str, DeclaredValue]  # by field
    location: str


@dataclass(frozen=True)
class DesiredPort:
    """What pillar declares for one port."""

    physical_port: str
    location: str  # the port's pillar key, for messages
    name: str | None  # None leaves the name as it is
    values: dict[str, DeclaredValue]  # by field, in pillar's order. The device knows the page of each.
    grants: dict[str, Grant]  # by group
    console: ConsoleConfig | None  # only the port's own keys, without those of nodegrid:console


def read_ports(section: Any, diagnostics: Diagnostics, resolve: secrets.Resolver) -> dict[str, DesiredPort]:
    """Return the valid parts of pillar ``nodegrid:ports`` by physical port, and report every error."""
    if not isinstance(section, Mapping):
        diagnostics.error(_LOCATION, "need a mapping by physical port, such as ttyS7: {name: rtr1}.")
        return {}
    # Many ports share a password, and each look-up may be a request to a secret store.
    parser = _PortParser(diagnostics, functools.cache(resolve) if resolve else None)
    ports = {}
    for key, content in section.items():
        with diagnostics.catch_at(f"{_LOCATION}:{key}"):
            port = parser.parse(names.parse_physical_port(key), content)
            ports[port.physical_port] = port
    _check_unique_names(ports, diagnostics)
    return ports


class _PortParser:
    """Parses ports. A mistake in one key goes to ``diagnostics``, and the other keys are still read."""

    def __init__(self, diagnostics: Diagnostics, resolve: secrets.Resolver) -> None:
        self._diagnostics = diagnostics
        self._resolve = resolve

    def parse(self, physical_port: str, content: Any) -> DesiredPort:
        """Return one port. Raises ValueError unless ``content`` is a mapping."""
        if not isinstance(content, Mapping):
            raise ValueError("need a mapping, such as {name: rtr1, baud_rate: 9600}. Check the indentation.")
        location = f"{_LOCATION}:{physical_port}"
        name = None
        if "name" in content:
            with self._diagnostics.catch_at(f"{location}:name"):
                name = names.parse_port_name(content["name"], physical_port)
        device_fields = self._select_device_fields(content, location)
        values = self._parse_values(f"{DEVICES}/{physical_port}/access", device_fields, location)
        grants = self._parse_grants(content.get("groups"), physical_port, f"{location}:groups")
        console = None
        if content.get("console") is not None:
            console_key = f"nodegrid:ports:{physical_port}:console"
            console = validation.load(
                ConsoleConfig, content["console"], console_key, self._diagnostics, self._resolve
            )
        return DesiredPort(physical_port, location, name, values, grants, console)

    def _select_device_fields(self, content: Mapping[Any, Any], location: str) -> dict[Any, Any]:
        """Return the keys that are the device's, and report those that cannot be."""
        device_fields = {}
        for key, value in content.items():
            if key in PortConfig.model_fields:
                continue
            hint = suggest_own_key(str(key))
            if hint and value is not None:  # a key without a value may be the end of a secret
                self._diagnostics.error(f"{location}:{key}", f"unknown key.{hint}")
            elif isinstance(value, Mapping):
                self._diagnostics.error(
                    f"{location}:{key}",
                    "got a mapping, need a value. Put the fields of every page directly under the port.",
                )
            else:
                device_fields[key] = value
        return device_fields

    def _parse_values(self, path: str, content: Mapping[Any, Any], location: str) -> dict[str, DeclaredValue]:
        """Return the valid fields, after the checks that they would get at ``path`` in the settings."""
        if not content:
            return {}
        parser = SettingsParser(self._diagnostics, self._resolve)
        parser.add_settings(path, content, location)
        return next(iter(parser.finish().pages.values()), {})

    def _parse_grants(self, groups: Any, physical_port: str, location: str) -> dict[str, Grant]:
        grants: dict[str, Grant] = {}
        for raw_group, content, grant_location in _iter_grants(groups, location):
            with self._diagnostics.catch_at(grant_location):
                group = names.parse_group_name(raw_group)
                if not isinstance(content, Mapping) or not content:
                    raise ValueError("need the fields of the grant, such as {session: read-write}.")
                if "name" in content:
                    raise ValueError("a grant takes its name from the port. Remove the key name.")
                path = f"{GROUPS}/{group}/devices/{physical_port}"
                grants.setdefault(
                    group, Grant(self._parse_values(path, content, grant_location), grant_location)
                )
        return grants


def suggest_own_key(key: str) -> str:
    """Return a hint if ``key`` is so like one of a port's own keys that it cannot be a device's field."""
    return did_you_mean(key, PortConfig.model_fields, cutoff=0.75)


def _iter_grants(groups: Any, location: str) -> Iterator[tuple[Any, Any, str]]:
    """Yield each group, the fields of its grant and its location, from a mapping, a list or one name."""
    if isinstance(groups, Mapping):
        for group, content in groups.items():
            yield group, content, f"{location}:{group}"
    elif isinstance(groups, list):
        for index, group in enumerate(groups):
            yield group, READ_WRITE_GRANT, f"{location}:{index}"
    elif groups is not None:  # a Jinja loop over nothing leaves the key empty
        yield groups, READ_WRITE_GRANT, location


def _check_unique_names(ports: Mapping[str, DesiredPort], diagnostics: Diagnostics) -> None:
    """Report each name that an earlier port has. Case is ignored, since a device may ignore it."""
    ports_by_name: dict[str, str] = {}
    for port in ports.values():
        if port.name is not None:
            first_port = ports_by_name.setdefault(port.name.lower(), port.physical_port)
            if first_port != port.physical_port:
                diagnostics.error(f"{port.location}:name", f"{first_port} has this name too. Rename one.")


def check_not_in_settings(port: DesiredPort, settings: DesiredSettings, diagnostics: Diagnostics) -> None:
    """Report each field of the port or of its grants that ``nodegrid:settings`` declares too."""
    for name in dict.fromkeys([port.physical_port, port.name or port.physical_port]):
        values_by_path: dict[str, dict[str, DeclaredValue]] = {}
        for field, declared in port.values.items():
            values_by_path.setdefault(f"{DEVICES}/{name}/{usual_port_page(field)}", {})[field] = declared
        for group, grant in port.grants.items():
            values_by_path[f"{GROUPS}/{group}/devices/{name}"] = grant.values
        for path, values in values_by_path.items():
            for field, declared in settings.pages.get(path, {}).items():
                if field in values:
                    diagnostics.error(
                        values[field].location, f"this is also declared at {declared.location}."
                    )
