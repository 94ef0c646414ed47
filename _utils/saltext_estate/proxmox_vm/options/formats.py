"""The options of a VM that Proxmox VE takes and the form of their values, as of qemu-server 9.2."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from saltext_estate.core.config.diagnostics import did_you_mean

from . import property_strings

Value = str | bool | Mapping[str, str | bool]


class Format(NamedTuple):
    need: str  # completes "need ..." in an error
    accepts: Callable[[str], object]


def _pattern(pattern: str, need: str) -> Format:
    return Format(need, re.compile(pattern, re.ASCII).fullmatch)


def _choice(words: str) -> Format:
    choices = words.split()
    return Format(f"one of {', '.join(choices)}", choices.__contains__)


def _integer(lowest: int, highest: int) -> Format:
    return Format(
        f"a whole number from {lowest} to {highest}",
        lambda value: re.fullmatch("[0-9]+", value) and lowest <= int(value) <= highest,
    )


def _ip_version(address: str) -> int | None:
    """Return 4 or 6, or None for anything else, such as an address with a zone."""
    with suppress(ValueError):
        return None if "%" in address else ipaddress.ip_address(address).version
    return None


def _interface(version: int, longest_prefix: int, words: list[str], example: str) -> Format:
    def accepts(value: str) -> object:
        address, _, prefix = value.partition("/")
        is_address = _ip_version(address) == version and _integer(8, longest_prefix).accepts(prefix)
        return is_address or value in words

    need = f"an address with a prefix length of 8 to {longest_prefix}, such as {example}"
    return Format(f"{need}, or {' or '.join(words)}", accepts)


def _each(names: str, value_format: Format) -> dict[str, Format]:
    return dict.fromkeys(names.split(), value_format)


_TRUE = ("1", "on", "yes", "true")
_FALSE = ("0", "off", "no", "false")
_BOOLEAN = _pattern("[01]", "true or false")
_ANY = _pattern(".*", "one line of text")
_INTEGER = _pattern(r"\d+", "a whole number")
_NUMBER = _pattern(r"\d+\.?\d*|\.\d+", "a number")
STORAGE = r"[A-Za-z][A-Za-z0-9_.-]*[A-Za-z0-9]"
_VOLUME = _pattern(rf"{STORAGE}:.+", "a volume such as local:snippets/minion.yaml")
_FEATURE = "(network|disk|cpu|memory|usb|cloudinit)"
_KEYBOARDS = "de de-ch da en-gb en-us es fi fr fr-be fr-ca fr-ch hu is it ja lt mk nl no pl pt pt-br sv sl tr"

# Options with one value.
_SIMPLE = {
    **_each("acpi allow-ksm autostart ciupgrade freeze keephugepages kvm localtime numa", _BOOLEAN),
    **_each("protection reboot tablet tdf", _BOOLEAN),
    **_each("balloon migrate_speed smp vcpus", _INTEGER),
    **_each("cpulimit migrate_downtime", _NUMBER),
    **_each("args bootdisk cdrom startdate vmgenid vmstatestorage", _ANY),
    "affinity": _pattern(r"\d+(-\d+)?(, *\d+(-\d+)?)*", "host cores such as 0,5,8-11"),
    "arch": _choice("x86_64 aarch64"),
    "bios": _choice("seabios ovmf"),
    "citype": _choice("configdrive2 nocloud opennebula"),
    "cpuunits": _integer(1, 262144),
    "hookscript": _VOLUME,
    "hotplug": _pattern(rf"[01]|{_FEATURE}([,; ]+{_FEATURE})*", "0, 1 or features such as network,disk,usb"),
    "hugepages": _choice("any 2 1024"),
    "keyboard": _choice(_KEYBOARDS),
    "ostype": _choice("other wxp w2k w2k3 w2k8 wvista win7 win8 win10 win11 l24 l26 solaris"),
    "scsihw": _choice("lsi lsi53c810 virtio-scsi-pci virtio-scsi-single megasas pvscsi"),
    "shares": _integer(0, 50000),
    **{f"serial{index}": _pattern("socket|/dev/[^,]+", "socket or a path in /dev") for index in range(4)},
    **{f"parallel{index}": _pattern("/dev/[^,]+", "a path in /dev") for index in range(3)},
}

_DRIVE = {
    **_each("file volume import-from size serial cyls heads secs trans", _ANY),
    **_each("backup detect_zeroes replicate shared snapshot", _BOOLEAN),
    **{
        f"{unit}{direction}{limit}": _NUMBER
        for unit in ("bps", "mbps", "iops")
        for direction in ("", "_rd", "_wr")
        for limit in ("", "_max", "_length", "_max_length")
    },
    "aio": _choice("native threads io_uring"),
    "cache": _choice("none writethrough writeback unsafe directsync"),
    "discard": _choice("on ignore"),
    "format": _choice("raw cow qcow qed qcow2 vmdk cloop"),
    "media": _choice("cdrom disk"),
    "rerror": _choice("ignore report stop"),
    "werror": _choice("enospc ignore report stop"),
}
_FIRMWARE = _each("file volume import-from size format", _ANY)

# Property strings whose properties are all known, by the option without its number.
_PROPERTIES = {
    "ide": _DRIVE | _each("model wwn", _ANY) | {"ssd": _BOOLEAN},
    "sata": _DRIVE | {"wwn": _ANY, "ssd": _BOOLEAN},
    "scsi": _DRIVE | _each("product queues vendor wwn", _ANY) | _each("iothread ro scsiblock ssd", _BOOLEAN),
    "virtio": _DRIVE | _each("iothread ro", _BOOLEAN),
    "efidisk": _FIRMWARE | {"efitype": _choice("2m 4m"), "ms-cert": _ANY, "pre-enrolled-keys": _BOOLEAN},
    "tpmstate": _FIRMWARE | {"version": _choice("v1.2 v2.0")},
    "cicustom": _each("meta network user vendor", _VOLUME),
    "startup": _each("order up down", _INTEGER),
    "boot": {
        "legacy": _pattern("[acdn]{1,4}", "a boot order such as order=scsi0;net0"),
        "order": _pattern(r"[a-z]+\d+([; ]+[a-z]+\d+)*;?", "devices such as scsi0;net0"),
    },
    "ipconfig": {
        "ip": _interface(4, 32, ["dhcp", "manual"], "192.0.2.10/24"),
        "ip6": _interface(6, 128, ["auto", "dhcp", "manual"], "2001:db8::10/64"),
        "gw": Format("an IPv4 address with no prefix length", lambda value: _ip_version(value) == 4),
        "gw6": Format("an IPv6 address with no prefix length", lambda value: _ip_version(value) == 6),
    },
    "net": {
        **_each("firewall host-tunnel link_down", _BOOLEAN),
        "bridge": _pattern(r"[\w.-]+", "a bridge such as vmbr0"),
        "macaddr": _pattern("(?i)[0-9a-f][02468ace](:[0-9a-f]{2}){5}", "a unicast MAC address with colons"),
        "model": _choice(" ".join(property_strings.MODELS)),
        "mtu": _integer(1, 65520),
        "queues": _integer(0, 64),
        "rate": _NUMBER,
        "tag": _integer(1, 4094),
        "trunks": _pattern(r"\d+(-\d+)?(;\d+(-\d+)?)*", "VLANs such as 10;20-29"),
    },
}

# Property strings of which only the booleans are known.
_BOOLEAN_PROPERTIES = {
    "amd-sev": "allow-smt kernel-hashes no-debug no-key-sharing",
    "cpu": "hidden",
    "hostpci": "legacy-igd pcie rombar x-vga",
    "intel-tdx": "attestation",
    "machine": "enable-s3 enable-s4",
    "smbios": "base64",
    "spice_enhancements": "foldersharing",
    "usb": "usb3",
    "virtiofs": "direct-io expose-acl expose-xattr",
}

_NUMBERED = {
    **dict.fromkeys(("audio", "efidisk", "rng", "tpmstate"), 1),
    **dict.fromkeys(("ipconfig", "net"), 32),
    **dict.fromkeys(("hostpci", "virtio"), 16),
    "ide": 4,
    "numa": 8,
    "sata": 6,
    "scsi": 31,
    "unused": 256,
    "usb": 14,
    "virtiofs": 10,
}
_OPTIONS = {
    *_SIMPLE,
    *("amd-sev", "boot", "cicustom", "cpu", "intel-tdx", "ivshmem", "machine", "smbios1"),
    *("spice_enhancements", "startup", "vga", "watchdog"),
    *(f"{kind}{index}" for kind, count in _NUMBERED.items() for index in range(count)),
}


def is_property_string(option: str) -> bool:
    """Return whether the value of ``option`` is a list of ``key=value``."""
    return option in ("agent", "memory") or (option in _OPTIONS and option not in _SIMPLE)


def check_name(option: str) -> None:
    """Raise ``ValueError`` unless a VM can have this option."""
    if option in _OPTIONS:
        return
    kind = option.rstrip("0123456789")
    if kind in _NUMBERED:
        raise ValueError(f"Proxmox has only {kind}0 to {kind}{_NUMBERED[kind] - 1}.")
    raise ValueError(f"Proxmox has no such option.{did_you_mean(option, _OPTIONS)}")


def encode(option: str, value: Value) -> str:
    """Return a value of ``option`` as the API takes it, or raise ``ValueError``. Empty text removes it."""
    check_name(option)
    if option in _SIMPLE:
        if isinstance(value, Mapping):
            raise ValueError(f"got a mapping, need {_SIMPLE[option].need}.")
        return _encode_value(_SIMPLE[option], value, is_switch=option == "hotplug")
    if isinstance(value, bool):
        raise ValueError("got a boolean, need properties such as key=value.")
    declared = property_strings.parse(option, value) if isinstance(value, str) else value
    parts = []
    for key, item in declared.items():
        encoded = _encode_property(option.rstrip("0123456789"), key, item)
        parts.append(f"{key}={encoded}" if key else encoded)
    return ",".join(parts)


def _encode_property(kind: str, key: str, value: str | bool) -> str:
    known = _PROPERTIES.get(kind)
    if known is None:
        value_format = _BOOLEAN if key in _BOOLEAN_PROPERTIES.get(kind, "").split() else _ANY
    elif key in known:
        value_format = known[key]
    elif key:
        raise ValueError(f"{kind} has no property {key}.{did_you_mean(key, known)}")
    else:
        raise ValueError(f"need key=value, with a key of {', '.join(known)}.")
    if key == "discard" and value is True:  # YAML's reading of "on"
        return "on"
    try:
        encoded = _encode_value(value_format, value, is_switch=False)
    except ValueError as err:
        raise ValueError(f"{key}: {err}") from None
    if "," in encoded:
        raise ValueError(f"{key}: a property cannot hold a comma.")
    return encoded


def _encode_value(value_format: Format, value: str | bool, is_switch: bool) -> str:
    """Check one value. A boolean, in any spelling that Proxmox knows, becomes the 1 or 0 that it stores."""
    if value_format is _BOOLEAN or is_switch:
        word = str(value).lower()
        if word in _TRUE + _FALSE:
            return "1" if word in _TRUE else "0"
    if isinstance(value, bool):
        raise ValueError(f"got a boolean, need {value_format.need}. If it is text, quote it.")
    if value and not value_format.accepts(value):
        raise ValueError(f"need {value_format.need}.")
    return value


def check_gateways(ipconfig: str) -> None:
    """Raise ``ValueError`` for a gateway without a static address. Proxmox would configure no address."""
    declared = property_strings.parse("ipconfig", ipconfig)
    for gateway, address in (("gw", "ip"), ("gw6", "ip6")):
        if declared.get(gateway) and declared.get(address, "") in ("", "dhcp", "auto"):
            raise ValueError(
                f"{gateway} needs a static {address}. To drop one that defaults gives, write {gateway}: null."
            )


def name_server(value: str) -> str:
    """Return ``value`` if it holds only addresses and DNS names, or raise ``ValueError``."""
    for server in re.findall(r"[^,;\s]+", value):
        if not (_ip_version(server) or re.fullmatch(property_strings.DNS_NAME, server)):
            raise ValueError("need an IP address or a DNS name, with no port or prefix length.")
    return value
