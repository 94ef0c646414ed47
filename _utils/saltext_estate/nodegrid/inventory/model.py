"""What every kind of inventory is read into, and how a device's pillar is put together from it."""

from __future__ import annotations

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

PillarFragment = dict[str, Any]  # of pillar

ID_PATTERN = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}")
SHORT_KEYS = {name: ("proxy", name) for name in ("host", "port", "username", "password")}
SHORT_KEYS["gateway"] = ("nodegrid", "gateway")
PILLAR_KEYS = {"proxy": list(ProxyConfig.model_fields), "nodegrid": list(NodegridConfig.model_fields)}

_HOST: TypeAdapter[str] = TypeAdapter(Host)
_MOST_ERRORS = 20


class InventoryDevice(NamedTuple):
    where: str
    groups: list[str]
    own: PillarFragment
    fault: str = ""  # fails this device alone


def merge_fragments(pieces: Iterable[Mapping[str, Any]]) -> PillarFragment:
    """A copy. Mappings are merged, and anything else is replaced by what comes later."""
    result: PillarFragment = {}
    for piece in pieces:
        for key, value in piece.items():
            both = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merge_fragments([result[key], value]) if both else validation.to_plain_data(value)
    return result


def nest_value(path: tuple[str, ...], value: Any) -> PillarFragment:
    return {path[0]: nest_value(path[1:], value) if path[1:] else value}


def check_key(top: str, below: Iterable[str]) -> None:
    """Pillar keys other than ours are passed on, unless they look like a slip."""
    if top not in PILLAR_KEYS:
        if hint := did_you_mean(top, PILLAR_KEYS, cutoff=0.8):
            raise ValueError(f"unknown key {top}.{hint}")
        return
    for key in below:
        if key not in PILLAR_KEYS[top]:
            raise ValueError(f"unknown key {top}:{key}.{did_you_mean(key, PILLAR_KEYS[top])}")


def is_secret(key: str) -> bool:
    """Return whether the value under this key, ours or another's, is a secret."""
    return key == "licenses" or fields.is_secret(key) or redaction.is_secret_name(key)


def check_secret_encoding(key: str, text: str, is_unicode: bool) -> None:
    """Refuse a secret whose characters are a guess: it could give a device a password that nobody has."""
    secret = text if is_secret(key) else "".join(redaction.url_passwords(text))
    if not is_unicode and not secret.isascii():
        raise ValueError(
            f"{key} has a secret outside ASCII, which is uncertain in this file's encoding. "
            "Save the file as UTF-8."
        )


def split_names(given: Any) -> list[str]:
    parts = (
        given
        if isinstance(given, list)
        else re.split(r"[,;|\n]", validation.parse_text("" if given is None else given))
    )
    return list(filter(None, (" ".join(validation.parse_text(part).split()) for part in parts)))


def stop_if_too_many_errors(findings: Diagnostics) -> None:
    if len(findings.errors) >= _MOST_ERRORS:
        raise InputError("\n".join([*findings.errors, "The rest was not read."]))


@dataclass
class Inventory:
    defaults: PillarFragment = field(default_factory=dict)
    groups: dict[str, PillarFragment] = field(default_factory=dict)
    devices: dict[str, InventoryDevice] = field(default_factory=dict)

    def _layers(self, device: InventoryDevice) -> list[PillarFragment]:
        return [self.defaults, *(self.groups[name] for name in device.groups), device.own]

    def build_pillar(self, minion: str) -> PillarFragment:
        if not (device := self.devices.get(minion)):
            return {}
        if device.fault:
            raise InputError(f"{device.where}: {device.fault}")
        pillar = merge_fragments([*self._layers(device), {"proxy": {"proxytype": "nodegrid"}}])
        if "port" in pillar["proxy"]:
            pillar["proxy"]["port"] = int(pillar["proxy"]["port"])
        return pillar

    def add(self, name: str, device: InventoryDevice) -> None:
        """No message quotes a value, since a slipped cell may hold a password."""
        if len(self.devices) >= MAX_DEVICES:
            raise InputError(f"{device.where}: an inventory holds at most {MAX_DEVICES:,} devices.")
        if not ID_PATTERN.fullmatch(name):
            raise ValueError("need an id of letters, digits and . _ -")
        if name in self.devices:
            raise ValueError(f"the id {name} is also at {self.devices[name].where}. Keep one.")
        self.devices[name] = device
        self._check_groups(device.groups)
        self.check_address(device)

    def _check_groups(self, names: list[str]) -> None:
        for name in names:
            if name not in self.groups:
                known = f" There are: {format_names(list(self.groups), 10)}." if self.groups else ""
                hint = did_you_mean(name, self.groups) or known or " Define it under groups in groups_file."
                raise ValueError(f"group {names.index(name) + 1} of this device is unknown.{hint}")

    def check_address(self, device: InventoryDevice) -> None:
        proxy = {key: value for one in self._layers(device) for key, value in one.get("proxy", {}).items()}
        if proxy.get("proxytype", "nodegrid") != "nodegrid":
            raise ValueError("proxy:proxytype is always nodegrid here. Remove it.")
        if "host" not in proxy:
            raise ValueError("the host is missing.")
        try:
            _HOST.validate_python(proxy["host"])
        except ValidationError as err:
            raise ValueError(f"host: {err.errors()[0]['ctx']['error']}") from None
        if not re.fullmatch(r"[0-9]{1,5}", port := str(proxy.get("port", 22))) or not 0 < int(port) < 2**16:
            raise ValueError("port: need a number from 1 to 65535.")
