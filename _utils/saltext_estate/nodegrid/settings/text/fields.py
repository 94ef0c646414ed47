"""
What is known about the paths and fields of the settings tree, as tables and look-ups.

The tree differs by firmware and model, so nothing here makes a path or field name invalid. It only
improves the order of lines, the reading of values, and what is masked or handled with care.

In the tables, a set of fields is one string of glob patterns with spaces between them. A switch is a field
that takes yes or no.
"""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from functools import lru_cache

from saltext_estate.core.redaction import is_secret_name

ACCOUNTS = "/settings/local_accounts"
AUTH_SERVERS = "/settings/authentication/servers"
CLOCK = "/settings/date_and_time"
CONNECTIONS = "/settings/network_connections"
GROUPS = "/settings/authorization"
SERVICES = "/settings/services"
SNMP = "/settings/snmp/v1_v2_v3"

PRIMARY = "set_as_primary_connection"
RULE_NUMBER = "rule_number"

_CHAIN_PATH = re.compile(r"/settings/ipv[46]_(firewall|nat)/chains/[^/]+")
_CRYPT_HASH = re.compile(r"\$\w+\$\S+\$[./0-9A-Za-z]{22,}")

# The last part of a list's path -> the field that names its items, and the page that holds it.
_NAMING_FIELDS = {
    "chains": ("chain", ""),
    "commands": ("command", ""),
    "custom_fields": ("field_name", ""),
    "local_accounts": ("username", ""),
    "network_connections": ("name", ""),
    "ntp_authentication": ("key_number", ""),
    "peers": ("peer_name", ""),
    "devices": ("name", "access"),
    "wireguard": ("interface_name", "interfaces"),
}

# The other lists of named items that are known to be lists.
_OTHER_LISTS = (GROUPS, SNMP, "/settings/hosts")
_BUILT_IN_CHAINS = ("INPUT", "FORWARD", "OUTPUT", "PREROUTING", "POSTROUTING")
# The items that every unit comes with.
_FACTORY_ITEMS = (
    f"/settings/devices/ttyS* /settings/devices/usbS* {CONNECTIONS}/ETH[01] {ACCOUNTS}/admin {GROUPS}/admin "
    f"{GROUPS}/user"
)

# A controlling field and its values -> the fields that exist only then. The first match counts.
_ENABLED_FIELDS = {
    "enable_banner yes": "banner",
    "show_hostname_on_webui_header yes": "webui_header_hostname_color",
    "date_and_time manual": "year month day hour minute second",
    "ipv4_mode static": "ipv4_address ipv4_bitmask ipv4_gateway",
    "ipv6_mode static": "ipv6_address ipv6_prefix_length ipv6_gateway",
    "ipv4_remote_server yes": "ipv4_address",
    "ipv6_remote_server yes": "ipv6_address",
    "type vlan": "vlan_id",
    "type bridge": "bridge_interfaces",
    "type bonding": "slaves bonding_mode",
    "sim-1_apn_configuration manual": "sim-1_access_point_name sim-1_user_name sim-1_password",
    "method tacacs+": "tacacs_plus_*",
    "method radius": "radius_*",
    "method ldap_or_ad": "ldap_*",
    "enable_search_engine yes": "enable_dashboards",
    "enable_bluetooth yes": "bluetooth_display_name",
    "enable_zpe_cloud yes": "enable_remote_access enable_file_protection enable_file_encryption",
    "allow_ssh_protocol yes": "ssh_port",
    "allow_telnet_protocol yes": "telnet_port",
    "allow_binary_socket yes": "tcp_socket_port",
    "protocol numeric": "protocol_number",
    "protocol tcp": "source_port destination_port tcp_flag_*",
    "protocol udp": "source_udp_port destination_udp_port",
    "protocol icmp": "icmp_type",
    "enable_state_match yes": "new established related invalid snat dnat reverse_state_match",
}

# The order for a page whose own order the device has not shown. Earlier fields may enable later ones.
_SEND_ORDER = (
    "version",
    "name username chain interface_name peer_name",
    "type method target protocol date_and_time interface_type account_type",
    "enable_search_engine enable_zpe_cloud security_level manage_devices_permissions hash_format_password",
    "enable_* allow_* show_* *_mode *_configuration ipv?_remote_server keypair",
)

# Fields that the device takes only on one `set` line, by path.
_SAME_LINE_FIELDS = {
    "/settings/auditing/destinations/syslog": "ipv?_remote_server ipv?_address",
    f"{GROUPS}/*/profile": "manage_devices_* configure_system configure_user_accounts",
}

