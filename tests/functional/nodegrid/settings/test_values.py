"""A value reaches a Nodegrid as it was typed or is refused, and a secret does not come back."""

import pytest
from salt.exceptions import CommandExecutionError

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.nodegrid import pillar
from saltext_estate.nodegrid.settings import comparison
from saltext_estate.nodegrid.settings.text import fields
from tests.support import ACCOUNTS, CLOCK, INPUT, PREFERENCES, SERVERS, SERVICES, SNMP, snapshot

PORT = "/settings/devices/ttyS1/access"
MODEM = "/settings/network_connections/LTE"
PIN = "sim-1_personal_identification_number"
TACACS = {"method": "tacacs+", "remote_server": "t", "status": "disabled"}


def test_a_switch_takes_its_words_in_any_case(minion, device):
    device.settings["/settings/devices/ttyS1/commands/Console"] = {}
    minion.converge(
        {
            PREFERENCES: {"enable_banner": "TRUE"},
            SERVICES: {"enable_http_access": "False", "tlsv1.2": "OFF"},
            "devices/ttyS1/commands/Console": {"enabled": "FALSE"},
            "devices/ttyS2/commands/Console": {"enabled": False},
            "authorization/ops/profile": {"shell_access": "Yes"},
            SERVERS: [{**TACACS, "method": "ldap_or_ad", "ldap_ad_secure": "TRUE"}],
            PORT: {"description": "TRUE"},
        }
    )
    settings = snapshot(device)
    assert settings[PREFERENCES]["enable_banner"] == "yes"
    assert (settings[SERVICES]["enable_http_access"], settings[SERVICES]["tlsv1.2"]) == ("no", "no")
    assert [settings[f"/settings/devices/ttyS{number}/commands/Console"]["enabled"] for number in (1, 2)] == [
        "no",
        "no",
    ]
    assert settings["/settings/authorization/ops/profile"]["shell_access"] == "yes"
    assert settings[f"{SERVERS}/1"]["ldap_ad_secure"] == "on"
    assert settings[PORT]["description"] == "TRUE"


@pytest.mark.parametrize("value", [True, "TRUE"])
@pytest.mark.parametrize("name", ["kvm", "virtual_media", "sign_request", "enforce_otp_setup"])
def test_a_switch_of_a_first_item_needs_no_example_on_the_device(name, value):
    path = "/settings/authorization/ops/devices/ttyS1"
    declared = pillar.read_nodegrid({"settings": {path: {name: value}}}, Diagnostics(), None)
    assert comparison.spell_value(name, declared.desired.pages[path][name], sample="") == "yes"


@pytest.mark.parametrize("value", ["WAHR", "1", 1, ""])
def test_another_word_for_a_switch_fails_validation(value):
    diagnostics = Diagnostics()
    pillar.read_nodegrid({"settings": {PREFERENCES: {"enable_banner": value}}}, diagnostics, None)
    assert diagnostics.errors == [
        f"pillar nodegrid:settings:{PREFERENCES}:enable_banner: this is a switch. Write yes or no."
    ]


@pytest.mark.parametrize(
    ("path", "name", "current"),
    [
        (PREFERENCES, "address_location", ""),
        (PREFERENCES, "address_location", "no"),
        (PREFERENCES, "coordinates", "off"),
        ("/settings/network_settings", "dns_proxy", ""),
    ],
)
def test_a_text_field_never_gets_another_word(minion, device, path, name, current):
    device.settings[path][name] = current
    ret = minion.apply({path: {name: True}})
    assert (ret.result, device.imported) == (False, [])
    assert "boolean" in ret.comment
    minion.converge({path: {name: "true"}})
    assert device.settings[path][name] == "true"


def test_a_number_is_compared_as_it_was_typed(minion, device):
    device.settings[PORT]["description"] = "007"
    assert minion.converge({PORT: {"description": 7}}) == {PORT: {"description": {"old": "007", "new": "7"}}}


@pytest.mark.parametrize("secret", ["", " ", None, 712345, False])
def test_a_secret_that_is_empty_or_not_text_is_refused(minion, device, secret):
    minion.converge({SERVERS: [TACACS | {"tacacs_plus_secret": "t-Secret"}]})
    ret = minion.apply({SERVERS: [TACACS | {"tacacs_plus_secret": secret}]})
    assert (ret.result, device.settings[f"{SERVERS}/1"]["tacacs_plus_secret"]) == (False, "t-Secret")
    assert ret.comment.startswith(f"pillar nodegrid:settings:{SERVERS}:0:tacacs_plus_secret: ")


def test_an_import_clears_a_secret(minion, device):
    device.settings[PORT]["password"] = "p-Secret"
    assert minion.import_settings(f'{PORT} password=""') is True
    assert device.settings[PORT]["password"] == ""


