"""Finds the IP and MAC addresses in a VM's options."""

from __future__ import annotations

import ipaddress
from collections.abc import Mapping
from contextlib import suppress

from . import property_strings


def find_addresses(options: Mapping[str, str]) -> dict[str, str]:
    """Return the option that holds each static address. Addresses are spelt in one way, without a prefix."""
    options_by_address = {}
    for option, value in options.items():
        option_type = property_strings.strip_index(option)
        if option_type not in ("net", "ipconfig"):
            continue
        properties = property_strings.parse(option, value)
        if properties.get("macaddr"):
            options_by_address[properties["macaddr"].upper()] = option
        for key in ("ip", "ip6"):
            with suppress(ValueError):  # dhcp, auto and manual are not addresses
                options_by_address[str(ipaddress.ip_interface(properties.get(key, "")).ip)] = option
    return options_by_address
