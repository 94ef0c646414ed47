"""Validates the parameters of API calls, and normalises a VM's options as Proxmox stores them."""

from __future__ import annotations

import ipaddress
import re
import secrets
from collections.abc import Mapping
from urllib.parse import unquote

# Patterns. A schema maps a pattern of parameter names to the pattern of their values.
POSITIVE_INTEGER = r"[1-9]\d*"
BOOLEAN = "[01]"
WORD = r"[\w.-]+"
ANY_TEXT = r"(?s).*"
VMID = r"[1-9]\d{2,8}"
DRIVE = r"(scsi|virtio|sata|ide)\d+"
DNS_NAME = r"[A-Za-z0-9]([A-Za-z0-9.-]*[A-Za-z0-9])?"
_NET_MODEL = "(virtio|e1000e?|rtl8139|vmxnet3)"
_NET_PROPERTY = (
    rf"({_NET_MODEL}(=[0-9A-Fa-f:]{{17}})?|model={_NET_MODEL}|(macaddr|bridge|tag|firewall|mtu|rate)=[\w.:]+)"
)
_HOTPLUG_FEATURE = "(network|disk|cpu|memory|usb|cloudinit)"
_IP_PROPERTY = r"(ip|gw|ip6|gw6)=[\w.:/]+"

# The options that a running VM always takes at once. For the others, see ``hotplug``.
LIVE_OPTIONS = {
    "name": DNS_NAME,
    "description": ANY_TEXT,
    "onboot|protection|ciupgrade": BOOLEAN,
    "tags": r"[\w+.;, -]*",
    "ciuser|cipassword|nameserver|searchdomain|cicustom|citype|startup|hookscript": ANY_TEXT,
    "sshkeys": r"[-%a-zA-Z0-9_.!~*'()]*",
    r"ipconfig\d+": rf"{_IP_PROPERTY}(,{_IP_PROPERTY})*",
}
OPTIONS = LIVE_OPTIONS | {
    r"net\d+": rf"{_NET_PROPERTY}(,{_NET_PROPERTY})*",
    DRIVE: r"\S+",
    "hotplug": rf"[01]|{_HOTPLUG_FEATURE}(,{_HOTPLUG_FEATURE})*",
    "cpulimit": r"\d+(\.\d+)?",
    "tablet": BOOLEAN,
    "cores|sockets|vcpus|cpuunits": POSITIVE_INTEGER,
    "memory": rf"(current=)?{POSITIVE_INTEGER}",
    "agent": r"(enabled=)?[01](,\w+=\w+)*",
    "balloon": r"\d+",
    "numa": BOOLEAN,
    "cpu|ostype|scsihw|boot|vga|machine|bios": r"\S+",
    "args": ".+",
}
DEFAULTS = {"cores": "1", "sockets": "1", "memory": "512", "onboot": "0", "agent": "0", "protection": "0"}
# The options that the API returns as numbers. It returns memory as text.
INTEGER_OPTIONS = (
    *("cores", "sockets", "vcpus", "cpuunits", "balloon"),
    *("onboot", "protection", "template", "numa", "tablet"),
)
_BYTES_PER_UNIT = {"T": 2**40, "G": 2**30, "M": 2**20, "K": 2**10, "": 1}


class ApiError(Exception):
    """Raised to fail a request or a task. ``errors`` has a message for each invalid parameter."""

    def __init__(self, reason: str, status: int = 500, errors: Mapping[str, str] | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.errors = errors


def invalid_parameters(errors: Mapping[str, str]) -> ApiError:
    """Return the 400 that Proxmox gives for parameters that do not fit a call's schema."""
    return ApiError("Parameter verification failed.", 400, errors)


def find_pattern(key: str, schema: Mapping[str, str]) -> str | None:
    """Return the pattern of the values of ``key``, or None if the schema has no such key."""
    return next((value for keys, value in schema.items() if re.fullmatch(keys, key)), None)


def validate(parameters: Mapping[str, str], schema: Mapping[str, str], *required: str) -> None:
    """Raise a 400 unless the parameters fit ``schema`` and include all that are ``required``."""
    errors = {key: "property is missing and it is not optional" for key in required if key not in parameters}
    for key, value in parameters.items():
        pattern = find_pattern(key, schema)
        if pattern is None:
            errors[key] = (
                "property is not defined in schema and the schema does not allow additional properties"
            )
        elif not re.fullmatch(pattern, value):
            problem = "invalid urlencoded string" if key == "sshkeys" else "unexpected value"
            errors[key] = f"invalid format - {problem}: {value}\n"
    if errors:
        raise invalid_parameters(errors)


def parse_size(text: str) -> int:
    """Convert a size such as ``32G`` to bytes."""
    unit = text.lstrip("0123456789.")
    return int(float(text.removesuffix(unit)) * _BYTES_PER_UNIT[unit])


def format_size(size: int) -> str:
    """Write a number of bytes in the largest unit that divides it."""
    return next(f"{size // factor}{unit}" for unit, factor in _BYTES_PER_UNIT.items() if size % factor == 0)


def normalise_network(value: str, new_address: bool = False) -> str:
    """Return a network device as Proxmox stores it. A device without a MAC address gets a new one."""
    properties = {key: item for key, _, item in (part.partition("=") for part in value.split(","))}
    model = properties.pop("model", None) or next(
        (key for key in properties if re.fullmatch(_NET_MODEL, key)), None
    )
    if not model:
        raise invalid_parameters(
            {"net": "invalid format - model: property is missing and it is not optional"}
        )
    if not 1 <= int(properties.get("tag", 1)) <= 4094:
        raise invalid_parameters({"net": "invalid format - tag: value must be between 1 and 4094"})
    address = properties.pop(model, "") or properties.pop("macaddr", "")
    if new_address or not address:
        address = f"BC:24:11:{secrets.token_bytes(3).hex(':')}"
    return ",".join(
        [f"{model}={address.upper()}", *(f"{key}={properties[key]}" for key in sorted(properties))]
    )


def normalise_option(key: str, value: str) -> str:
    """Check an option's value more closely than its pattern does, and return it as Proxmox stores it."""
    if re.fullmatch(r"net\d+", key):
        return normalise_network(value)
    if key == "tags":
        return ";".join(sorted(set(re.findall(r"[^;, ]+", value.lower()))))
    if key == "sshkeys":
        for line in filter(None, unquote(value).splitlines()):
            if not re.fullmatch(r"(.* )?(ssh|ecdsa|sk)-\S+ [A-Za-z0-9+/]+=*( .*)?", line):
                raise ApiError("SSH public key validation error")
    if key.startswith("ipconfig"):
        _check_addresses(key, dict(part.split("=") for part in value.split(",")))
    return value


def _check_addresses(key: str, properties: Mapping[str, str]) -> None:
    """Check an ipconfig. A gateway with DHCP passes: Proxmox drops it only in the cloud-init drive."""
    families = (("ip", "gw", ipaddress.IPv4Interface), ("ip6", "gw6", ipaddress.IPv6Interface))
    for address, gateway, interface in families:
        try:
            if properties.get(address, "dhcp") not in ("dhcp", "manual", "auto"):
                interface(properties[address])
                if int(properties[address].partition("/")[2]) < 8:
                    raise ValueError(address)
            if gateway in properties:
                interface(f"{properties[gateway]}/32")
        except ValueError as error:
            problem = "invalid format - value does not look like a valid configuration"
            raise invalid_parameters({key: problem}) from error
        if gateway in properties and address not in properties:
            raise invalid_parameters(
                {key: f"invalid format - missing property - '{gateway}' requires this property"}
            )
