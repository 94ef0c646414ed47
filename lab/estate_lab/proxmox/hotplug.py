"""Which changes a running VM takes at once, after ``vmconfig_hotplug_pending`` in qemu-server."""

from __future__ import annotations

import re
from collections.abc import Mapping

from . import options

_DEFAULT_FEATURES = "network,disk,usb"
_NEEDED_FEATURES = {"memory": "memory", "vcpus": "cpu", "tablet": "usb"}
_COLD_DRIVE_PROPERTIES = ("aio", "discard", "iothread", "queues", "product", "cache", "ssd", "vendor", "ro")


def applies_at_once(config: Mapping[str, str], key: str, value: str) -> bool:
    """Return whether a running VM takes this value now. If not, it stays pending. Empty text deletes."""
    setting = config.get("hotplug", "1")
    features = (_DEFAULT_FEATURES if setting == "1" else setting).split(",")
    old = config.get(key, "")
    if key in _NEEDED_FEATURES:
        return _NEEDED_FEATURES[key] in features
    if re.fullmatch(r"net\d+", key):
        return "network" in features or _is_same_network_device(old, value)
    if re.fullmatch(options.DRIVE, key):
        return _drive_applies(key, old, value, "disk" in features)
    rules = {
        "hotplug": not re.search("cpu|memory", f"{old},{value}"),
        "balloon": (old == "0") == (value == "0"),
        "agent": bool(old and value) and _agent_properties(old) == _agent_properties(value),
        "cpulimit": True,
        "cpuunits": True,
    }
    return rules.get(key, options.find_pattern(key, options.LIVE_OPTIONS) is not None)


def _properties(value: str) -> dict[str, str]:
    return dict(part.partition("=")[::2] for part in value.split(","))


def _has_same_head(old: str, new: str) -> bool:
    """Return whether two devices begin alike: with the same volume, or the same model and MAC address."""
    return old.partition(",")[0] == new.partition(",")[0]


def _is_same_network_device(old: str, new: str) -> bool:
    """Return whether only the host's side changes: the bridge, the VLAN, the firewall or the rate."""
    return _has_same_head(old, new) and _properties(old).get("mtu") == _properties(new).get("mtu")


def _drive_applies(key: str, old: str, new: str, can_plug: bool) -> bool:
    if "media=cdrom" in old and new:
        return True
    if _has_same_head(old, new):
        return all(
            _properties(old).get(name) == _properties(new).get(name) for name in _COLD_DRIVE_PROPERTIES
        )
    return can_plug and key.startswith(("scsi", "virtio"))


def _agent_properties(value: str) -> dict[str, str]:
    properties = _properties(value if value.startswith("enabled=") else f"enabled={value}")
    properties.pop("fstrim_cloned_disks", None)
    return properties
