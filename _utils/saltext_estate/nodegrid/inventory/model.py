"""The form that every kind of inventory is read into, and how a device's pillar is built from it."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from saltext_estate.core import redaction
from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import Diagnostics, did_you_mean, format_names
from saltext_estate.core.errors import InputError
from saltext_estate.nodegrid.config import Host, NodegridConfig, ProxyConfig
from saltext_estate.nodegrid.settings.text import fields

from .config import MAX_DEVICES

PillarFragment = dict[str, Any]  # a part of a device's pillar, starting at the top-level keys

ID_PATTERN = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}")
# The short names that an inventory may use, and the pillar path of each.
SHORT_KEYS = {name: ("proxy", name) for name in ("host", "port", "username", "password")}
SHORT_KEYS["gateway"] = ("nodegrid", "gateway")
# This pack's top-level keys, and the keys that are valid directly below each.
PILLAR_KEYS = {"proxy": list(ProxyConfig.model_fields), "nodegrid": list(NodegridConfig.model_fields)}

_HOST_VALIDATOR: TypeAdapter[str] = TypeAdapter(Host)
_MAX_ERRORS = 20


class InventoryDevice(NamedTuple):
    """One device as the inventory lists it, before its groups and the defaults are merged in."""

    location: str  # for messages: its file and row, or its id in NetBox
    groups: list[str]
    fragment: PillarFragment
    error: str = ""  # fails only this device


class DevicePorts(NamedTuple):
    """What the sheet of ports says about one device."""

    location: str  # for messages: the file and the device's first row
    ports: dict[str, Any]  # its pillar nodegrid:ports


def merge_fragments(fragments: Iterable[Mapping[str, Any]]) -> PillarFragment:
    """Return a merged copy. Mappings are merged, and any other value is replaced by a later one."""
    result: PillarFragment = {}
    for fragment in fragments:
        for key, value in fragment.items():
            if isinstance(value, dict) and isinstance(result.get(key), dict):
                result[key] = merge_fragments([result[key], value])
            else:
                result[key] = validation.to_plain_data(value)
    return result


def nest_value(path: tuple[str, ...], value: Any) -> PillarFragment:
    """Return nested mappings that hold ``value`` at ``path``."""
    return {path[0]: nest_value(path[1:], value) if path[1:] else value}


def check_id(device_id: str) -> None:
    """Raise ValueError unless the text can be a device's id."""
    if not ID_PATTERN.fullmatch(device_id):
        raise ValueError("need an id of letters, digits and . _ -")


def check_key(top_key: str, sub_keys: Iterable[str]) -> None:
    """Raise ValueError for a misspelt key. Top-level keys that do not resemble this pack's are allowed."""
    if top_key not in PILLAR_KEYS:
        hint = did_you_mean(top_key, PILLAR_KEYS, cutoff=0.8)
        if hint:
            raise ValueError(f"unknown key {top_key}.{hint}")
        return
    for key in sub_keys:
        if key not in PILLAR_KEYS[top_key]:
            raise ValueError(f"unknown key {top_key}:{key}.{did_you_mean(key, PILLAR_KEYS[top_key])}")


def is_secret(key: str) -> bool:
    """Return whether the value under this key is a secret. The key need not be one of this pack's."""
    return key == "licenses" or fields.is_secret(key) or redaction.is_secret_name(key)


def check_secret_encoding(key: str, text: str, is_unicode: bool) -> None:
    """
    Raise ValueError for a secret outside ASCII in a file whose encoding was guessed.

    A wrong guess would give a device a password that nobody knows.
    """
    secret = text if is_secret(key) else "".join(redaction.url_passwords(text))
    if not is_unicode and not secret.isascii():
        raise ValueError(
            f"{key} has a secret outside ASCII, which is uncertain in this file's encoding. "
            "Save the file as UTF-8."
        )


def split_names(value: Any) -> list[str]:
    """Return the names in a list, or in text that separates them with ``,``, ``;``, ``|`` or line breaks."""
    if isinstance(value, list):
        parts = value
    else:
        parts = re.split(r"[,;|\n]", validation.parse_text("" if value is None else value))
    names = [" ".join(validation.parse_text(part).split()) for part in parts]
    return [name for name in names if name]


def stop_if_too_many_errors(diagnostics: Diagnostics) -> None:
    """Raise InputError with the errors so far, once there are ``_MAX_ERRORS`` of them."""
    if len(diagnostics.errors) >= _MAX_ERRORS:
        raise InputError("\n".join([*diagnostics.errors, "The rest was not read."]))


def suggest_id(wrong_id: str, device_ids: Iterable[str]) -> str:
    """Return `` Did you mean X?`` for the nearest of the other ids, in whatever case, or nothing."""
    ids_by_lower_case = {device_id.lower(): device_id for device_id in device_ids if device_id != wrong_id}
    nearest = difflib.get_close_matches(wrong_id.lower(), ids_by_lower_case, n=1)
    return f" Did you mean {ids_by_lower_case[nearest[0]]}?" if nearest else ""