# A default value -> the fields of a firewall or NAT rule that have it. The device is asked about the others.
_RULE_DEFAULTS = {
    "no": (
        "enable_state_match new established related invalid snat dnat reverse_state_match reverse_match_* "
        "log_tcp_sequence_numbers log_options_from_the_*_packet_header"
    ),
    "": (
        "description source_net? destination_net? source_mac_address protocol_number source_port "
        "destination_port source_udp_port destination_udp_port to_ports to_source to_destination log_prefix"
    ),
    "any": "input_interface output_interface icmp_type tcp_flag_*",
    "all_packets_and_fragments": "fragments",
    "port_unreacheable": "reject_with",
    "debug": "log_level",
    "numeric": "protocol",
    "ACCEPT": "target",
}
# The fields of a rule that enable or disable other fields.
RULE_CONTROLLERS = ("target", "protocol", "enable_state_match")
PORT_RANGES = ("source_port", "destination_port", "source_udp_port", "destination_udp_port", "to_ports")

# Changing these could lock the proxy out: whole sections, and single fields by section.
_ACCESS_SECTIONS = (
    "authentication password_rules ssh_keys fips_140 ipv?_firewall ipv?_nat static_routes routing frr "
    "network_failover network_connections switch_* wireguard ipsec ssl_vpn sdwan"
)
_ACCESS_FIELDS = {
    "services": "ssh_* block_* *authentication_fail*",
    "network_settings": "reverse_path_filtering enable_multiple_routing_tables *failover*",
}

LIST_SEPARATORS = {"global_dns_servers": " ", "slaves": " ", "bridge_interfaces": " ", "user_group": ","}
ON_OFF = ("ldap_ad_secure",)  # switches that take on, off and further choices
MULTI_LINE = ("banner",)

_FREE_TEXT = (
    "description banner hostname *_name name username alias *location syscontact coordinates *_url *_tag "
    "*_value *_prefix *_string_? *_script_? *password *secret *community *psk"
)

# The known switches. For any other field, its value on the device tells whether it is one.
_SWITCHES = (
    "enable_* allow_* show_* skip_authentication_* reverse_match_* manage_devices_* *_events tlsv1 tlsv1.? "
    "ipv?_remote_server ipv?_ignore_obtained_* *multisession data_logging event_logging "
    "new established related invalid snat dnat reverse_state_match log_tcp_sequence_numbers log_options_* "
    "connect_automatically set_as_primary_connection block_unsolicited_incoming_packets "
    "block_host_with_multiple_authentication_fail* ssh_allow_root_access redirect_http_to_https "
    "hash_format_password password_change_at_login check_password_complexity password_protected_boot "
    "fallback_if_denied_access apply_2-factor_auth_for_admin_and_root_users authorize_ssh_pkey_users "
    "admin_and_root_fallback_to_local_on_console search_nested_groups *_enable_* snmp_for_ipv6 "
    "shell_access sudo_permission configure_system configure_user_accounts apply_&_save_settings "
    "terminate_sessions track_system_information software_upgrade_and_reboot_system "
    "*_log_audit *_log_clear system_console admin_session datalog_add_timestamp update_device_name "
    "kvm mks reset_device sp_console virtual_media sensors_data custom_commands custom_session_timeout "
    "menu-driven_access_to_devices restrict_configure_system_permission_to_read_only start_tls sign_request "
    "force_re-authentication enforce_otp_setup launch_url_via_html5 launch_local_application "
    "map_to_virtual_machine enforce_device_type similar_devices port_scan bluetooth_discoverable_mode "
    "rescue_mode_require_authentication device_access_per_user_group_authorization"
)

# This device's exceptions to the general rule for secret names.
_SECRET = "key *_key *_key_value *_puk"
_NOT_SECRET = (
    "power_control_key *public_key credential *_credential *_credentials *authorization pwd_expiration_*"
)

_BOOLEAN_WORDS = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}


@lru_cache(maxsize=8192)
def matches(name: str, patterns: str) -> bool:
    """Return whether ``name`` matches one of the space-separated glob ``patterns``."""
    return any(fnmatchcase(name, pattern) for pattern in patterns.split())


def is_secret(name: str) -> bool:
    """Return whether the field holds a secret, judging by its name."""
    if is_switch(name) or matches(name.lower(), _NOT_SECRET):
        return False
    return is_secret_name(name) or matches(name.lower(), _SECRET)


def is_switch(name: str) -> bool:
    """Return whether the field is known to take yes or no."""
    return matches(name, _SWITCHES) and not matches(name, "*enable_password *enable_secret")


def is_free_text(name: str) -> bool:
    """Return whether the field is known to hold text, so that ``yes`` in it is not a boolean."""
    return matches(name, _FREE_TEXT) and not is_switch(name)


def is_hash(password: str) -> bool:
    """Return whether ``password`` has the shape of a crypt hash."""
    return bool(_CRYPT_HASH.fullmatch(password))


