"""The parameters that the API takes, and how it writes a VM's options back."""

from __future__ import annotations

import ipaddress
import re
import secrets
from collections.abc import Mapping
from urllib.parse import unquote

NUMBER, FLAG, WORD, ANY = r"[1-9]\d*", "[01]", r"[\w.-]+", r"(?s).*"
VMID, DRIVE = r"[1-9]\d{2,8}", r"(scsi|virtio|sata|ide)\d+"
DNS_NAME = r"[A-Za-z0-9]([A-Za-z0-9.-]*[A-Za-z0-9])?"
_MODEL = "(virtio|e1000e?|rtl8139|vmxnet3)"
_NET = rf"({_MODEL}(=[0-9A-Fa-f:]{{17}})?|model={_MODEL}|(macaddr|bridge|tag|firewall|mtu|rate)=[\w.:]+)"
_IP = r"(ip|gw|ip6|gw6)=[\w.:/]+"

# Those that a running VM takes at once.
LIVE = {
    "name": DNS_NAME,
    "description": ANY,
    "onboot|protection|ciupgrade": FLAG,
    "tags": r"[\w+.;, -]*",
    "ciuser|cipassword|nameserver|searchdomain|cicustom|startup": ANY,
    "sshkeys": r"[-%a-zA-Z0-9_.!~*'()]*",
    r"ipconfig\d+": rf"{_IP}(,{_IP})*",
    r"net\d+": rf"{_NET}(,{_NET})*",
    DRIVE: r"\S+",
}
OPTIONS = LIVE | {
    "cores|sockets": NUMBER,
    "memory": rf"(current=)?{NUMBER}",
    "agent": r"(enabled=)?[01](,\w+=\w+)*",
    "balloon": r"\d+",
    "numa": FLAG,
    "cpu|ostype|scsihw|boot|vga|machine|bios": r"\S+",
    "args": ".+",
}
DEFAULTS = {"cores": "1", "sockets": "1", "memory": "512", "onboot": "0", "agent": "0", "protection": "0"}
INTEGERS = ("cores", "sockets", "onboot", "protection", "template", "balloon", "numa")  # not memory
_UNITS = {"T": 2**40, "G": 2**30, "M": 2**20, "K": 2**10, "": 1}


class Fault(Exception):
    def __init__(self, reason: str, status: int = 500, errors: Mapping[str, str] | None = None) -> None:
        super().__init__(reason)
        self.status, self.errors = status, errors


def invalid(errors: Mapping[str, str]) -> Fault:
    return Fault("Parameter verification failed.", 400, errors)


def pattern(key: str, schema: Mapping[str, str]) -> str | None:
    return next((value for keys, value in schema.items() if re.fullmatch(keys, key)), None)


def verify(given: Mapping[str, str], schema: Mapping[str, str], *required: str) -> None:
    errors = {key: "property is missing and it is not optional" for key in required if key not in given}
    for key, value in given.items():
        if (shape := pattern(key, schema)) is None:
            errors[key] = (
                "property is not defined in schema and the schema does not allow additional properties"
            )
        elif not re.fullmatch(shape, value):
            why = "invalid urlencoded string" if key == "sshkeys" else "unexpected value"
            errors[key] = f"invalid format - {why}: {value}\n"
    if errors:
        raise invalid(errors)


def size(text: str) -> int:
    unit = text.lstrip("0123456789.")
    return int(float(text.removesuffix(unit)) * _UNITS[unit])


def size_text(number: int) -> str:
    return next(f"{number // factor}{unit}" for unit, factor in _UNITS.items() if number % factor == 0)


def network(value: str, new_address: bool = False) -> str:
    """A device without a MAC address gets a new one."""
    parts = {key: item for key, _, item in (part.partition("=") for part in value.split(","))}
    model = parts.pop("model", None) or next((key for key in parts if re.fullmatch(_MODEL, key)), None)
    if not model:
        raise invalid({"net": "invalid format - model: property is missing and it is not optional"})
    if not 1 <= int(parts.get("tag", 1)) <= 4094:
        raise invalid({"net": "invalid format - tag: value must be between 1 and 4094"})
    address = parts.pop(model, "") or parts.pop("macaddr", "")
    if new_address or not address:
        address = f"BC:24:11:{secrets.token_bytes(3).hex(':')}"
    return ",".join([f"{model}={address.upper()}", *(f"{key}={parts[key]}" for key in sorted(parts))])


def stored(key: str, value: str) -> str:
    if re.fullmatch(r"net\d+", key):
        return network(value)
    if key == "tags":
        return ";".join(sorted(set(re.findall(r"[^;, ]+", value.lower()))))
    if key == "sshkeys":
        for line in filter(None, unquote(value).splitlines()):
            if not re.fullmatch(r"(.* )?(ssh|ecdsa|sk)-\S+ [A-Za-z0-9+/]+=*( .*)?", line):
                raise Fault("SSH public key validation error")
    if key.startswith("ipconfig"):
        _check_addresses(key, dict(part.split("=") for part in value.split(",")))
    return value


def _check_addresses(key: str, parts: Mapping[str, str]) -> None:
    """A gateway together with DHCP passes here, and is dropped only when the cloud-init drive is made."""
    families = (("ip", "gw", ipaddress.IPv4Interface), ("ip6", "gw6", ipaddress.IPv6Interface))
    for address, gateway, interface in families:
        try:
            if parts.get(address, "dhcp") not in ("dhcp", "manual", "auto"):
                interface(parts[address])
                if int(parts[address].partition("/")[2]) < 8:
                    raise ValueError(address)
            if gateway in parts:
                interface(f"{parts[gateway]}/32")
        except ValueError:
            raise invalid({key: "invalid format - value does not look like a valid configuration"}) from None
        if gateway in parts and address not in parts:
            raise invalid({key: f"invalid format - missing property - '{gateway}' requires this property"})