def _describe_missing_device(source_name: str, hint: str) -> str:
    return (
        f"no device in {source_name} has this id.{hint} "
        "For devices that other pillar defines, give ports_file an ext_pillar entry of its own."
    )


@dataclass
class Inventory:
    """The defaults, groups, devices and ports of one inventory."""

    defaults: PillarFragment = field(default_factory=dict)
    groups: dict[str, PillarFragment] = field(default_factory=dict)
    devices: dict[str, InventoryDevice] = field(default_factory=dict)
    ports: dict[str, DevicePorts] = field(default_factory=dict)  # by device

    def _layers(self, device: InventoryDevice) -> list[PillarFragment]:
        """Return the fragments of a device's pillar, from the lowest precedence to the highest."""
        return [self.defaults, *(self.groups[name] for name in device.groups), device.fragment]

    def build_pillar(self, minion_id: str) -> PillarFragment:
        """Return a device's pillar, or nothing for another id. Raise InputError if its entry is wrong."""
        device = self.devices.get(minion_id)
        if not device:
            return {}
        if device.error:
            raise InputError(f"{device.location}: {device.error}")
        layers = [*self._layers(device), self.ports_fragment(minion_id)]
        pillar = merge_fragments([*layers, {"proxy": {"proxytype": "nodegrid"}}])
        if "port" in pillar["proxy"]:
            pillar["proxy"]["port"] = int(pillar["proxy"]["port"])
        return pillar

    def ports_fragment(self, device_id: str) -> PillarFragment:
        """Return the pillar that the sheet of ports gives a device. It is not a copy."""
        return {"nodegrid": {"ports": self.ports[device_id].ports}} if device_id in self.ports else {}

    def require_devices_of_ports(self, source_name: str) -> None:
        """Raise InputError if the sheet of ports has an id that is none of the devices."""
        diagnostics = Diagnostics()
        for device_id, device_ports in self.ports.items():
            if device_id not in self.devices:
                hint = suggest_id(device_id, self.devices)
                diagnostics.error(device_ports.location, _describe_missing_device(source_name, hint))
                stop_if_too_many_errors(diagnostics)
        diagnostics.raise_errors()

    def fail_missing_devices_of_ports(self, source_name: str) -> None:
        """Add each id that only the sheet of ports has as a device with an error, which fails no other."""
        listed_ids = list(self.devices)
        missing_ids = [device_id for device_id in self.ports if device_id not in self.devices]
        for index, device_id in enumerate(missing_ids):
            hint = suggest_id(device_id, listed_ids) if index < _MAX_ERRORS else ""  # the search is slow
            error = _describe_missing_device(source_name, hint)
            self.devices[device_id] = InventoryDevice(self.ports[device_id].location, [], {}, error)

    def add(self, device_id: str, device: InventoryDevice) -> None:
        """Add a device, or raise ValueError. No message quotes a value: it may be a shifted password."""
        if len(self.devices) >= MAX_DEVICES:
            raise InputError(f"{device.location}: an inventory holds at most {MAX_DEVICES:,} devices.")
        check_id(device_id)
        if device_id in self.devices:
            raise ValueError(f"the id {device_id} is also at {self.devices[device_id].location}. Keep one.")
        self.devices[device_id] = device
        self._check_groups(device.groups)
        self.check_address(device)

    def _check_groups(self, names: list[str]) -> None:
        for position, name in enumerate(names, 1):
            if name not in self.groups:
                group_list = f" There are: {format_names(list(self.groups), 10)}." if self.groups else ""
                hint = (
                    did_you_mean(name, self.groups) or group_list or " Define it under groups in groups_file."
                )
                raise ValueError(f"group {position} of this device is unknown.{hint}")

    def check_address(self, device: InventoryDevice) -> None:
        """Raise ValueError unless the device's merged pillar has a valid host, port and proxy type."""
        proxy = {
            key: value for layer in self._layers(device) for key, value in layer.get("proxy", {}).items()
        }
        if proxy.get("proxytype", "nodegrid") != "nodegrid":
            raise ValueError("proxy:proxytype is always nodegrid here. Remove it.")
        if "host" not in proxy:
            raise ValueError("the host is missing.")
        try:
            _HOST_VALIDATOR.validate_python(proxy["host"])
        except ValidationError as error:
            # pydantic's own text quotes the value, which may be a password from a shifted cell.
            raise ValueError(f"host: {error.errors()[0]['ctx']['error']}") from None
        port = str(proxy.get("port", 22))
        if not re.fullmatch(r"[0-9]{1,5}", port) or not 0 < int(port) < 2**16:
            raise ValueError("port: need a number from 1 to 65535.")
