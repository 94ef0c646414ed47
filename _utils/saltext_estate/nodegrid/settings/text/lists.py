"""
What is known about the lists of the settings tree: how their items are named, and which come with a unit.

A table is a list that is imported whole, as the vendor's own code does, since an import may replace it.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from .fields import ACCOUNTS, AUTH_SERVERS, CONNECTIONS, DEVICES, DHCP, GROUPS, SNMP, matches

NEW_HOST = ":[]"  # the name under which a DHCP host is imported first, and an empty table exports a blank row
_PORT_NUMBER = r"(0|[1-9][0-9]{0,2})"
PHYSICAL_PORT_PATTERN = rf"(tty|usb)S{_PORT_NUMBER}(-{_PORT_NUMBER})?"

GRANTS = f"{GROUPS}/*/devices"
_RANGES = f"{DHCP}/*/network_range"
_HOSTS = f"{DHCP}/*/hosts"
_CHAIN_PATH = re.compile(r"/settings/ipv[46]_(firewall|nat)/chains/[^/]+")
_NUMBERED_HOST = re.compile(rf"({DHCP}/[^/]+/hosts)/\d+:\[([^/]+)\]")
_SUBNET_FIELDS = {"dhcp4": ("subnet", "netmask"), "dhcp6": ("prefix", "length")}  # by protocol


class _NamedList(NamedTuple):
    naming_fields: tuple[str, ...] = ()  # their values, joined by |, are an item's name
    page: str = ""  # the page of an item that has them, if not the item itself
    has_name_field: bool = True  # False if only the path has the name, and the field is pillar's own


# By a pattern for the list's path.
_NAMED_LISTS = {
    ACCOUNTS: _NamedList(("username",)),
    CONNECTIONS: _NamedList(("name",)),
    DEVICES: _NamedList(("name",), "access"),
    DHCP: _NamedList(_SUBNET_FIELDS["dhcp4"], "settings"),
    GROUPS: _NamedList(),
    SNMP: _NamedList(),
    GRANTS: _NamedList(("name",), has_name_field=False),
    _HOSTS: _NamedList(("hostname",)),
    _RANGES: _NamedList(("ip_address_start", "ip_address_end")),
    "/settings/authentication/2-factor": _NamedList(("name",)),
    "/settings/authentication/sso": _NamedList(("name",)),
    "/settings/auto_discovery/discovery_rules": _NamedList(("rule_name",)),
    "/settings/auto_discovery/hostname_detection/string_settings": _NamedList(),
    "/settings/auto_discovery/network_scan": _NamedList(("scan_id",)),
    "/settings/auto_discovery/vm_managers": _NamedList(("vm_server",)),
    "/settings/hosts": _NamedList(),
    "/settings/ntp_authentication": _NamedList(("key_number",)),
    "/settings/switch_interfaces": _NamedList(("interface",), has_name_field=False),
    "/settings/switch_vlan": _NamedList(("vlan",)),
    "/settings/wireguard": _NamedList(("interface_name",), "interfaces"),
    "*/chains": _NamedList(("chain",)),
    "*/commands": _NamedList(("command",)),
    "*/custom_fields": _NamedList(("field_name",)),
    "*/peers": _NamedList(("peer_name",)),
}

_BUILT_IN_CHAINS = ("INPUT", "FORWARD", "OUTPUT", "PREROUTING", "POSTROUTING")
SWITCH_ITEMS = "/settings/switch_interfaces/* /settings/switch_vlan/1"  # of a model with a network switch
# The items that a unit comes with.
_FACTORY_ITEMS = (
    f"{DEVICES}/ttyS* {DEVICES}/usbS* {CONNECTIONS}/ETH[01] {ACCOUNTS}/admin {GROUPS}/admin {GROUPS}/user "
    f"{SWITCH_ITEMS}"
)


@lru_cache(maxsize=8192)
def _find_named_list(path: str) -> _NamedList | None:
    return next((kind for pattern, kind in _NAMED_LISTS.items() if fnmatchcase(path, pattern)), None)


def is_named_list(path: str) -> bool:
    """Return whether ``path`` is known to be a list whose items have names."""
    return _find_named_list(path) is not None


def naming_page(list_path: str) -> str:
    """Return the page of an item that has its name, or "" if that is the item itself."""
    return (_find_named_list(list_path) or _NamedList()).page


def naming_fields(list_path: str, page: Mapping[str, object]) -> tuple[str, ...]:
    """Return the fields that name the item with this ``page``, or none if they are not known."""
    if list_path == DHCP and (page.get("protocol") == "dhcp6" or "prefix" in page):
        return _SUBNET_FIELDS["dhcp6"]
    return (_find_named_list(list_path) or _NamedList()).naming_fields


def is_naming_field(name: str) -> bool:
    """Return whether the field names the items of some list."""
    return any(name in kind.naming_fields for kind in _NAMED_LISTS.values())


def naming_values(path: str) -> dict[str, str]:
    """Return the fields that repeat an item's name on the page at ``path``. A new item needs them."""
    parts = path.split("/")
    for name_index, page in ((-1, ""), (-2, parts[-1])):
        list_path = "/".join(parts[:name_index])
        kind = _find_named_list(list_path)
        if not kind or kind.page != page or not kind.has_name_field:
            continue
        name = parts[name_index]
        values = {"protocol": "dhcp6" if ":" in name else "dhcp4"} if list_path == DHCP else {}
        names = naming_fields(list_path, values)
        return values | dict(zip(names, name.split("|", len(names) - 1), strict=False))
    return {}


