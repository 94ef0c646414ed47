"""Validates and encodes the options of a VM, as Proxmox VE accepts them in qemu-server 9.2."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from saltext_estate.core.config.diagnostics import did_you_mean

from . import property_strings

OptionValue = str | bool | Mapping[str, str | bool]


class ValueFormat(NamedTuple):
    """The syntax of an option's or a property's value."""

    description: str  # completes "need ..." in an error
    accepts: Callable[[str], object]


def _pattern(pattern: str, description: str) -> ValueFormat:
    return ValueFormat(description, re.compile(pattern, re.ASCII).fullmatch)


def _choice(words: str) -> ValueFormat:
    choices = words.split()
    return ValueFormat(f"one of {', '.join(choices)}", choices.__contains__)


def _integer(lowest: int, highest: int) -> ValueFormat:
    return ValueFormat(
        f"a whole number from {lowest} to {highest}",
        lambda value: re.fullmatch("[0-9]+", value) and lowest <= int(value) <= highest,
    )


def _ip_version(address: str) -> int | None:
    """Return 4 or 6, or None for anything else, such as an address with a zone."""
    with suppress(ValueError):
        return None if "%" in address else ipaddress.ip_address(address).version
    return None


def _ip_interface(version: int, longest_prefix: int, keywords: list[str], example: str) -> ValueFormat:
    """Return the format of an address with a prefix length, or one of ``keywords`` in its place."""

    def accepts(value: str) -> object:
        address, _, prefix = value.partition("/")
        is_address = _ip_version(address) == version and _integer(8, longest_prefix).accepts(prefix)
        return is_address or value in keywords

    description = f"an address with a prefix length of 8 to {longest_prefix}, such as {example}"
    return ValueFormat(f"{description}, or {' or '.join(keywords)}", accepts)


def _all_as(names: str, value_format: ValueFormat) -> dict[str, ValueFormat]:
    """Give the same format to each of the space-separated ``names``."""
    return dict.fromkeys(names.split(), value_format)


_TRUE_WORDS = ("1", "on", "yes", "true")
_FALSE_WORDS = ("0", "off", "no", "false")
_BOOLEAN = _pattern("[01]", "true or false")
_TEXT = _pattern(".*", "one line of text")
_INTEGER = _pattern(r"\d+", "a whole number")
_NUMBER = _pattern(r"\d+\.?\d*|\.\d+", "a number")
STORAGE_PATTERN = r"[A-Za-z][A-Za-z0-9_.-]*[A-Za-z0-9]"
_VOLUME = _pattern(rf"{STORAGE_PATTERN}:.+", "a volume such as local:snippets/minion.yaml")
_HOTPLUG_FEATURE = "(network|disk|cpu|memory|usb|cloudinit)"
_KEYBOARDS = "de de-ch da en-gb en-us es fi fr fr-be fr-ca fr-ch hu is it ja lt mk nl no pl pt pt-br sv sl tr"

# Options that take a single value.
_SIMPLE_OPTIONS = {
    **_all_as("acpi allow-ksm autostart ciupgrade freeze keephugepages kvm localtime numa", _BOOLEAN),
    **_all_as("protection reboot tablet tdf", _BOOLEAN),
    **_all_as("balloon migrate_speed smp vcpus", _INTEGER),
    **_all_as("cpulimit migrate_downtime", _NUMBER),
    **_all_as("args bootdisk cdrom startdate vmgenid vmstatestorage", _TEXT),
    "affinity": _pattern(r"\d+(-\d+)?(, *\d+(-\d+)?)*", "host cores such as 0,5,8-11"),
    "arch": _choice("x86_64 aarch64"),
    "bios": _choice("seabios ovmf"),
    "citype": _choice("configdrive2 nocloud opennebula"),
    "cpuunits": _integer(1, 262144),
    "hookscript": _VOLUME,
    "hotplug": _pattern(
        rf"[01]|{_HOTPLUG_FEATURE}([,; ]+{_HOTPLUG_FEATURE})*", "0, 1 or features such as network,disk,usb"
    ),
    "hugepages": _choice("any 2 1024"),
    "keyboard": _choice(_KEYBOARDS),
    "ostype": _choice("other wxp w2k w2k3 w2k8 wvista win7 win8 win10 win11 l24 l26 solaris"),
    "scsihw": _choice("lsi lsi53c810 virtio-scsi-pci virtio-scsi-single megasas pvscsi"),
    "shares": _integer(0, 50000),
    **{f"serial{index}": _pattern("socket|/dev/[^,]+", "socket or a path in /dev") for index in range(4)},
    **{f"parallel{index}": _pattern("/dev/[^,]+", "a path in /dev") for index in range(3)},
}

_DRIVE_PROPERTIES = {
    **_all_as("file volume import-from size serial cyls heads secs trans", _TEXT),
    **_all_as("backup detect_zeroes replicate shared snapshot", _BOOLEAN),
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
_FIRMWARE_PROPERTIES = _all_as("file volume import-from size format", _TEXT)

# Property strings whose properties are all known, by option type.
_PROPERTY_FORMATS = {
    "ide": _DRIVE_PROPERTIES | _all_as("model wwn", _TEXT) | {"ssd": _BOOLEAN},
    "sata": _DRIVE_PROPERTIES | {"wwn": _TEXT, "ssd": _BOOLEAN},
    "scsi": _DRIVE_PROPERTIES
    | _all_as("product queues vendor wwn", _TEXT)
    | _all_as("iothread ro scsiblock ssd", _BOOLEAN),
    "virtio": _DRIVE_PROPERTIES | _all_as("iothread ro", _BOOLEAN),
    "efidisk": _FIRMWARE_PROPERTIES
    | {"efitype": _choice("2m 4m"), "ms-cert": _TEXT, "pre-enrolled-keys": _BOOLEAN},
    "tpmstate": _FIRMWARE_PROPERTIES | {"version": _choice("v1.2 v2.0")},
    "cicustom": _all_as("meta network user vendor", _VOLUME),
    "startup": _all_as("order up down", _INTEGER),
    "boot": {
        "legacy": _pattern("[acdn]{1,4}", "a boot order such as order=scsi0;net0"),
        "order": _pattern(r"[a-z]+\d+([; ]+[a-z]+\d+)*;?", "devices such as scsi0;net0"),
    },
    "ipconfig": {
        "ip": _ip_interface(4, 32, ["dhcp", "manual"], "192.0.2.10/24"),
        "ip6": _ip_interface(6, 128, ["auto", "dhcp", "manual"], "2001:db8::10/64"),
        "gw": ValueFormat("an IPv4 address with no prefix length", lambda value: _ip_version(value) == 4),
        "gw6": ValueFormat("an IPv6 address with no prefix length", lambda value: _ip_version(value) == 6),
    },
    "net": {
        **_all_as("firewall host-tunnel link_down", _BOOLEAN),
        "bridge": _pattern(r"[\w.-]+", "a bridge such as vmbr0"),
        "macaddr": _pattern("(?i)[0-9a-f][02468ace](:[0-9a-f]{2}){5}", "a unicast MAC address with colons"),
        "model": _choice(" ".join(property_strings.NETWORK_MODELS)),
        "mtu": _integer(1, 65520),
        "queues": _integer(0, 64),
        "rate": _NUMBER,
        "tag": _integer(1, 4094),
        "trunks": _pattern(r"\d+(-\d+)?(;\d+(-\d+)?)*", "VLANs such as 10;20-29"),
    },
}

# Property strings of which only the boolean properties are known, by option type.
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

# How many numbered options there are of each type: net0 to net31, for example.
_DEVICE_COUNTS = {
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
_ALL_OPTIONS = {
    *_SIMPLE_OPTIONS,
    *("amd-sev", "boot", "cicustom", "cpu", "intel-tdx", "ivshmem", "machine", "smbios1"),
    *("spice_enhancements", "startup", "vga", "watchdog"),
    *(f"{option_type}{index}" for option_type, count in _DEVICE_COUNTS.items() for index in range(count)),
}


def is_property_string(option: str) -> bool:
    """Return whether the value of ``option`` is a list of ``key=value``."""
    return option in ("agent", "memory") or (option in _ALL_OPTIONS and option not in _SIMPLE_OPTIONS)


def check_option_name(option: str) -> None:
    """Raise ``ValueError`` unless a VM can have this option."""
    if option in _ALL_OPTIONS:
        return
    option_type = property_strings.strip_index(option)
    if option_type in _DEVICE_COUNTS:
        last_index = _DEVICE_COUNTS[option_type] - 1
        raise ValueError(f"Proxmox has only {option_type}0 to {option_type}{last_index}.")
    raise ValueError(f"Proxmox has no such option.{did_you_mean(option, _ALL_OPTIONS)}")


def encode_option(option: str, value: OptionValue) -> str:
    """Return a value of ``option`` as the API takes it, or raise ``ValueError``. Empty text removes it."""
    check_option_name(option)
    if option in _SIMPLE_OPTIONS:
        value_format = _SIMPLE_OPTIONS[option]
        if isinstance(value, Mapping):
            raise ValueError(f"got a mapping, need {value_format.description}.")
        return _encode_value(value_format, value, allow_boolean=option == "hotplug")
    if isinstance(value, bool):
        raise ValueError("got a boolean, need properties such as key=value.")
    properties = property_strings.parse(option, value) if isinstance(value, str) else value
    parts = []
    for key, item in properties.items():
        encoded = _encode_property(property_strings.strip_index(option), key, item)
        parts.append(f"{key}={encoded}" if key else encoded)
    return ",".join(parts)


def _encode_property(option_type: str, key: str, value: str | bool) -> str:
    formats_by_key = _PROPERTY_FORMATS.get(option_type)
    if formats_by_key is None:
        value_format = _BOOLEAN if key in _BOOLEAN_PROPERTIES.get(option_type, "").split() else _TEXT
    elif key in formats_by_key:
        value_format = formats_by_key[key]
    elif key:
        raise ValueError(f"{option_type} has no property {key}.{did_you_mean(key, formats_by_key)}")
    else:
        raise ValueError(f"need key=value, with a key of {', '.join(formats_by_key)}.")
    if key == "discard" and value is True:  # YAML reads "on" as true
        return "on"
    try:
        encoded = _encode_value(value_format, value, allow_boolean=False)
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from error
    if "," in encoded:
        raise ValueError(f"{key}: a property cannot hold a comma.")
    return encoded


def _encode_value(value_format: ValueFormat, value: str | bool, allow_boolean: bool) -> str:
    """Check one value. A boolean, in any spelling that Proxmox knows, becomes the 1 or 0 that it stores."""
    if value_format is _BOOLEAN or allow_boolean:
        word = str(value).lower()
        if word in _TRUE_WORDS + _FALSE_WORDS:
            return "1" if word in _TRUE_WORDS else "0"
    if isinstance(value, bool):
        raise ValueError(f"got a boolean, need {value_format.description}. If it is text, quote it.")
    if value and not value_format.accepts(value):
        raise ValueError(f"need {value_format.description}.")
    return value


def check_gateways(ipconfig: str) -> None:
    """Raise ``ValueError`` for a gateway without a static address. Proxmox would configure no address."""
    properties = property_strings.parse("ipconfig", ipconfig)
    for gateway, address in (("gw", "ip"), ("gw6", "ip6")):
        if properties.get(gateway) and properties.get(address, "") in ("", "dhcp", "auto"):
            raise ValueError(
                f"{gateway} needs a static {address}. To remove a default gateway, write {gateway}: null."
            )


def validate_name_servers(value: str) -> str:
    """Return ``value`` if it holds only addresses and DNS names, or raise ``ValueError``."""
    for server in re.findall(r"[^,;\s]+", value):
        if not (_ip_version(server) or re.fullmatch(property_strings.DNS_NAME_PATTERN, server)):
            raise ValueError("need an IP address or a DNS name, with no port or prefix length.")
    return value
