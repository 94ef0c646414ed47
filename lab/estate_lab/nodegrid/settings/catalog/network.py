"""Connections, failover, the DHCP server, the switch and WireGuard."""

# The formatter is off so that related fields can share a line.
# fmt: off
from __future__ import annotations

from estate_lab.nodegrid.settings.schema import (
    IPV4,
    Field,
    Node,
    Values,
    choice,
    flag,
    flags,
    key,
    named_list,
    page,
    secret,
    text,
    when,
    with_variants,
)

_GENERAL = [
    Field("hostname", "nodegrid", pattern=r"[\w.-]+", required=True), Field("domain_name", "localdomain"),
    *text("global_dns_servers dns_proxy"), *flags("enable_ipv4_ip_forward enable_ipv6_ip_forward"),
    *text("ipv4_loopback ipv6_loopback"), flag("enable_multiple_routing_tables", "yes"),
    choice("reverse_path_filtering", "strict_mode loose_mode disabled"),
]
SETTINGS = page(_GENERAL)
SETTINGS_WITH_FAILOVER = page(_GENERAL, flag("enable_network_failover"), when(
    "enable_network_failover",
    Field("primary_connection", "ETH0"), choice("primary_connection_sim_card", "1 2"),
    Field("secondary_connection", "ETH1"), choice("secondary_connection_sim_card", "1 2"),
    Field("trigger_failed_retries", "2"), Field("trigger_successful_retries_to_recover", "1"),
    Field("interval_between_retries", "5"), flag("enable_primary_failover_by_ip_address", "yes"),
    when("enable_primary_failover_by_ip_address", choice("trigger", "ipv4_default_gateway ip_address"),
         when("trigger ip_address", Field("trigger_ip_address", required=True))),
    [flag(f"enable_primary_failover_by_{cause}") for cause in ("signal_strength", "data_usage", "schedule")],
    flag("enable_primary_sim_failback_by_schedule"),
))
# No source has the names of this list's fields.
FAILOVER = page(connections=named_list(page(
    key("connection"), choice("status", "enabled disabled"), Field("order", pattern=r"[1-9]|10"),
    choice("trigger", "ipv4_default_gateway ip_address"),
    when("trigger ip_address", Field("address", required=True))), "connection", "order"))

_CONNECTION = page(
    key("name"),
    Field("type", "ethernet", fixed=True, choices=(
        "ethernet", "vlan", "bonding", "bridge", "loopback", "wifi", "pppoe", "analog_modem",
        "mobile_broadband_gsm")),
    when("type ethernet vlan", Field("ethernet_interface", "eth0", fixed=True)),
    when("type ethernet", choice("ethernet_link_mode", "auto 1g|full 100m|full 100m|half")),
    when("type vlan", Field("vlan_id", pattern=r"\d{1,4}", required=True)),
    when("type bridge", text("bridge_interfaces"),
         choice("bridge_mac_configuration", "use_mac_from_first_interface bridge_custom_mac"),
         when("bridge_mac_configuration bridge_custom_mac", text("bridge_mac_address"))),
    when("type bonding", text("slaves"), choice("bonding_mode", "active_backup 802.3ad(lacp) round-robin")),
    when("type mobile_broadband_gsm", choice("sim-1_apn_configuration", "automatic manual"),
         when("sim-1_apn_configuration manual", text("sim-1_access_point_name sim-1_user_name"),
              secret("sim-1_password")),
         text("sim-1_personal_identification_number"),
         Field("sim-1_mtu", "auto"), flag("enable_data_usage_monitoring"),
         when("enable_data_usage_monitoring", text("sim-1_data_limit_value sim-1_data_warning")),
         flag("enable_second_sim_card"),
         when("enable_second_sim_card", choice("active_sim_card", "1 2"),
              choice("sim-2_apn_configuration", "automatic manual"),
              when("sim-2_apn_configuration manual", text("sim-2_access_point_name sim-2_user_name"),
                   secret("sim-2_password")),
              text("sim-2_personal_identification_number"), flag("sim-2_enable_data_usage_monitoring"),
              when("sim-2_enable_data_usage_monitoring", text("sim-2_data_limit_value")))),
    when("type wifi", text("wifi_ssid"), choice("wifi_security", "disabled wpa2_personal wpa2_enterprise"),
         when("wifi_security wpa2_personal", secret("psk")),
         when("wifi_security wpa2_enterprise", text("wpa2_username"), secret("wpa2_password"))),
    flag("connect_automatically", "yes"),
    flags("set_as_primary_connection enable_lldp block_unsolicited_incoming_packets enable_ip_passthrough"),
    when("enable_ip_passthrough", text("ethernet_connection mac_address port_intercepts")),
    Field("mtu", "1500"), text("description"),
    choice("ipv4_mode", "dhcp static no_ipv4_address"),
    when("ipv4_mode static", Field("ipv4_address", pattern=IPV4, required=True),
         Field("ipv4_bitmask", pattern=r"[12]?\d|3[012]", required=True),
         Field("ipv4_gateway", pattern=IPV4)),
    text("ipv4_dns_server ipv4_dns_search"), Field("ipv4_default_route_metric", "90"),
    flags("ipv4_ignore_obtained_default_gateway ipv4_ignore_obtained_dns_server"),
    choice("ipv6_mode", "no_ipv6_address address_auto_configuration stateful_dhcpv6 link-local_only static"),
    when("ipv6_mode static", text("ipv6_address ipv6_prefix_length ipv6_gateway")),
    Field("ipv6_default_route_metric", "90"),
    flags("ipv6_ignore_obtained_default_gateway ipv6_ignore_obtained_dns_server"),
)
CONNECTIONS = named_list(_CONNECTION, "name", "type", "ethernet_interface", "ipv4_address")
HOSTS = named_list(page(key("ip_address"), text("hostname alias")), "ip_address", "hostname", "alias")


