"""The pages of a managed device. Their fields depend on its type."""

# The formatter is off so that related fields can share a line.
# fmt: off
from __future__ import annotations

from estate_lab.nodegrid.settings.schema import (
    PORT,
    Field,
    Node,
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

_SERIAL_TYPES = "local_serial usb_serialB usb_serialb pdu_cpi_serial"
# The types that are reached over the network, and the switches on the management page of each.
_NETWORK_TYPES = {
    "ilo": "ssh_and_telnet ipmi",
    "device_console": "ssh_and_telnet",
    "console_server_nodegrid": "ssh_and_telnet discover_ports",
    "console_server_acs6000": "ssh_and_telnet discover_ports",
    "console_server_raritan": "ssh_and_telnet discover_ports",
    "pdu_apc": "ssh_and_telnet snmp discover_outlets",
    "pdu_raritan": "ssh_and_telnet snmp discover_outlets",
    "pdu_servertech": "ssh_and_telnet snmp discover_outlets",
}
_TYPES = [*_SERIAL_TYPES.split(), *_NETWORK_TYPES]

_SERIAL_LINE = [
    *text("username"), secret("password"),
    choice("baud_rate", "9600 19200 38400 57600 115200 230400 Auto"),
    choice("parity", "None Odd Even"), choice("flow_control", "None Software Hardware"),
    choice("data_bits", "8 7 6 5"), choice("stop_bits", "1 2"),
    choice("rs-232_signal_for_device_state_detection", "Auto DCD CTS None"),
    flag("enable_device_state_detection_based_in_data_flow"),
    *when("enable_device_state_detection_based_in_data_flow", text("data_flow_scan_interval")),
    flag("enable_serial_port_settings_via_escape_sequence", "yes"),
]
_USB = [flag("map_to_virtual_machine"), *when("map_to_virtual_machine", text("virtual_machine_name"))]
_NETWORK_LINK = [
    Field("ip_address", required=True), *text("port username"),
    choice("credential", "set_now ask_during_login"), *when("credential set_now", secret("password")),
    *flags("allow_pre-shared_ssh_key enable_device_state_detection_based_on_network_traffic"),
    flag("enable_send_break"), *when("enable_send_break", text("break_sequence")),
    choice("expiration", "never date days"),
    *when("expiration date", text("expiration_date")), *when("expiration days", text("duration")),
    choice("end_point", "appliance serial_port usb_port kvm_port pdu_port"),
    *when("end_point serial_port usb_port kvm_port pdu_port", text("port_number")),
]


def _ip_alias(switch: str, prefix: str) -> list[Field]:
    alias = f"{prefix}ip_alias"
    return [flag(switch), *when(
        switch, text(f"{alias} {prefix}interface"), choice(f"{alias}_browser_action", "console web"),
        flag(f"{alias}_telnet"), when(f"{alias}_telnet", Field(f"{alias}_telnet_port", pattern=PORT)),
        flag(f"{alias}_binary"), when(f"{alias}_binary", Field(f"{alias}_binary_port", pattern=PORT)),
    )]


def _access(device_type: str) -> Node:
    return page(
        key("name"), choice("type", " ".join(_TYPES)),
        when(f"type {_SERIAL_TYPES}", Field("port_name", fixed=True)),
        text("description address_location coordinates web_url"), flag("launch_url_via_html5", "yes"),
        _NETWORK_LINK if device_type in _NETWORK_TYPES else _SERIAL_LINE,
        _USB if device_type.startswith("usb_") else [],
        flag("enable_hostname_detection"), flag("multisession", "yes"), flag("read-write_multisession"),
        Field("icon", "terminal.png"), choice("mode", "enabled disabled on-demand discovered"),
        flag("skip_authentication_to_access_device"),
        when("skip_authentication_to_access_device",
             [flag(f"skip_authentication_in_{way}_sessions") for way in ("ssh", "telnet", "raw", "web")]),
        Field("escape_sequence", "^Ec"), Field("power_control_key", "^O"),
        flag("show_text_information", "yes"),
        _ip_alias("enable_ip_alias", ""), _ip_alias("enable_second_ip_alias", "sec_"),
        flag("allow_ssh_protocol", "yes"), when("allow_ssh_protocol", Field("ssh_port", pattern=PORT)),
        flag("allow_telnet_protocol"), when("allow_telnet_protocol", Field("telnet_port", pattern=PORT)),
        flag("allow_binary_socket"), when("allow_binary_socket", Field("tcp_socket_port", pattern=PORT)),
    )


def _log(kind: str, *extra_fields: Field) -> list[Field]:
    alerts = f"enable_{kind}_logging_alerts"
    triggers = [Field(f"{kind}_{part}_{number}") for number in range(1, 6) for part in ("string", "script")]
    return [flag(f"{kind}_logging"),
            *when(f"{kind}_logging", flag(alerts), when(alerts, triggers), *extra_fields)]


def _logging(device_type: str) -> Node:
    event_log = _log("event", Field("event_log_frequency", "1"), choice("event_log_unit", "hours minutes"))
    return page(_log("data"), event_log if device_type == "ilo" else [])


_DISCOVERY_INTERVAL = Field("discover_interval", "60")
# The fields that each switch of the management page enables.
_MANAGEMENT = {
    "ssh_and_telnet": [
        choice("credential", "use_same_as_access use_specific"),
        *when("credential use_specific", text("username"), secret("password"))],
    "ipmi": [flag("monitoring_ipmi")],
    "snmp": [
        choice("snmp_version", "v2 v1 v3"), *when("snmp_version v1 v2", secret("snmp_community")),
        *when("snmp_version v3", text("snmpv3_username"),
              choice("snmpv3_security_level", "noauthnopriv authnopriv authpriv"),
              choice("snmpv3_authentication_algorithm", "sha md5"), secret("snmpv3_authentication_password"),
              choice("snmpv3_privacy_algorithm", "aes des"), secret("snmpv3_privacy_password"))],
    "discover_outlets": [_DISCOVERY_INTERVAL],
    "discover_ports": [
        _DISCOVERY_INTERVAL, choice("discovered_name", "inherit_from_appliance use_pattern"),
        *when("discovered_name use_pattern", text("pattern_name")), flag("purge_disabled_end_point_ports"),
        *when("purge_disabled_end_point_ports", choice("action", "disable_ports remove_ports"))],
}


def _management(device_type: str) -> Node:
    switches = _NETWORK_TYPES.get(device_type, "").split()
    return page(
        *([flag(switch, "yes" if switch == "ipmi" else "no"), *when(switch, _MANAGEMENT[switch])]
          for switch in switches),
        flag("monitoring_nominal"), text("run_on_session_start"),
    )


_DEVICE = page(
    access=with_variants({name: _access(name) for name in _TYPES}, "type"),
    management=with_variants({name: _management(name) for name in _TYPES}),
    logging=with_variants({name: _logging(name) for name in _TYPES}),
    custom_fields=named_list(page(key("field_name"), text("field_value")), "field_name", "field_value"),
    commands=named_list(
        page(key("command"), flag("enabled", "yes"), flag("launch_local_application")), "command", "enabled"),
)
_DEVICE.kind_source = ("access", "type")

DEVICES = named_list(_DEVICE, "name", key_page="access")

AUTO_DISCOVERY = page(
    network_scan=named_list(page(
        key("scan_id"), text("ip_range_start ip_range_end"), flag("enable_scanning", "yes"),
        flag("similar_devices"), when("similar_devices", text("device")),
        flag("port_scan"), when("port_scan", Field("port_list", "22-23,623")),
        flag("ping"), Field("scan_interval", "60")), "scan_id"),
    vm_managers=named_list(page(
        key("vm_server"), text("username"), secret("password"), Field("type", "VMware"),
        text("html_console_port")), "vm_server"),
    discovery_rules=named_list(page(
        key("rule_name"), choice("status", "enabled disabled"),
        choice("method", "dhcp network_scan console_server_ports"),
        choice("action", "clone_mode_enabled clone_mode_on-demand clone_mode_discovered discard"),
        text("clone_from"), flag("enforce_device_type"),
        when("method console_server_ports", flag("inherit_appliance_credentials"))), "rule_name"),
    hostname_detection=page(
        string_settings=Node(
            item=page(choice("string_type", "probe match"), Field("string", required=True)),
            columns=("index", "string_type", "string")),
        global_setting=page(
            Field("probe_timeout", "5"), Field("number_of_retries", "3"), flag("update_device_name", "yes"),
            flag("new_discovered_device_receives_the_name_during_conflict"))),
)
