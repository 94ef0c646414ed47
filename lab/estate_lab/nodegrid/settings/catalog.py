"""The settings that the emulated firmware has, and the items that it leaves the factory with."""

# The formatter is off so that related fields can share a line.
# fmt: off
from __future__ import annotations

from collections.abc import Iterable

from .schema import (
    IPV4,
    PORT,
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
)

DEFAULT_BANNER = (
    "WARNING: This private system is provided for authorized use only.\r\nActivity may be recorded."
)

_PREFERENCES = page(
    Field("idle_timeout", "300", pattern=r"0|9\d|[1-9]\d{2,}"),
    flag("enable_banner"), when("enable_banner", Field("banner", DEFAULT_BANNER)),
    Field("revision_tag", "r1"), text("address_location coordinates help_url"),
    flag("show_hostname_on_webui_header"),
    when("show_hostname_on_webui_header", Field("webui_header_hostname_color", "#000000")),
    choice("console_port_speed", "115200 9600 19200 38400 57600"),
)

_NETWORK = page(
    Field("hostname", "nodegrid", pattern=r"[\w.-]+", required=True), Field("domain_name", "localdomain"),
    text("global_dns_servers dns_proxy"), flags("enable_ipv4_ip_forward enable_ipv6_ip_forward"),
    text("ipv4_loopback ipv6_loopback"), flag("enable_multiple_routing_tables", "yes"),
    choice("reverse_path_filtering", "strict_mode loose_mode disabled"),
)

_CLOCK = page(
    choice("date_and_time", "network_time_protocol manual"),
    when("date_and_time network_time_protocol", Field("server", "pool.ntp.org")),
    when("date_and_time manual", Field("year", "2024", pattern=r"\d{4}"),
         [Field(name, "01", pattern=r"\d\d") for name in ("month", "day", "hour", "minute", "second")]),
    Field("zone", "utc", pattern=r"[a-z0-9_|:+-]+"),
)

