"""Parses and writes Proxmox's property strings, such as ``virtio=BC:24:11:00:00:01,bridge=vmbr0``."""

from __future__ import annotations

import re
from collections.abc import Mapping

DNS_LABEL_PATTERN = r"[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?"
DNS_NAME_PATTERN = rf"{DNS_LABEL_PATTERN}(\.{DNS_LABEL_PATTERN})*"
NETWORK_MODELS = (
    *("virtio", "e1000", "e1000-82540em", "e1000-82544gc", "e1000-82545em", "e1000e", "i82551", "i82557b"),
    *("i82559er", "ne2k_isa", "ne2k_pci", "pcnet", "rtl8139", "vmxnet3"),
)

# The property that a value without "key=" stands for, by option type.
_DEFAULT_KEYS = {
    "agent": "enabled",
    "boot": "legacy",
    "cpu": "cputype",
    "hostpci": "host",
    "machine": "type",
    "memory": "current",
    "net": "model",
    "rng": "source",
    "startup": "order",
    "usb": "host",
    "vga": "type",
    "watchdog": "model",
    **dict.fromkeys(("ide", "sata", "scsi", "virtio", "efidisk", "tpmstate"), "file"),
    **dict.fromkeys(("audio", "cicustom", "ipconfig", "smbios"), ""),
}
_BYTES_PER_UNIT = {"T": 2**40, "G": 2**30, "M": 2**20, "K": 2**10, "": 1}


def strip_index(option: str) -> str:
    """Return an option's type, which is its name without the number: ``net`` for ``net0``."""
    return option.rstrip("0123456789")


def is_drive(option: str) -> bool:
    """Return whether the option describes a disk or another drive."""
    return bool(re.fullmatch(r"(ide|sata|scsi|virtio|efidisk|tpmstate)\d+", option))


def default_key(option: str) -> str | None:
    """Return the property that a value without ``key=`` stands for, or None for an unknown option."""
    return _DEFAULT_KEYS.get(strip_index(option))


def parse(option: str, value: str) -> dict[str, str]:
    """Split a value of ``option`` into its properties. ``virtio=MAC`` becomes ``model`` and ``macaddr``."""
    properties = {}
    for part in filter(None, map(str.strip, value.split(","))):
        key, equals_sign, item = part.partition("=")
        if not equals_sign:
            properties[default_key(option) or ""] = key
        elif option.startswith("net") and key in NETWORK_MODELS:
            properties |= {"model": key, "macaddr": item}
        else:
            properties[key] = item
    return properties


def join(option: str, properties: Mapping[str, str]) -> str:
    """Write properties as a value of ``option``, leaving out those that are empty."""
    first_key = default_key(option) or ""
    pairs = (f"{key}={value}" for key, value in properties.items() if value and key != first_key)
    return ",".join(filter(None, (properties.get(first_key), *pairs)))


def size_in_bytes(size: str) -> int:
    """Convert a size such as ``32G`` to bytes."""
    unit = size.lstrip("0123456789.")
    return int(float(size.removesuffix(unit)) * _BYTES_PER_UNIT[unit[:1]])
