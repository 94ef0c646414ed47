"""
What is known about the fields of the settings tree, as tables and look-ups.

The tree differs by firmware and model, so nothing here makes a path or field name invalid. It only
improves the reading of values, and what is masked or handled with care.

In the tables, a set of fields is one string of glob patterns with spaces between them. A switch is a field
that takes yes or no.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

from saltext_estate.core.redaction import is_secret_name

ACCOUNTS = "/settings/local_accounts"
AUTH_SERVERS = "/settings/authentication/servers"
CLOCK = "/settings/date_and_time"
CONNECTIONS = "/settings/network_connections"
DEVICES = "/settings/devices"
DHCP = "/settings/dhcp_server"
GROUPS = "/settings/authorization"
NETWORK = "/settings/network_settings"
SERVICES = "/settings/services"
SNMP = "/settings/snmp/v1_v2_v3"

PORT_PAGES = ("access", "logging", "management")
SERIAL_TYPES = "*_serial usb_*"  # of the devices that are on a port, and come with the unit
OTHER_DEVICES = "OTHER_DEVICES"  # in a group's grants, it stands for every device that they do not name

KIND_FIELDS = ("type", "method", "version", "protocol")  # these decide which other fields an item has
PRIMARY = "set_as_primary_connection"
RULE_NUMBER = "rule_number"
TIME_OF_DAY = "year month day hour minute second"
# In network_settings, until release 6.0.10 moved them to a section of their own.
FAILOVER_FIELDS = (
    "*failover* *failback* *trigger* *_connection *_connection_sim_card *interval_between_retries"
)

_CRYPT_HASH = re.compile(r"\$\w+\$\S+\$[./0-9A-Za-z]{22,}")

# Fields that the device takes only on one `set` line, by path.
_SAME_LINE_FIELDS = {
    "/settings/auditing/destinations/syslog": "ipv?_remote_server ipv?_address",
    f"{GROUPS}/*/profile": "manage_devices_* configure_system configure_user_accounts",
}

# The fields of a port that are not on its page access.
_PORT_FIELDS = {
    "logging": "*_logging *_logging_alerts data_string_? data_script_? event_*",
    "management": "monitoring_* run_on_* ssh_and_telnet ipmi snmp* discover* purge_* pattern_name",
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
    "network_settings": f"reverse_path_filtering enable_multiple_routing_tables {FAILOVER_FIELDS}",
}

LIST_SEPARATORS = {"global_dns_servers": " ", "slaves": " ", "bridge_interfaces": " ", "user_group": ","}
ON_OFF = ("ldap_ad_secure",)  # switches that take on, off and further choices
MULTI_LINE = ("banner",)
PROBE_STRING = (
    "string"  # of host name detection. It holds escapes such as \r, which the device resolves on use.
)
OPTIONAL_SECRETS = ("snmptrap_community",)  # pillar may declare these empty, as a unit has them at first

_FREE_TEXT = (
    "description banner hostname *_name name username alias *location syscontact coordinates *_url *_tag "
    "*_value *_prefix string *_string_? *_script_? *password *secret *community *psk"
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
    "rescue_mode_require_authentication device_access_per_user_group_authorization "
    "auto_cluster_enroll dhcp_lease_per_autodiscovery_rules ssh_and_telnet ipmi snmp monitoring_nominal "
    "monitoring_ipmi monitoring_snmp discover_ports discover_outlets purge_disabled_end_point_ports "
    "*ip_alias_telnet *ip_alias_binary launch_via_nodegrid inherit_appliance_credentials ping "
    "new_discovered_device_receives_the_name_during_conflict"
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


def sent_along_with(path: str, name: str) -> str | None:
    """
    Return the field whose change makes it necessary to send ``name`` too, or None for an ordinary field.

    Such a field, the time of day for example, is never compared, because it does not keep its value.
    """
    if path == CLOCK and matches(name, TIME_OF_DAY):
        return "date_and_time"
    return "password" if name == "hash_format_password" else None


def same_line_patterns(path: str) -> str:
    """Return the patterns of the fields at ``path`` that the device takes only on one ``set`` line."""
    return next((names for pattern, names in _SAME_LINE_FIELDS.items() if fnmatchcase(path, pattern)), "")


def groups_in(page: Mapping[str, str]) -> list[str]:
    """Return the authorization groups that a page puts users in."""
    names = ("user_group", "default_group_for_remote_users")
    return [group.strip() for name in names for group in page.get(name, "").split(",") if group.strip()]


def usual_port_page(name: str) -> str:
    """Return the page on which a port usually has the field."""
    return next((page for page, patterns in _PORT_FIELDS.items() if matches(name, patterns)), "access")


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