def naming_field(path: str) -> tuple[str, str]:
    """
    Return the field that names the items of the list at ``path``, and the sub-page that holds that field.

    The field is "" if it is not known. The sub-page is "" if the item holds the field itself.
    """
    name, sub_page = _NAMING_FIELDS.get(path.rpartition("/")[2], ("", ""))
    return name, "" if path.startswith(f"{GROUPS}/") else sub_page  # a group's devices have no pages


def is_naming_field(name: str) -> bool:
    """Return whether the field names the items of some list."""
    return any(name == naming for naming, _ in _NAMING_FIELDS.values())


def enclosing_items(path: str) -> list[str]:
    """Return the items of known lists that ``path`` is or lies in, outermost first."""
    items: list[str] = []
    parent = ""
    for part in path.split("/")[1:]:
        is_named_list = parent not in items and (parent in _OTHER_LISTS or naming_field(parent)[0])
        parent = f"{parent}/{part}"
        is_built_in = first_position(parent) == 0 and part in _BUILT_IN_CHAINS
        if (is_named_list and not is_built_in) or is_numbered(parent):
            items.append(parent)
    return items


def is_factory_item(path: str) -> bool:
    """Return whether the item at ``path`` comes with the unit, such as a serial port."""
    return path.count("/") == 3 and matches(path, _FACTORY_ITEMS)


def is_numbered(path: str) -> bool:
    """Return whether ``path`` is the position of a rule or of an authentication server."""
    parent, _, name = path.rpartition("/")
    return name.isdecimal() and first_position(parent) is not None


def sent_along_with(path: str, name: str) -> str | None:
    """
    Return the field whose change makes it necessary to send ``name`` too, or None for an ordinary field.

    Such a field, the time of day for example, is never compared, because it does not keep its value.
    """
    if path == CLOCK and matches(name, _ENABLED_FIELDS["date_and_time manual"]):
        return "date_and_time"
    return "password" if name == "hash_format_password" else None


def is_rule(path: str) -> bool:
    """Return whether ``path`` is a rule of a firewall or NAT chain."""
    return first_position(path.rpartition("/")[0]) == 0


def first_position(path: str) -> int | None:
    """Return the number of the first item of the list at ``path``, or None if its items have names."""
    if path == AUTH_SERVERS:
        return 1
    return 0 if _CHAIN_PATH.fullmatch(path) else None


def disabling_field(name: str, page: dict[str, str]) -> str | None:
    """Return the field of ``page`` whose value is known to disable the field ``name``, if there is one."""
    for condition, enabled_fields in _ENABLED_FIELDS.items():
        controller, enabling_value = condition.split()
        if controller in page and matches(name, enabled_fields):
            return None if page[controller] == enabling_value else controller
    return None


def may_enable_others(name: str) -> bool:
    """Return whether the field is of a kind that enables or disables other fields."""
    return send_order(name) < len(_SEND_ORDER)


def send_order(name: str) -> int:
    """Return a sort key that puts a field before those that it may enable."""
    ranks = (rank for rank, patterns in enumerate(_SEND_ORDER) if matches(name, patterns))
    return next(ranks, len(_SEND_ORDER))


def same_line_patterns(path: str) -> str:
    """Return the patterns of the fields at ``path`` that the device takes only on one ``set`` line."""
    return next((names for pattern, names in _SAME_LINE_FIELDS.items() if fnmatchcase(path, pattern)), "")


def rule_default(name: str) -> str | None:
    """Return the field's value in a new firewall or NAT rule, or None if that is not known."""
    return next((value for value, patterns in _RULE_DEFAULTS.items() if matches(name, patterns)), None)


def affects_access(section: str, name: str) -> bool:
    """
    Return whether changing the field could lock the proxy out.

    Accounts and groups are left to the planner, since for them it depends on who logs in.
    """
    return matches(section, _ACCESS_SECTIONS) or matches(name, _ACCESS_FIELDS.get(section, ""))


def switch_word(value: str | bool, *, on_off: bool = False) -> str | None:
    """Return the device's word for a boolean or for text such as ``TRUE``, or None for other text."""
    is_on = value if isinstance(value, bool) else _BOOLEAN_WORDS.get(value.lower())
    if is_on is None:
        return None
    if on_off:
        return "on" if is_on else "off"
    return "yes" if is_on else "no"


def normalize_switch(name: str, value: str | bool) -> str | bool:
    """Return the device's word for the value of a known switch, and any other field's value unchanged."""
    if name in ON_OFF:
        return switch_word(value, on_off=True) or value
    if not is_switch(name):
        return value
    word = switch_word(value)
    if word is None:
        raise ValueError("this is a switch. Write yes or no.")
    return word
