"""Preferences, the clock, SNMP, auditing and licences."""

# The formatter is off so that related fields can share a line.
# fmt: off
from __future__ import annotations

from estate_lab.nodegrid.settings.schema import (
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

PREFERENCES = page(
    Field("idle_timeout", "300", pattern=r"0|9\d|[1-9]\d{2,}"),
    flag("enable_banner"), when("enable_banner", Field("banner", DEFAULT_BANNER)),
    Field("revision_tag", "r1"), text("address_location coordinates help_url"),
    flag("show_hostname_on_webui_header"),
    when("show_hostname_on_webui_header", Field("webui_header_hostname_color", "#000000")),
    choice("console_port_speed", "115200 9600 19200 38400 57600"),
)

CLOCK = page(
    choice("date_and_time", "network_time_protocol manual"),
    when("date_and_time network_time_protocol", Field("server", "pool.ntp.org")),
    when("date_and_time manual", Field("year", "2024", pattern=r"\d{4}"),
         [Field(name, "01", pattern=r"\d\d") for name in ("month", "day", "hour", "minute", "second")]),
    Field("zone", "utc", pattern=r"[a-z0-9_|:+-]+"),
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


SNMP = page(
    system=page(text("syscontact syslocation")),
    v1_v2_v3=Node(item=_SNMP_USER, key=_snmp_name, columns=("community or username", "version")),
)

_SYSLOG = page(
    flags("system_console admin_session"),
    flag("ipv4_remote_server"), when("ipv4_remote_server", Field("ipv4_address", required=True)),
    flag("ipv6_remote_server"), when("ipv6_remote_server", Field("ipv6_address", required=True)),
    Field("event_facility", "log_local_0"), Field("datalog_facility", "log_local_0"),
)
_EVENTS = page(flags("system_events aaa_events device_events logging_events zpe_cloud_events", "yes"))
_EVENT = page(flag("enable", "yes"), text("action_script"))

AUDITING = page(
    settings=page(
        flag("enable_persistent_logs"), choice("event_timestamp_format", "utc local_time"),
        choice("datalog_destination", "file syslog"), flag("datalog_add_timestamp"),
        choice("datalog_timestamp_format", "utc local_time")),
    destinations=page(
        syslog=_SYSLOG,
        file=page(
            choice("destination", "local nfs"), Field("file_size", "256"), Field("number_of_archives", "1"),
            Field("nfs_file_size", "1024"), Field("number_of_archives_in_nfs", "10")),
        snmptrap=page(
            text("snmptrap_server"), choice("snmptrap_transport_protocol", "udp-ipv4 tcp-ipv4"),
            Field("snmptrap_port", "162", pattern=PORT), text("client_address"),
            choice("snmptrap_version", "version_2c version_3"),
            when("snmptrap_version version_2c", secret("snmptrap_community"))),
        email=page(Field("email_port", "25", pattern=PORT), flag("start_tls", "yes"))),
    events=page(syslog=_EVENTS, file=_EVENTS, email=_EVENTS, snmp_trap=_EVENTS, zpe_cloud=_EVENTS),
    event_list=page(**dict.fromkeys(("144", "145"), _EVENT)),  # failover and failback, of some hundreds
)

NTP_SERVER = page(flag("enable_ntp_server"), text("allowed_networks"))
NTP_KEYS = named_list(
    page(key("key_number"), choice("hash_algorithm", "sha256 sha1 md5"), secret("password")),
    "key_number", "hash_algorithm",
)
SESSION_LOGGING = page(flag("enable_session_logging"))
CLOUD = page(
    flag("enable_zpe_cloud"),
    when("enable_zpe_cloud", flags("enable_remote_access enable_file_protection enable_file_encryption")),
)
LICENSES = named_list(
    page(Field("license_key", required=True, pattern=r"[A-Z0-9]{5}(-[A-Z0-9]{5})+")), "license_key"
)
