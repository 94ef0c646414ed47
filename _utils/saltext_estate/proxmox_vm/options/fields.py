"""
Splits a VM's options into fields, and joins them again.

A field is the smallest part that can leave pillar: an option such as ``cores``, or a property such as
``net0.tag``. An option's default property has the option's own name.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from urllib.parse import quote, unquote

from . import formats, property_strings


def is_device(option: str) -> bool:
    """Return whether the option is a drive or another device, which is added and removed as a whole."""
    is_other_device = re.fullmatch(r"(audio|hostpci|net|numa|rng|usb|virtiofs)\d+", option)
    return property_strings.is_drive(option) or bool(is_other_device)


def is_disk(option: str, value: str) -> bool:
    """Return whether the option is a drive that holds data, unlike a CD-ROM or a cloud-init drive."""
    properties = property_strings.parse(option, value)
    is_cdrom = properties.get("media") == "cdrom" or properties.get("file", "").endswith("cloudinit")
    return property_strings.is_drive(option) and not is_cdrom


def option_of(field: str) -> str:
    """Return the option that a field is part of."""
    return field.partition(".")[0]


def _has_properties(option: str) -> bool:
    """Return whether an option's properties are set separately. Those of an ipconfig are not."""
    return formats.is_property_string(option) and not option.startswith("ipconfig")


def split(options: Mapping[str, str]) -> dict[str, str]:
    """Return the value of each field of these options."""
    values = {}
    for option, value in options.items():
        if not _has_properties(option):
            values[option] = unquote(value) if option == "sshkeys" else value
            continue
        for key, item in property_strings.parse(option, value).items():
            is_default = key == (property_strings.default_key(option) or "")
            values[option if is_default else f"{option}.{key}"] = item
    return values


def join(config: Mapping[str, str], values: Mapping[str, str | None]) -> dict[str, str]:
    """Return the options to send so that these fields get these values. An empty option is to be deleted."""
    options: dict[str, str] = {}
    for field, value in values.items():
        option, _, key = field.partition(".")
        text = value or ""
        if _has_properties(option):
            properties = property_strings.parse(option, options.get(option, config.get(option, "")))
            properties[key or property_strings.default_key(option) or ""] = text
            options[option] = property_strings.join(option, properties)
        else:
            options[option] = quote(text, safe="") if option == "sshkeys" else text
    return options
