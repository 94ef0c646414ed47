"""
Which fields of a page enable others, and so the order in which a device accepts them.

The dependencies are those that the vendor's Ansible collection observes. Sets of fields are glob patterns
with spaces between them, as in ``fields``.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache

from .fields import TIME_OF_DAY, matches

# A controlling field and its values -> the fields that it enables directly. A field that is listed under
# several controllers of one page needs only one of them.
_ENABLED_FIELDS = {
    # System
    "enable_banner yes": "banner",
    "show_hostname_on_webui_header yes": "webui_header_hostname_color",
    "date_and_time manual": TIME_OF_DAY,
    "ipv4_remote_server yes": "ipv4_address",
    "ipv6_remote_server yes": "ipv6_address",
    "enable_zpe_cloud yes": "enable_remote_access enable_file_protection enable_file_encryption",
    # Services
    "enable_search_engine yes": "enable_dashboards",
    "enable_bluetooth yes": "bluetooth_display_name bluetooth_discoverable_mode",
    "enable_services_status_page yes": "enable_reboot_on_services_status_page",
    "enable_autodiscovery yes": "dhcp_lease_per_autodiscovery_rules",
    "enable_vm_serial_access yes": "vm_serial_port vmotion_timeout",
    "block_host_with_multiple_authentication_fails yes": (
        "period_host_will_stay_blocked timeframe_to_monitor_authentication_fails "
        "number_of_authentication_fails_to_block_host"
    ),
    # Connections
    "ipv4_mode static": "ipv4_address ipv4_bitmask ipv4_gateway",
    "ipv6_mode static": "ipv6_address ipv6_prefix_length ipv6_gateway",
    "type vlan": "vlan_id",
    "type bridge": "bridge_interfaces",
    "type bonding": "slaves bonding_mode",
    "bond_mac_configuration bond_fail-over-mac": "bond_fail-over-mac_policy",
    "bond_mac_configuration bond_custom_mac": "bond_mac_address",
    "bridge_mac_configuration bridge_custom_mac": "bridge_mac_address",
    "wifi_security wpa2_personal wpa3_personal": "psk",
    "wifi_security wpa2_enterprise": "wpa2_*",
    "enable_lldp yes": "port_id port_description",
    "enable_ip_passthrough yes": "ethernet_connection mac_address port_intercepts",
    "enable_connection_health_monitoring yes": "ensure_connection_is_up ip_address interval",
    "enable_global_positioning_system yes": "polling_time gps_antenna",
    "sim-1_apn_configuration manual": "sim-1_access_point_name sim-1_user_name sim-1_password",
    "enable_data_usage_monitoring yes": "sim-1_data_limit_value sim-1_data_warning sim-1_renew_day",
    "enable_second_sim_card yes": (
        "active_sim_card sim-2_phone_number sim-2_apn_configuration sim-2_personal_identification_number "
        "sim-2_mtu sim-2_allowed_modes sim-2_preferred_mode sim-2_enable_data_usage_monitoring"
    ),
    "sim-2_apn_configuration manual": "sim-2_access_point_name sim-2_user_name sim-2_password",
    "sim-2_enable_data_usage_monitoring yes": "sim-2_data_limit_value sim-2_data_warning sim-2_renew_day",
    # Failover, DHCP and WireGuard
    "enable_network_failover yes": (
        "primary_connection* secondary_connection* trigger_*_retries* interval_between_retries "
        "enable_*_failover_by_* enable_*_failback_by_*"
    ),
    "enable_primary_failover_by_ip_address yes": "trigger",
    "trigger ip_address": "trigger_ip_address",
    "protocol dhcp4": "subnet netmask",
    "protocol dhcp6": "prefix length",
    "interface_type server mesh": "listening_port",
    "interface_type server": "external_address",
    "routing_rules create_routing_rules_on_specific_routing_table": "table",
    # Authentication and groups
    "method tacacs+": "tacacs_plus_*",
    "method radius": "radius_*",
    "method ldap_or_ad": "ldap_* search_nested_groups enable_ad_referrals",
    "manage_devices_permissions yes": "manage_devices_*",
    # A device's access page
    "allow_ssh_protocol yes": "ssh_port",
    "allow_telnet_protocol yes": "telnet_port",
    "allow_binary_socket yes": "tcp_socket_port",
    "enable_device_state_detection_based_in_data_flow yes": "data_flow_scan_interval",
    "skip_authentication_to_access_device yes": "skip_authentication_in_*",
    "map_to_virtual_machine yes": "virtual_machine_name",
    "enable_send_break yes": "break_sequence",
    "enable_door_control yes": "rfid_reader_device",
    "launch_via_nodegrid yes": "method",
    "fru server_board": "slot_number",
    "expiration date": "expiration_date",
    "expiration days": "duration",
    "end_point kvm_port pdu_port serial_port usb_port": "port_number",
    "enable_ip_alias yes": "ip_alias interface ip_alias_browser_action ip_alias_telnet ip_alias_binary",
    "ip_alias_telnet yes": "ip_alias_telnet_port",
    "ip_alias_binary yes": "ip_alias_binary_port",
    "enable_second_ip_alias yes": (
        "sec_ip_alias sec_interface sec_ip_alias_browser_action sec_ip_alias_telnet sec_ip_alias_binary"
    ),
    "sec_ip_alias_telnet yes": "sec_ip_alias_telnet_port",
    "sec_ip_alias_binary yes": "sec_ip_alias_binary_port",
    # Its management page. There, credential has other choices than on the access page.
    "credential set_now use_specific": "password",
    "credential set_now ask_during_login use_specific": "username",
    "ssh_and_telnet yes": "credential",
    "ipmi yes": "credential",
    "snmp yes": "snmp_version",
    "snmp_version v1 v2": "snmp_community",
    "snmp_version v3": "snmpv3_*",
    "discover_outlets yes": "discover_interval",
    "discover_ports yes": "discover_interval discovered_name purge_disabled_end_point_ports",
    "discovered_name use_pattern": "pattern_name",
    "purge_disabled_end_point_ports yes": "action",
    # Its logging page
    "data_logging yes": "enable_data_logging_alerts",
    "enable_data_logging_alerts yes": "data_string_? data_script_?",
    "event_logging yes": "enable_event_logging_alerts event_log_frequency event_log_unit",
    "enable_event_logging_alerts yes": "event_string_? event_script_?",
    # Firewall and NAT rules
    "protocol numeric": "protocol_number",
    "protocol tcp": "source_port destination_port tcp_flag_*",
    "protocol udp": "source_udp_port destination_udp_port",
    "protocol icmp": "icmp_type",
    "enable_state_match yes": "new established related invalid snat dnat reverse_state_match",
}
_CONTROLLERS = frozenset(condition.split()[0] for condition in _ENABLED_FIELDS)

# For the fields whose dependencies are not known. Earlier ones may enable later ones.
_LIKELY_ORDER = (
    "version type",
    "method target protocol date_and_time interface_type account_type",
    "security_level manage_devices_permissions hash_format_password configure_system",
    "enable_* *_enable_* allow_* show_* block_*_with_* *_mode *_configuration *_type *_version keypair "
    "*_security_level ipv?_remote_server x.509_certificate destination similar_devices port_scan",
)


@lru_cache(maxsize=4096)
def _find_conditions(name: str) -> dict[str, list[str]]:
    """Return each controller of a field, and the values with which it enables the field."""
    conditions: dict[str, list[str]] = {}
    for condition, enabled_fields in _ENABLED_FIELDS.items():
        controller, *enabling_values = condition.split()
        if controller != name and matches(name, enabled_fields):
            conditions.setdefault(controller, []).extend(enabling_values)
    return conditions


def disabling_field(name: str, page: Mapping[str, str]) -> str | None:
    """Return the field of ``page`` whose value is known to disable the field ``name``, even indirectly."""
    cause = None
    for controller, enabling_values in _find_conditions(name).items():
        indirect_cause = disabling_field(controller, page)
        if indirect_cause:
            cause = cause or indirect_cause
        elif page.get(controller) in enabling_values:
            return None
        elif controller in page:
            cause = cause or controller
    return cause


def is_known_controller(name: str) -> bool:
    """Return whether it is known which fields this one enables."""
    return name in _CONTROLLERS


def _likely_rank(name: str) -> int:
    ranks = (rank for rank, patterns in enumerate(_LIKELY_ORDER) if matches(name, patterns))
    return next(ranks, len(_LIKELY_ORDER))


def may_enable_others(name: str) -> bool:
    """Return whether the field is of a kind that enables or disables other fields."""
    return name in _CONTROLLERS or _likely_rank(name) < len(_LIKELY_ORDER)


def controllers_first(names: Iterable[str]) -> list[str]:
    """Return the fields in the same order, except that each follows those that are known to enable it."""
    names = list(names)
    ordered: dict[str, None] = {}

    def place(name: str) -> None:
        for controller in _find_conditions(name):
            place(controller)
        if name in names:
            ordered.setdefault(name)

    for name in names:
        place(name)
    return list(ordered)


def guess_order(names: Iterable[str]) -> list[str]:
    """Return the order to send fields in, for a page whose own order the device has not shown."""
    return controllers_first(sorted(names, key=_likely_rank))