def is_name_only_in_path(path: str, name: str, value: object) -> bool:
    """Return whether a declared field only repeats the name of an item that has no field for it."""
    list_path, _, item_name = path.rpartition("/")
    kind = _find_named_list(list_path)
    return bool(kind and not kind.has_name_field and name in kind.naming_fields and value == item_name)


def enclosing_items(path: str) -> list[str]:
    """Return the items of known lists that ``path`` is or lies in, outermost first."""
    items: list[str] = []
    parent = ""
    for part in path.split("/")[1:]:
        is_in_named_list = parent not in items and is_named_list(parent)
        parent = f"{parent}/{part}"
        is_built_in = first_position(parent) == 0 and part in _BUILT_IN_CHAINS
        if (is_in_named_list and not is_built_in) or is_numbered(parent):
            items.append(parent)
    return items


def is_factory_item(path: str) -> bool:
    """Return whether the item at ``path`` comes with the unit, such as a serial port."""
    return path.count("/") == 3 and matches(path, _FACTORY_ITEMS)


def is_port(path: str) -> bool:
    """Return whether ``path`` is that of a physical port itself, whose only field is the port's name."""
    list_path, _, name = path.rpartition("/")
    return list_path == DEVICES and is_physical_port(name)


def is_physical_port(text: str) -> bool:
    """Return whether ``text`` is a physical port as the device spells it."""
    return bool(re.fullmatch(PHYSICAL_PORT_PATTERN, text))


def is_grant(path: str) -> bool:
    """Return whether ``path`` holds a group's rights on one device."""
    return path.count("/") == 5 and fnmatchcase(path, f"{GRANTS}/*")


def encode_snmp_name(name: str) -> str:
    """Return an SNMP item's name as one word of a path, even with a space or a CIDR source in it."""
    return name.replace(" ", "%20").replace("/", "|")


def has_encoded_name(path: str) -> bool:
    """Return whether ``path`` is an SNMP item that the device may have under another name."""
    list_path, _, name = path.rpartition("/")
    return list_path == SNMP and ("%20" in name or "|" in name)


def can_prune_by_name(path: str) -> bool:
    """Return whether ``path`` is the list of accounts, of groups, of a group's grants or of SNMP items."""
    return path in (ACCOUNTS, GROUPS, SNMP) or is_grant(f"{path}/name")


def without_item_names(path: str) -> str:
    """Return ``path`` with ``*`` for the name of each item, which is the same for all items of a list."""
    parts = path.split("/")
    for item in enclosing_items(path):
        parts[item.count("/")] = "*"
    return "/".join(parts)


def first_position(path: str) -> int | None:
    """Return the number of the first item of the list at ``path``, or None if its items have names."""
    if path == AUTH_SERVERS:
        return 1
    return 0 if _CHAIN_PATH.fullmatch(path) else None


def is_numbered(path: str) -> bool:
    """Return whether ``path`` is the position of a rule or of an authentication server."""
    parent, _, name = path.rpartition("/")
    return name.isdecimal() and first_position(parent) is not None


def is_rule(path: str) -> bool:
    """Return whether ``path`` is a rule of a firewall or NAT chain."""
    return first_position(path.rpartition("/")[0]) == 0


def is_table(path: str) -> bool:
    """Return whether ``path`` is a list that is imported whole."""
    return path == AUTH_SERVERS or (path.startswith(DHCP) and matches(path, f"{_RANGES} {_HOSTS}"))


def is_dhcp_host(path: str) -> bool:
    """Return whether ``path`` is a host with a fixed address in a DHCP subnet."""
    return path.startswith(DHCP) and fnmatchcase(path, f"{_HOSTS}/*")


def is_new_host(path: str) -> bool:
    """Return whether ``path`` is the blank row of a subnet's hosts."""
    return path.endswith(f"/{NEW_HOST}") and is_dhcp_host(path)


def without_host_position(path: str) -> str:
    """Return ``path`` with the device's name for a DHCP host, such as ``2:[web]``, cut to the host name."""
    match = _NUMBERED_HOST.fullmatch(path)
    return f"{match[1]}/{match[2]}" if match else path
