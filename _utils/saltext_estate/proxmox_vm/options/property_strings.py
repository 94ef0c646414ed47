"""Proxmox's property strings, such as ``virtio=BC:24:11:00:00:01,bridge=vmbr0``, and its sizes."""

from __future__ import annotations

from collections.abc import Mapping

DRIVE = r"(ide|sata|scsi|virtio|efidisk|tpmstate)\d+"
DNS_LABEL = r"[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?"
DNS_NAME = rf"{DNS_LABEL}(\.{DNS_LABEL})*"
MODELS = (
    *("virtio", "e1000", "e1000-82540em", "e1000-82544gc", "e1000-82545em", "e1000e", "i82551", "i82557b"),
    *("i82559er", "ne2k_isa", "ne2k_pci", "pcnet", "rtl8139", "vmxnet3"),
)

# By option without its number: the property that a bare value stands for.
_BARE = {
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
_UNITS = {"T": 2**40, "G": 2**30, "M": 2**20, "K": 2**10, "": 1}


def bare_key(option: str) -> str | None:
    """``None`` for an option that is not known to be a property string."""
    return _BARE.get(option.rstrip("0123456789"))


def parse(option: str, value: str) -> dict[str, str]:
    found = {}
    for part in filter(None, map(str.strip, value.split(","))):
        key, equals, item = part.partition("=")
        if not equals:
            found[bare_key(option) or ""] = key
        elif option.startswith("net") and key in MODELS:
            found |= {"model": key, "macaddr": item}
        else:
            found[key] = item
    return found


def join(option: str, found: Mapping[str, str]) -> str:
    """Empty properties are left out."""
    bare = bare_key(option) or ""
    named = (f"{key}={value}" for key, value in found.items() if value and key != bare)
    return ",".join(filter(None, (found.get(bare), *named)))


def size(text: str) -> int:
    unit = text.lstrip("0123456789.")
    return int(float(text.removesuffix(unit)) * _UNITS[unit[:1]])