REMOTE = {"destination": "remote_server", "url": "ftp://files.invalid/a", "username": "me", "password": "x"}


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("save_settings", REMOTE | {"password": 123}),
        ("apply_settings", REMOTE | {"password": 123}),
        ("software_upgrade", REMOTE | {"password": 123}),
        ("save_settings", REMOTE | {"username": 7}),
        ("save_settings", {"destination": "local_system", "filename": 7}),
        ("add_license", {"lic_key": 123}),
        ("set_licenses", {"key": 123}),
        ("set_settings", {"path": PORT, "values": {"password": 123}}),
        ("set_settings", {"path": PORT, "values": {"description": 7}}),
        ("set_settings", {"path": INPUT, "values": [{"protocol": "tcp", "destination_port": 1343}]}),
        ("delete", {"path": SNMP, "match": {"community": 123}}),
    ],
)
def test_an_argument_that_yaml_may_have_altered_is_refused(minion, device, function, arguments):
    with pytest.raises(CommandExecutionError, match=r"(?i)number.*quote it"):
        getattr(minion, function)(**arguments)
    assert device.logins == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{PREFERENCES} banner=Hello", "banner cannot be set, because enable_banner=no"),
        (f"{PORT} password=********", "password is masked"),
        (f"{ACCOUNTS}/bob password=********", "password is masked"),
        (f"{PREFERENCES} help_url=https://me:********@new.example.com/", "help_url is masked"),
        (f"{SNMP}/********_default access_type=read_and_write", "its SNMP community is masked"),
        (f"{SNMP}/********_192.0.2.1 community=********", "its SNMP community is masked"),
    ],
)
def test_an_import_with_a_line_that_cannot_be_applied_fails(minion, device, line, message):
    device.settings[PREFERENCES]["help_url"] = "https://me:Secret@old.example.com/"
    device.settings[f"{SNMP}/c0mmunity_default"] = {"community": "c0mmunity"}
    with pytest.raises(CommandExecutionError, match=f"line 2: {message}"):
        minion.import_settings(f"{CLOCK} zone=cet\n{line}")
    assert device.imported == []


def test_an_import_names_a_time_that_it_does_not_set(minion, device):
    device.settings[CLOCK]["date_and_time"] = "manual"
    (warning,) = minion.import_settings(f"{CLOCK} hour=05")["warnings"]
    assert "hour is not applied" in warning


def test_a_mask_in_pillar_is_named_or_refused(minion, device):
    assert minion.apply({PORT: {"password": "********"}}).result is False
    device.settings[PORT]["password"] = "p-Secret"
    ret = minion.apply()
    assert (ret.result, ret.changes) == (True, {})
    assert "password is masked" in ret.warnings[0]


def test_the_vendors_secret_fields_are_told_from_the_others():
    secret = (
        f"{PIN} sim-2_personal_identification_number sim-1_password wpa2_password psk passcode private_key "
        "snmp_community snmptrap_community snmpv3_privacy_password hostname_detection_password license_key "
        "ldap_ad_database_password tacacs_plus_secret radius_secret secret community password server_key"
    )
    public = (
        "power_control_key public_key key_number keypair ssh_key_type credential "
        "inherit_appliance_credentials allow_pre-shared_ssh_key authorize_ssh_pkey_users "
        "password_protected_boot password_change_at_login check_password_complexity pwd_expiration_min_days "
        "pwd_expiration_warning_days device_access_per_user_group_authorization "
        "hostname_detection_credential hash_format_password"
    )
    assert [name for name in f"{secret} {public}".split() if fields.is_secret(name)] == secret.split()


def test_a_pin_is_masked_and_the_power_key_can_be_restored(fleet):
    device = fleet.add("con-1", {"settings": {MODEM: {"type": "mobile_broadband_gsm", PIN: "080642"}}})
    assert fleet.apply("con-1").results["con-1"]["changes"][MODEM][PIN]["new"] == "********"
    fleet.backup("con-1")
    (backup,) = fleet.folder.rglob("con-1.nodegrid")
    assert f"{PIN}=********" in backup.read_text()
    device.settings[PORT]["power_control_key"] = "^P"
    fleet.restore("con-1", confirm=fleet.restore("con-1").results["con-1"]["confirm"])
    assert (device.settings[PORT]["power_control_key"], device.settings[MODEM][PIN]) == ("^O", "080642")


def test_a_value_from_sdb_is_masked_in_every_return(minion, device, monkeypatch):
    monkeypatch.setenv("note", "the vault room")
    monkeypatch.setenv("resolver", "192.0.2.53")
    rule = {"description": "sdb://store/note"}
    resolvers = {"network_settings": {"global_dns_servers": ["sdb://store/resolver", "192.0.2.54"]}}
    returns = [
        minion.converge({INPUT: [rule]}),
        minion.converge({INPUT: [{"input_interface": "lo"}, rule], **resolvers}),
        minion.get_settings(),
        minion.export_settings("/settings"),
        minion.show(INPUT),
        minion.show(f"{INPUT}/1"),
        minion.cli(f"show {INPUT}/1"),
    ]
    assert device.settings[f"{INPUT}/1"]["description"] == "the vault room"
    assert device.settings["/settings/network_settings"]["global_dns_servers"] == "192.0.2.53 192.0.2.54"
    assert [ret for ret in returns if "vault" in repr(ret) or "192.0.2.53" in repr(ret)] == []


def test_a_value_from_sdb_cannot_name_an_item(minion, device, monkeypatch):
    monkeypatch.setenv("login", "hidden")
    ret = minion.apply({ACCOUNTS: [{"username": "sdb://store/login", "password": "b0b-Secret-63"}]})
    assert (ret.result, device.logins) == (False, 0)
    assert "username names the item" in ret.comment


@pytest.mark.parametrize("port", [22, 80, 443, 8080])
def test_an_ordinary_port_needs_no_quotes_in_an_argument(minion, device, port):
    minion.set_settings(INPUT, [{"target": "ACCEPT", "protocol": "tcp", "destination_port": port}])
    assert minion.get_settings(f"{INPUT}/0")[f"{INPUT}/0"]["destination_port"] == str(port)
