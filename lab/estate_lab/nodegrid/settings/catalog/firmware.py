"""The settings tree of one model and release, and the items that it leaves the factory with."""

from __future__ import annotations

from collections.abc import Iterable

from estate_lab.nodegrid.settings.schema import Node, Values, page
from estate_lab.nodegrid.settings.tree import Entry

from . import devices, network, security, system
from .packet_filter import FILTER, NAT, packet_filter

LOCKOUT_SWITCH = "block_host_with_multiple_authentication_fails"
RENAMED_LOCKOUT_SWITCH = "block_host_with_multiple_authentication_failures"

_MODELS_WITH_A_SWITCH = ("NSR",)
# This release moved failover to a section of its own. Which one renamed the lock-out switch is not known.
_REORGANIZED_RELEASE = [6, 0, 10]

SECTIONS = {  # those that every model and release has in the same form
    "system_preferences": system.PREFERENCES,
    "date_and_time": system.CLOCK,
    "ntp_server": system.NTP_SERVER,
    "ntp_authentication": system.NTP_KEYS,
    "network_connections": network.CONNECTIONS,
    "hosts": network.HOSTS,
    "dhcp_server": network.DHCP_SERVER,
    "authorization": security.GROUPS,
    "local_accounts": security.ACCOUNTS,
    "password_rules": security.PASSWORD_RULES,
    "authentication": security.AUTHENTICATION,
    "snmp": system.SNMP,
    "auditing": system.AUDITING,
    "system_logging": system.SESSION_LOGGING,
    "zpe_cloud": system.CLOUD,
    "license": system.LICENSES,
    "devices": devices.DEVICES,
    "auto_discovery": devices.AUTO_DISCOVERY,
    "ipv4_firewall": packet_filter("4", *FILTER),
    "ipv6_firewall": packet_filter("6", *FILTER),
    "ipv4_nat": packet_filter("4", *NAT),
    "ipv6_nat": packet_filter("6", *NAT),
    "wireguard": network.WIREGUARD,
}
_EARLIER_SECTIONS = {
    "network_settings": network.SETTINGS_WITH_FAILOVER,
    "services": security.services(LOCKOUT_SWITCH),
}
_LATER_SECTIONS = {
    "network_settings": network.SETTINGS,
    "network_failover": network.FAILOVER,
    "services": security.services(RENAMED_LOCKOUT_SWITCH),
}


def describe_settings(model: str, version: str) -> Node:
    """Return the description of ``/settings`` on this model and release."""
    is_reorganized = [int(part) for part in version.split(".")] >= _REORGANIZED_RELEASE
    switch = network.SWITCH if model in _MODELS_WITH_A_SWITCH else {}
    return page(**(_LATER_SECTIONS if is_reorganized else _EARLIER_SECTIONS), **switch, **SECTIONS)


def build_factory_tree(model: str, version: str, serial_ports: Iterable[str]) -> Entry:
    """Return the settings of a new unit, without its account."""
    items: dict[str, Values] = {
        "network_connections/ETH0": {"set_as_primary_connection": "yes"},
        "network_connections/ETH1": {"ethernet_interface": "eth1", "connect_automatically": "no"},
        "authorization/admin/profile": dict.fromkeys(
            [*security.SYSTEM_RIGHTS.split(), "sudo_permission"], "yes"
        ),
        "authorization/user": {},
        "authentication/servers/1": {"method": "local"},
    }
    if model in _MODELS_WITH_A_SWITCH:
        items["network_connections/BACKPLANE0"] = {"ethernet_interface": "backplane0"}
        items["switch_vlan/1"] = {"untagged_ports": "backplane0,backplane1"}
    for family in "46":
        for chain in FILTER[1].split():
            items[f"ipv{family}_firewall/chains/{chain}"] = {}
        for chain in NAT[1].split():
            items[f"ipv{family}_nat/chains/{chain}"] = {}
        items[f"ipv{family}_firewall/chains/INPUT/0"] = {"input_interface": "lo"}
        items[f"ipv{family}_firewall/chains/OUTPUT/0"] = {"output_interface": "lo"}
    for port in serial_ports:
        port_type = "usb_serialB" if port.startswith("usb") else "local_serial"
        items[f"devices/{port}/access"] = {"type": port_type, "port_name": port}
    tree = Entry(describe_settings(model, version))
    for path, values in items.items():
        tree.force(path, values)
    return tree