_CONNECTION = page(
    key("name"),
    Field("type", "ethernet", fixed=True, choices=(
        "ethernet", "vlan", "bonding", "bridge", "loopback", "wifi", "pppoe", "analog_modem",
        "mobile_broadband_gsm")),
    when("type ethernet vlan", Field("ethernet_interface", "eth0", fixed=True)),
    when("type ethernet", choice("ethernet_link_mode", "auto 1g|full 100m|full 100m|half")),
    when("type vlan", Field("vlan_id", pattern=r"\d{1,4}", required=True)),
    when("type bridge", text("bridge_interfaces")),
    when("type bonding", text("slaves"), choice("bonding_mode", "active_backup 802.3ad(lacp) round-robin")),
    when("type mobile_broadband_gsm", choice("sim-1_apn_configuration", "automatic manual"),
         when("sim-1_apn_configuration manual", text("sim-1_access_point_name sim-1_user_name"),
              secret("sim-1_password")),
         text("sim-1_personal_identification_number"),
         Field("sim-1_mtu", "auto"), flags("enable_data_usage_monitoring enable_second_sim_card")),
    flag("connect_automatically", "yes"),
    flags("set_as_primary_connection enable_lldp block_unsolicited_incoming_packets enable_ip_passthrough"),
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

_ACCOUNT = page(
    key("username"), choice("account_type", "regular_account api_account"),
    flag("hash_format_password"), Field("password", secret=True, required=True),
    flag("password_change_at_login"), Field("user_group", "user"),
)

_GROUP = page(
    key("name"),
    profile=page(
        flags("shell_access sudo_permission configure_system configure_user_accounts apply_&_save_settings"),
        flag("manage_devices_permissions"),
        when("manage_devices_permissions", flags("manage_devices_general_settings manage_devices_logging")),
        choice("startup_application", "cli shell"),
    ),
    remote_groups=page(text("remote_groups")),
    devices=named_list(page(key("name"), choice("session", "read-write read-only no_access")), "name"),
)

_AUTH_SERVER = page(
    choice("method", "tacacs+ radius ldap_or_ad local"), Field("2-factor_authentication", "none"),
    choice("status", "enabled disabled"), flag("apply_2-factor_auth_for_admin_and_root_users"),
    when("method tacacs+ radius ldap_or_ad", flag("fallback_if_denied_access"),
         Field("remote_server", required=True)),
    when("method tacacs+", secret("tacacs_plus_secret"), Field("tacacs_plus_port", "49"),
         Field("tacacs_plus_service", "raccess"), choice("tacacs_plus_version", "v0_v1 v1"),
         text("tacacs_plus_accounting_server tacacs_plus_timeout tacacs_plus_retries")),
    when("method radius", secret("radius_secret"), Field("radius_port", "default"),
         text("radius_accounting_server radius_accounting_port radius_timeout radius_retries")),
    when("method ldap_or_ad", Field("ldap_port", "default"), choice("ldap_ad_secure", "off on start_tls"),
         text("ldap_ad_base ldap_ad_database_username"), secret("ldap_ad_database_password"),
         text("ldap_ad_login_attribute ldap_ad_group_attribute ldap_ad_search_filter"),
         flags("authorize_ssh_pkey_users search_nested_groups enable_ad_referrals")),
)

_SNMP_USER = page(
    choice("version", "version_v1|v2 version_3"),
    when("version version_v1|v2", Field("community", required=True), text("source"), flag("snmp_for_ipv6")),
    when("version version_3", Field("username", required=True),
         choice("security_level", "noauthnopriv authnopriv authpriv"),
         when("security_level authnopriv authpriv", choice("authentication_algorithm", "sha md5"),
              secret("authentication_password")),
         when("security_level authpriv", choice("privacy_algorithm", "aes des"), secret("privacy_password"))),
    text("oid"), choice("access_type", "read_only read_and_write"),
)


def _snmp_name(values: Values) -> str:
    """Return the name of an SNMP item: its user, or its community and source."""
    if values["version"] == "version_3":
        return values["username"]
    return f"{values['community']}_{values['source'] or 'default'}"


_SYSLOG = page(
    flags("system_console admin_session"),
    flag("ipv4_remote_server"), when("ipv4_remote_server", Field("ipv4_address", required=True)),
    flag("ipv6_remote_server"), when("ipv6_remote_server", Field("ipv6_address", required=True)),
    Field("event_facility", "log_local_0"), Field("datalog_facility", "log_local_0"),
)
_EVENTS = page(flags("system_events aaa_events device_events logging_events", "yes"))

_SERVICES = page(
    Field("ssh_tcp_port", "22", pattern=PORT, required=True), flag("ssh_allow_root_access"),
    text("ssh_ciphers ssh_macs ssh_kexalgorithms"),
    flags("enable_http_access enable_https_access", "yes"),
    Field("http_port", "80", pattern=PORT), Field("https_port", "443", pattern=PORT),
    flags("redirect_http_to_https tlsv1.2 tlsv1.3 enable_snmp_service enable_icmp_echo_reply", "yes"),
    flags("tlsv1 tlsv1.1 enable_ftp_service enable_telnet_service_to_nodegrid enable_docker enable_qemu|kvm"),
    flag("enable_search_engine"), when("enable_search_engine", flag("enable_dashboards")),
    flag("enable_bluetooth"), when("enable_bluetooth", text("bluetooth_display_name")),
    flag("block_host_with_multiple_authentication_fails"),
)

_DEVICE = page(
    access=page(
        key("name"), choice("type", "local_serial usb_serialB ilo pdu_apc"), text("description"),
        choice("mode", "enabled disabled on-demand discovered"),
        when("type local_serial usb_serialB", Field("port_name", fixed=True),
             choice("baud_rate", "9600 19200 38400 57600 115200 230400 Auto"),
             choice("parity", "None Odd Even"), choice("flow_control", "None Software Hardware"),
             choice("data_bits", "8 7 6 5"), choice("stop_bits", "1 2")),
        when("type ilo pdu_apc", Field("ip_address", required=True)),
        flag("multisession", "yes"), flag("read-write_multisession"), Field("escape_sequence", "^Ec"),
        Field("power_control_key", "^O"), text("username"), secret("password"),
        flag("allow_ssh_protocol", "yes"), when("allow_ssh_protocol", Field("ssh_port", pattern=PORT)),
        flag("allow_telnet_protocol"), when("allow_telnet_protocol", Field("telnet_port", pattern=PORT)),
        flag("allow_binary_socket"), when("allow_binary_socket", Field("tcp_socket_port", pattern=PORT)),
    ),
    logging=page(flag("data_logging")),
    management=page(text("run_on_session_start")),
    custom_fields=named_list(page(key("field_name"), text("field_value")), "field_name", "field_value"),
    commands=named_list(page(key("command"), flag("enabled", "yes")), "command", "enabled"),
)


def _packet_filter(family: str, targets: str, built_in_chains: str) -> Node:
    """Return a firewall or NAT section for IP version ``family``. The other two are space-separated."""
    is_nat = "SNAT" in targets
    rule = page(
        choice("target", targets), Field("rule_number", fixed=True),
        text(f"description source_net{family} destination_net{family} source_mac_address"),
        flags("reverse_match_for_source_ip|mask reverse_match_for_destination_ip|mask"),
        flag("reverse_match_for_source_mac_address"),
        Field("input_interface", "any"), Field("output_interface", "any"),
        flags("reverse_match_for_input_interface reverse_match_for_output_interface"),
        choice("fragments",
               "all_packets_and_fragments unfragmented_packets_and_1st_packets 2nd_and_further_packets"),
        choice("protocol", "numeric tcp udp icmp"), flag("reverse_match_for_protocol"),
        when("protocol numeric", text("protocol_number")),
        when("protocol tcp", text("source_port destination_port"),
             [choice(f"tcp_flag_{name}", "any set unset") for name in _TCP_FLAGS],
             flags("reverse_match_for_source_port reverse_match_for_destination_port"),
             flag("reverse_match_for_tcp_flags")),
        when("protocol udp", text("source_udp_port destination_udp_port")),
        when("protocol tcp udp", text("to_ports" if is_nat else "")),
        when("protocol icmp", Field("icmp_type", "any"), flag("reverse_match_for_icmp_type")),
        flag("enable_state_match"),
        when("enable_state_match", flags("new established related invalid"),
             flags("snat dnat" if is_nat else ""), flag("reverse_state_match")),
        when("target SNAT", text("to_source" if is_nat else "")),
        when("target DNAT", text("to_destination" if is_nat else "")),
        when("target REJECT", [] if is_nat else Field("reject_with", "port_unreacheable")),
        when("target LOG", Field("log_level", "debug"), text("log_prefix"), flag("log_tcp_sequence_numbers"),
             flags("log_options_from_the_tcp_packet_header log_options_from_the_ip_packet_header")),
    )
    chain = Node({"chain": key("chain")}, item=rule, first_position=0,
                 columns=("rules", "target", "description"))
    return page(
        policy=page([choice(name, "ACCEPT DROP") for name in built_in_chains.split()]),
        chains=named_list(chain, "chain"),
    )


_TCP_FLAGS = ("syn", "ack", "fin", "rst", "urg", "psh")
# The rule targets and the built-in chains of each kind of table.
_FILTER = ("ACCEPT DROP REJECT LOG RETURN", "INPUT FORWARD OUTPUT")
_NAT = ("ACCEPT DNAT SNAT REDIRECT MASQUERADE LOG RETURN", "PREROUTING INPUT OUTPUT POSTROUTING")

_WIREGUARD = page(
    interfaces=page(
        key("interface_name"), choice("interface_type", "server client mesh"),
        choice("status", "enabled disabled"), text("internal_address listening_port"),
        choice("keypair", "generate input_manually"),
        when("keypair input_manually", secret("private_key"), text("public_key")), text("routing_rules"),
    ),
    peers=named_list(page(key("peer_name"), text("allowed_ips public_key")), "peer_name", "allowed_ips"),
)

SETTINGS = page(
    system_preferences=_PREFERENCES,
    network_settings=_NETWORK,
    date_and_time=_CLOCK,
    ntp_server=page(flag("enable_ntp_server"), text("allowed_networks")),
    ntp_authentication=named_list(
        page(key("key_number"), choice("hash_algorithm", "sha256 sha1 md5"), secret("password")),
        "key_number", "hash_algorithm"),
    network_connections=named_list(_CONNECTION, "name", "type", "ethernet_interface", "ipv4_address"),
    hosts=named_list(page(key("ip_address"), text("hostname alias")), "ip_address", "hostname", "alias"),
    authorization=named_list(_GROUP, "name"),
    local_accounts=named_list(_ACCOUNT, "username", "user_group"),
    password_rules=page(
        flag("check_password_complexity"), Field("pwd_expiration_min_days", "0"),
        Field("pwd_expiration_max_days", "99999"), Field("pwd_expiration_warning_days", "7")),
    authentication=page(
        servers=Node(item=_AUTH_SERVER, first_position=1,
                     columns=("index", "method", "remote_server", "status")),
        console=page(flag("admin_and_root_fallback_to_local_on_console", "yes")),
        default_group=page(text("default_group_for_remote_users"))),
    snmp=page(
        system=page(text("syscontact syslocation")),
        v1_v2_v3=Node(item=_SNMP_USER, key=_snmp_name, columns=("community or username", "version"))),
    auditing=page(
        destinations=page(syslog=_SYSLOG, file=page(choice("destination", "local nfs"))),
        events=page(syslog=_EVENTS, file=_EVENTS, email=_EVENTS, snmp_trap=_EVENTS)),
    system_logging=page(flag("enable_session_logging")),
    services=_SERVICES,
    zpe_cloud=page(
        flag("enable_zpe_cloud"),
        when("enable_zpe_cloud",
             flags("enable_remote_access enable_file_protection enable_file_encryption"))),
    license=named_list(page(Field("license_key", required=True, pattern=r"[A-Z0-9]{5}(-[A-Z0-9]{5})+")),
                  "license_key"),
    devices=named_list(_DEVICE, "name", key_page="access"),
    ipv4_firewall=_packet_filter("4", *_FILTER),
    ipv6_firewall=_packet_filter("6", *_FILTER),
    ipv4_nat=_packet_filter("4", *_NAT),
    ipv6_nat=_packet_filter("6", *_NAT),
    wireguard=named_list(_WIREGUARD, "interface_name", key_page="interfaces"),
)


def factory_items(serial_ports: Iterable[str]) -> dict[str, Values]:
    """Return the factory values that differ from the defaults, by path below ``/settings``."""
    rights = ("shell_access", "sudo_permission", "configure_system", "configure_user_accounts")
    items: dict[str, Values] = {
        "network_connections/ETH0": {"set_as_primary_connection": "yes"},
        "network_connections/ETH1": {"ethernet_interface": "eth1", "connect_automatically": "no"},
        "authorization/admin/profile": dict.fromkeys(rights, "yes"),
        "authorization/user": {},
        "authentication/servers/1": {"method": "local"},
    }
    for family in "46":
        for chain in _FILTER[1].split():
            items[f"ipv{family}_firewall/chains/{chain}"] = {}
        for chain in _NAT[1].split():
            items[f"ipv{family}_nat/chains/{chain}"] = {}
        items[f"ipv{family}_firewall/chains/INPUT/0"] = {"input_interface": "lo"}
        items[f"ipv{family}_firewall/chains/OUTPUT/0"] = {"output_interface": "lo"}
    for port in serial_ports:
        items[f"devices/{port}/access"] = {"port_name": port}
    return items
