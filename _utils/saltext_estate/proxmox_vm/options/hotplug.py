"""Predicts which changes a running VM can take, by the rules of Proxmox's ``vmconfig_hotplug_pending``."""

from __future__ import annotations

import re
from collections.abc import Mapping

from . import fields, property_strings

_ALWAYS_LIVE = (
    "description|hookscript|migrate_downtime|migrate_speed|name|onboot|protection|shares|startup|tags"
    r"|vmstatestorage|cpulimit|cpuunits|unused\d+"
    r"|ci(custom|password|type|upgrade|user)|ipconfig\d+|nameserver|searchdomain|sshkeys"
    r"|net\d+\.(bridge|firewall|link_down|rate|tag|trunks)"
)
_COLD_DISK_PROPERTIES = ("aio", "cache", "discard", "iothread", "product", "queues", "ro", "ssd", "vendor")
# For each feature of the option ``hotplug``: the options that it lets a running VM take.
_OPTIONS_BY_FEATURE = {
    "network": r"net\d+",
    "disk": r"(scsi|virtio)\d+",
    "usb": "tablet",
    "memory": "memory",
    "cpu": "vcpus",
}


def needs_restart(field: str, config: Mapping[str, str]) -> bool:
    """Return whether a change to this field waits for a restart. If that depends on the guest, it does."""
    option, _, key = field.partition(".")
    if re.fullmatch(_ALWAYS_LIVE, field) or re.fullmatch(_ALWAYS_LIVE, option):
        return False
    is_existing_drive = property_strings.is_drive(option) and option in config
    if is_existing_drive and (key or not fields.is_disk(option, config[option])):
        return key in _COLD_DISK_PROPERTIES
    setting = config.get("hotplug", "1")
    features = re.findall(r"\w+", "network,disk,usb" if setting == "1" else setting)
    return not any(re.fullmatch(_OPTIONS_BY_FEATURE.get(feature, ""), option) for feature in features)
