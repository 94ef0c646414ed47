"""Accounts, groups, authentication and services."""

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
)

_ACCOUNT = page(
    key("username"), choice("account_type", "regular_account api_account"),
    flag("hash_format_password"), Field("password", secret=True, required=True),
    flag("password_change_at_login"), Field("user_group", "user"),
)
ACCOUNTS = named_list(_ACCOUNT, "username", "user_group")

PASSWORD_RULES = page(
    flag("check_password_complexity"), Field("pwd_expiration_min_days", "0"),
    Field("pwd_expiration_max_days", "99999"), Field("pwd_expiration_warning_days", "7"),
)

SYSTEM_RIGHTS = (
    "track_system_information terminate_sessions software_upgrade_and_reboot_system configure_system "
    "configure_user_accounts apply_&_save_settings shell_access"
)
_DEVICE_RIGHTS = (
    "general_settings connection_settings inbound_access_settings management logging custom_fields commands "
    "outlets sensor_channels"
)
_PROFILE = page(
    flags(SYSTEM_RIGHTS), flag("manage_devices_permissions"),
    when("manage_devices_permissions", [flag(f"manage_devices_{name}") for name in _DEVICE_RIGHTS.split()]),
    flags("restrict_configure_system_permission_to_read_only menu-driven_access_to_devices sudo_permission"),
    flag("custom_session_timeout"), choice("startup_application", "cli shell"), text("email_events_to"),
)
# A group's rights on one device. No field holds the device's name.
_GRANT = page(
    choice("session", "read-write read-only no_access"),
    choice("power", "no_access power_control power_status"),
    choice("door", "no_access door_control door_status"),
    flags("mks kvm reset_device sp_console virtual_media access_log_audit access_log_clear event_log_audit"),
    flags("event_log_clear sensors_data monitoring custom_commands"),
)
GROUPS = named_list(
    page(key("name"), profile=_PROFILE, remote_groups=page(text("remote_groups")),
         devices=Node(item=_GRANT, columns=("name", "session", "power"))),
    "name",
)

_AUTH_SERVER = page(
    choice("method", "tacacs+ radius ldap_or_ad local"), Field("2-factor_authentication", "none"),
    choice("status", "enabled disabled"), flag("apply_2-factor_auth_for_admin_and_root_users"),
    when("method tacacs+ radius ldap_or_ad", flag("fallback_if_denied_access"),
         Field("remote_server", required=True), flag("authorize_ssh_pkey_users")),
    when("method tacacs+", secret("tacacs_plus_secret"), Field("tacacs_plus_port", "49"),
         Field("tacacs_plus_service", "raccess"), choice("tacacs_plus_version", "v0_v1 v1"),
         text("tacacs_plus_accounting_server tacacs_plus_timeout tacacs_plus_retries"),
         flag("tacacs_plus_enable_user-level"),
         when("tacacs_plus_enable_user-level",
              [Field(f"tacacs_plus_user_level_{level}") for level in range(1, 16)])),
    when("method radius", secret("radius_secret"), Field("radius_port", "default"),
         text("radius_accounting_server radius_accounting_port radius_timeout radius_retries"),
         flag("radius_enable_servicetype")),
    when("method ldap_or_ad", Field("ldap_port", "default"), choice("ldap_ad_secure", "off on start_tls"),
         text("ldap_ad_base ldap_ad_database_username"), secret("ldap_ad_database_password"),
         text("ldap_ad_login_attribute ldap_ad_group_attribute ldap_ad_search_filter"),
         flags("search_nested_groups enable_ad_referrals")),
)
_SECOND_FACTOR = page(
    key("name"), choice("method", "otp duo rsa"), choice("status", "enabled disabled"),
    when("method otp", choice("otp_type", "time_based counter_based"), flag("enforce_otp_setup")),
)
_IDENTITY_PROVIDER = page(
    key("name"), choice("status", "enabled disabled"), text("entity_id sso_url issuer"),
    choice("x.509_certificate", "local_system remote_server"),
    when("x.509_certificate remote_server", text("url username"), secret("password")),
    Field("icon", "sso.png"), flags("force_re-authentication sign_request enable_single_logout"),
)
AUTHENTICATION = page(
    servers=Node(item=_AUTH_SERVER, first_position=1, is_table=True,
                 columns=("index", "method", "remote_server", "status")),
    console=page(flag("admin_and_root_fallback_to_local_on_console", "yes")),
    default_group=page(text("default_group_for_remote_users")),
    realms=page(flag("enable_authentication_server_selection_based_on_realms")),
    sso=named_list(_IDENTITY_PROVIDER, "name", "status"),
    **{"2-factor": named_list(_SECOND_FACTOR, "name", "method")},
)


def services(lockout_switch: str) -> Node:
    """Return the page of services. Releases differ in the name of the switch that blocks a guessing host."""
    return page(
        flags("enable_detection_of_usb_devices enable_snmp_service enable_icmp_echo_reply", "yes"),
        flags("enable_rpc enable_grpc enable_ftp_service enable_telnet_service_to_nodegrid"),
        flags("enable_telnet_service_to_managed_devices enable_icmp_secure_redirects enable_usb_over_ip"),
        flag("enable_search_engine"), when("enable_search_engine", flag("enable_dashboards")),
        flags("enable_telegraf enable_services_status_page"),
        when("enable_services_status_page", flag("enable_reboot_on_services_status_page")),
        flags("enable_vmware_manager enable_docker enable_qemu|kvm"),
        Field("cluster_tcp_port", "9966", pattern=PORT), flag("auto_cluster_enroll"),
        Field("search_engine_tcp_port", "9300", pattern=PORT),
        flags("enable_search_engine_high_level_cipher_suite enable_vm_serial_access"),
        when("enable_vm_serial_access", Field("vm_serial_port", "9977"), Field("vmotion_timeout", "300")),
        flags("enable_zero_touch_provisioning enable_bluetooth"),
        when("enable_bluetooth", text("bluetooth_display_name"), flag("bluetooth_discoverable_mode")),
        flags("enable_pxe device_access_per_user_group_authorization enable_autodiscovery"),
        when("enable_autodiscovery", flag("dhcp_lease_per_autodiscovery_rules")),
        flag(lockout_switch),
        when(lockout_switch, Field("period_host_will_stay_blocked", "10"),
             Field("timeframe_to_monitor_authentication_fails", "10"),
             Field("number_of_authentication_fails_to_block_host", "5")),
        flag("allow_root_console_access", "yes"),
        flags("rescue_mode_require_authentication password_protected_boot ssh_allow_root_access"),
        Field("ssh_tcp_port", "22", pattern=PORT, required=True),
        text("ssh_ciphers ssh_macs ssh_kexalgorithms"),
        flags("enable_http_access enable_https_access", "yes"),
        Field("http_port", "80", pattern=PORT), Field("https_port", "443", pattern=PORT),
        flag("redirect_http_to_https", "yes"), flag("enable_https_file_repository"),
        [flag(f"frr_enable_{protocol}") for protocol in ("bgp", "ospfv2", "ospfv3", "rip", "vrrp")],
        flags("tlsv1.3 tlsv1.2", "yes"), flags("tlsv1.1 tlsv1"),
        choice("cipher_suite_level", "medium high low"),
    )