def _subnet_name(values: Values) -> str:
    names = ("subnet", "netmask") if values["protocol"] == "dhcp4" else ("prefix", "length")
    return "|".join(values[name] for name in names)


def _dhcp_hosts(client_fields: str) -> Node:
    """Return a subnet's table of fixed addresses. A host's name has its position and its host name."""
    host = page(Field("hostname", required=True), text(client_fields), Field("ip_address", required=True))
    return Node(item=host, first_position=1, is_table=True, columns=("host", "ip_address"),
                label=lambda position, values: f"{position}:[{values['hostname']}]", blank_name=":[]")


_SUBNET = page(
    settings=page(
        Field("protocol", "dhcp4", ("dhcp4", "dhcp6"), fixed=True),
        when("protocol dhcp4", key("subnet"), key("netmask"), text("router_ip wifi_controller_ip")),
        when("protocol dhcp6", key("prefix"), key("length")),
        text("domain domain_name_servers"), Field("lease_time", "86400")),
    network_range=Node(
        item=page(key("ip_address_start"), key("ip_address_end")), is_table=True, columns=("ip range",),
        key=lambda values: f"{values['ip_address_start']}|{values['ip_address_end']}"),
    hosts=with_variants({
        "dhcp4": _dhcp_hosts("hw_address agent_circuit_id assigned_hostname"), "dhcp6": _dhcp_hosts("duid")}),
)
_SUBNET.kind_source = ("settings", "protocol")
DHCP_SERVER = Node(item=_SUBNET, key=_subnet_name, key_page="settings", columns=("subnet/netmask",))

_SWITCH_PORT = page(
    choice("status", "enabled disabled"), choice("speed", "auto 10m 100m 1g"), Field("port_vlan_id", "1"),
    text("description"),
)
SWITCH = {
    "switch_interfaces": page(**{f"netS{number}": _SWITCH_PORT for number in range(1, 5)}),
    "switch_backplane": page(Field("backplane0_port_vlan_id", "1"), Field("backplane1_port_vlan_id", "1")),
    "switch_vlan": named_list(page(key("vlan"), text("tagged_ports untagged_ports")), "vlan"),
}

_TUNNEL = page(
    interfaces=page(
        key("interface_name"), choice("interface_type", "server client mesh"),
        choice("status", "enabled disabled"), text("internal_address"),
        when("interface_type server mesh", text("listening_port")),
        when("interface_type server", text("external_address")),
        choice("keypair", "generate input_manually"),
        when("keypair input_manually", secret("private_key"), text("public_key")),
        text("keepalive mtu fwmark routing_rules"),
        when("routing_rules create_routing_rules_on_specific_routing_table", text("table")),
    ),
    peers=named_list(
        page(key("peer_name"), text("allowed_ips public_key external_address listening_port keepalive"),
             text("description")),
        "peer_name", "allowed_ips"),
)
WIREGUARD = named_list(_TUNNEL, "interface_name", key_page="interfaces")
