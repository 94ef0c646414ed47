"""What every kind of inventory is read into, and how a device's pillar is put together from it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from ...core import config, redaction
from ...core.errors import InputError
from ...core.findings import Findings, some, suggestion
from .. import fields
from ..config import Host, NodegridConfig, ProxyConfig
from .config import MOST_DEVICES

Piece = dict[str, Any]  # of pillar

ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}")
SHORT = {name: ("proxy", name) for name in ("host", "port", "username", "password")}
SHORT["gateway"] = ("nodegrid", "gateway")
KEYS = {"proxy": list(ProxyConfig.model_fields), "nodegrid": list(NodegridConfig.model_fields)}

_HOST: TypeAdapter[str] = TypeAdapter(Host)
_MOST_ERRORS = 20


class Device(NamedTuple):
    where: str
    groups: list[str]
    own: Piece
    fault: str = ""  # fails this device alone


def merged(pieces: Iterable[Mapping[str, Any]]) -> Piece:
    """A copy. Mappings are merged, and anything else is replaced by what comes later."""
    result: Piece = {}
    for piece in pieces:
        for key, value in piece.items():
            both = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merged([result[key], value]) if both else config.plain(value)
    return result


def nested(path: tuple[str, ...], value: Any) -> Piece:
    return {path[0]: nested(path[1:], value) if path[1:] else value}


def check_key(top: str, below: Iterable[str]) -> None:
    """Pillar keys other than ours are passed on, unless they look like a slip."""
    if top not in KEYS:
        if hint := suggestion(top, KEYS, cutoff=0.8):
            raise ValueError(f"unknown key {top}.{hint}")
        return
    for key in below:
        if key not in KEYS[top]:
            raise ValueError(f"unknown key {top}:{key}.{suggestion(key, KEYS[top])}")


def is_secret(key: str) -> bool:
    """Return whether the value under this key, ours or another's, is a secret."""
    return key == "licenses" or fields.is_secret(key) or redaction.is_secret_name(key)


def check_certain(key: str, text: str, is_unicode: bool) -> None:
    """Refuse a secret whose characters are a guess: it could give a device a password that nobody has."""
    secret = text if is_secret(key) else "".join(redaction.url_passwords(text))
    if not is_unicode and not secret.isascii():
        raise ValueError(
            f"{key} has a secret outside ASCII, which is uncertain in this file's encoding. "
            "Save the file as UTF-8."
        )


def group_names(given: Any) -> list[str]:
    parts = (
        given
        if isinstance(given, list)
        else re.split(r"[,;|\n]", config.text("" if given is None else given))
    )
    return list(filter(None, (" ".join(config.text(part).split()) for part in parts)))


def stop_if_hopeless(findings: Findings) -> None:
    if len(findings.errors) >= _MOST_ERRORS:
        raise InputError("\n".join([*findings.errors, "The rest was not read."]))


@dataclass
class Inventory:
    defaults: Piece = field(default_factory=dict)
    groups: dict[str, Piece] = field(default_factory=dict)
    devices: dict[str, Device] = field(default_factory=dict)

    def _layers(self, device: Device) -> list[Piece]:
        return [self.defaults, *(self.groups[name] for name in device.groups), device.own]

    def pillar(self, minion: str) -> Piece:
        if not (device := self.devices.get(minion)):
            return {}
        if device.fault:
            raise InputError(f"{device.where}: {device.fault}")
        pillar = merged([*self._layers(device), {"proxy": {"proxytype": "nodegrid"}}])
        if "port" in pillar["proxy"]:
            pillar["proxy"]["port"] = int(pillar["proxy"]["port"])
        return pillar

    def add(self, name: str, device: Device) -> None:
        """No message quotes a value, since a slipped cell may hold a password."""
        if len(self.devices) >= MOST_DEVICES:
            raise InputError(f"{device.where}: an inventory holds at most {MOST_DEVICES:,} devices.")
        if not ID.fullmatch(name):
            raise ValueError("need an id of letters, digits and . _ -")
        if name in self.devices:
            raise ValueError(f"the id {name} is also at {self.devices[name].where}. Keep one.")
        self.devices[name] = device
        self._check_groups(device.groups)
        self.check_address(device)

    def _check_groups(self, names: list[str]) -> None:
        for name in names:
            if name not in self.groups:
                known = f" There are: {some(list(self.groups), 10)}." if self.groups else ""
                hint = suggestion(name, self.groups) or known or " Define it under groups in groups_file."
                raise ValueError(f"group {names.index(name) + 1} of this device is unknown.{hint}")

    def check_address(self, device: Device) -> None:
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
