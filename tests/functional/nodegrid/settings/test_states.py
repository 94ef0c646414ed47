"""The states and imports take a device to its declared settings."""

import pytest
import salt.utils.yaml
from salt.exceptions import CommandExecutionError

from estate_lab.nodegrid.quirks import Quirks
from estate_lab.nodegrid.settings.editing import hash_password
from tests.support import ACCOUNTS, CLOCK, ETH0, INPUT, NETWORK, PREFERENCES, SERVERS, SNMP, snapshot

SYSLOG = "/settings/auditing/destinations/syslog"
PORT = "/settings/devices/ttyS1/access"
LOOPBACK = {"input_interface": "lo"}
SSH = {"protocol": "tcp", "destination_port": 22}
TELNET = {"protocol": "tcp", "destination_port": 23}


@pytest.mark.parametrize("dry_run", [True, False])
def test_only_a_real_run_changes_the_device(minion, device, dry_run):
    ret = minion.state("managed", CLOCK, values={"zone": "cet", "server": "pool.ntp.org"}, test=dry_run)
    assert ret.result is (None if dry_run else True)
    assert ret.changes == {"zone": {"old": "utc", "new": "cet"}}
    assert device.imported == ([] if dry_run else [f"{CLOCK} zone=cet"])
    assert device.settings[CLOCK]["zone"] == ("utc" if dry_run else "cet")
    assert (device.transactions.confirmed, device.transactions.owner) == (0 if dry_run else 1, None)


@pytest.mark.usefixtures("any_firmware")
def test_a_whole_device_converges_whatever_order_pillar_has(minion, device):
    settings = {
        f"{ACCOUNTS}/bob": {"user_group": ["ops", "user"], "password": "b0b-Secret-63"},
        "/settings/authorization/ops/profile": {
            "manage_devices_logging": True,
            "manage_devices_permissions": True,
            "shell_access": True,
        },
        PREFERENCES: {
            "banner": "Keep out.\n\n[admin@nodegrid /]# \nError: it's ours\n",
            "enable_banner": True,
        },
        NETWORK: {"global_dns_servers": "192.0.2.53 198.51.100.53", "hostname": "con-1"},
        SYSLOG: {"ipv4_address": "192.0.2.14", "ipv4_remote_server": True},
        PORT: {
            "telnet_port": 7001,
            "allow_telnet_protocol": True,
            "description": "rack # 4",
            "password": "4711",
        },
        "/settings/devices/ilo1/access": {"ip_address": "192.0.2.9", "type": "ilo"},
        "/settings/network_connections/VLAN7": {
            "vlan_id": 7,
            "type": "vlan",
            "set_as_primary_connection": False,
        },
        SNMP: [
            {"source": "192.0.2.161", "community": "c0mmunity"},
            {
                "authentication_password": "snmp-Secret-74",
                "security_level": "authnopriv",
                "username": "monitor",
                "version": "version_3",
            },
        ],
        SERVERS: [
            {
                "tacacs_plus_secret": "a;b c",
                "remote_server": "t",
                "method": "tacacs+",
                "fallback_if_denied_access": True,
            },
            {"ldap_ad_secure": False, "remote_server": "l", "method": "ldap_or_ad", "status": "disabled"},
            {"method": "local", "apply_2-factor_auth_for_admin_and_root_users": True},
        ],
        INPUT: [LOOPBACK, {"destination_port": 22, "protocol": "tcp"}],
    }
    changes = minion.converge(settings)
    assert not [secret for secret in ("Secret", "c0mmunity", "a;b", "4711") if secret in repr(changes)]
    assert changes[NETWORK]["hostname"] == {"old": "nodegrid", "new": "con-1"}
    assert (
        device.settings[PREFERENCES]["banner"] == "Keep out.\r\n\r\n[admin@nodegrid /]# \r\nError: it's ours"
    )
    assert [server["method"] for server in device.items(SERVERS).values()] == [
        "tacacs+",
        "ldap_or_ad",
        "local",
    ]
    assert device.settings[f"{SERVERS}/1"]["tacacs_plus_secret"] == "a;b c"
    assert device.settings[f"{SNMP}/monitor"]["authentication_password"] == "snmp-Secret-74"
    assert device.settings[PORT]["telnet_port"] == "7001"
    assert device.transactions.confirmed == 2


def test_an_unchanged_run_only_exports_each_section_once(minion, device):
    settings = {f"devices/ttyS{number}/access": {"baud_rate": 115200} for number in (1, 2, 3)} | {
        CLOCK: {"zone": "cet"}
    }
    minion.converge(settings)
    device.commands.clear()
    minion.apply()
    assert [command.split()[:2] for command in device.commands] == [
        ["config_start"],
        ["config_revert"],
        ["export_settings", "/settings/devices"],
        ["export_settings", CLOCK],
        ["show", "/settings/devices"],
        ["config_start"],
        ["config_revert"],
    ]
    assert device.logins == 1


def test_yaml_values_mean_what_was_typed(minion, device):
    device.settings[f"{SERVERS}/2"] = {"method": "local"}
    device.settings[f"{SERVERS}/1"].update(
        method="ldap_or_ad", remote_server="l", ldap_ad_secure="on", status="disabled"
    )
    minion.converge(
        salt.utils.yaml.safe_load(f"""
        system_preferences: {{enable_banner: yes, console_port_speed: 9600}}
        services: {{enable_http_access: off}}
        authentication/servers/1: {{ldap_ad_secure: off}}
        date_and_time: {{date_and_time: manual, month: 8, day: "07"}}
        {ACCOUNTS}/bob: {{password: "012345678"}}
        """)
    )
    assert (
        device.settings[PREFERENCES].items() >= {"enable_banner": "yes", "console_port_speed": "9600"}.items()
    )
    assert device.settings["/settings/services"]["enable_http_access"] == "no"
    assert device.settings[f"{SERVERS}/1"]["ldap_ad_secure"] == "off"
    assert (device.settings[CLOCK]["month"], device.settings[CLOCK]["day"]) == ("08", "07")
    assert device.accepts("bob", "012345678")


@pytest.mark.parametrize(
    "value", ["a;reboot", 'say "hi"', "it's", "a=b c=d", "$HOME `id`", "C:\\temp x", " x ", "", "é☃"]
)
@pytest.mark.parametrize("splits", [False, True])
def test_an_odd_value_stays_one_value(minion, device, value, splits):
    device.quirks.semicolon_splits_quotes = splits
    device.settings[PORT]["description"] = "old"
    before = snapshot(device)
    minion.converge({PORT: {"description": value}})
    assert snapshot(device) == before | {PORT: before[PORT] | {"description": value}}


@pytest.mark.parametrize(
    "value", ["a\nreboot", "a\tb", 'it\'s "both"', "end\\", 1.10, None, True, {"a": 1}, "x" * 4000]
)
def test_a_value_that_cannot_be_sent_is_refused_before_anything_changes(minion, device, value):
    ret = minion.apply({CLOCK: {"zone": "cet"}, PORT: {"description": value}})
    assert ret.result is False
    assert ret.comment.startswith(f"pillar nodegrid:settings:{PORT}:description: ")
    assert device.logins == 0


def test_a_value_that_the_device_mangles_is_never_confirmed(minion, device):
    device.quirks.backslash_escapes = True
    ret = minion.apply({PORT: {"description": "C:\\temp"}})
    assert (ret.result, ret.changes) == (False, {})
    assert device.settings[PORT]["description"] == ""


def test_a_boolean_for_a_field_of_words_is_refused(minion, device):
    ret = minion.apply({NETWORK: {"reverse_path_filtering": False}})
    assert (ret.result, device.imported) == (False, [])
    assert "reverse_path_filtering: YAML made this a boolean" in ret.comment


@pytest.mark.parametrize("wording", [0, 1, 2])
@pytest.mark.parametrize("explains", [False, True])
def test_one_refused_value_reverts_them_all(minion, device, wording, explains):
    device.quirks = Quirks(wording=wording, import_explains_failure=explains)
    before = snapshot(device)
    valid_settings = {f"devices/ttyS{number}/access": {"description": "x"} for number in (1, 2, 3)}
    ret = minion.apply(valid_settings | {"devices/ttyS4/access": {"ssh_port": "x"}})
    assert (ret.result, ret.changes) == (False, {})
    assert "ttyS4" in ret.comment
    assert "nothing has changed" in ret.comment
    assert (snapshot(device), device.count("config_confirm")) == (before, 0)


def test_a_value_that_the_device_drops_fails_the_state(minion, device):
    device.faults.ignored_fields = ("server",)
    ret = minion.state("managed", CLOCK, values={"zone": "cet", "server": "ntp.invalid"})
    assert (ret.result, ret.changes) == (False, {"zone": {"old": "utc", "new": "cet"}})
    assert f"did not keep {CLOCK} server" in ret.comment


def test_a_field_that_is_switched_off_is_skipped_with_a_warning(minion, device):
    ret = minion.apply({PREFERENCES: {"banner": "Hello", "revision_tag": "r2"}})
    assert (ret.result, list(ret.changes[PREFERENCES])) == (True, ["revision_tag"])
    assert "enable_banner=no switches it off" in ret.warnings[0]


def test_fields_that_belong_together_go_on_one_set_line(minion, device):
    device.settings[SYSLOG].update(ipv4_remote_server="yes", ipv4_address="192.0.2.1")
    minion.converge({SYSLOG: {"ipv4_address": "192.0.2.2"}})
    assert device.count(r"set ipv4_remote_server=yes ipv4_address=192\.0\.2\.2") == 1


def test_the_primary_connection_can_move(minion, device):
    minion.converge(
        {
            ETH0: {"set_as_primary_connection": False},
            "network_connections/ETH1": {"set_as_primary_connection": True},
        }
    )
    assert device.imported == ["/settings/network_connections/ETH1 set_as_primary_connection=yes"]


def test_a_password_is_set_only_when_it_differs(minion, device):
    minion.converge({f"{ACCOUNTS}/bob": {"password": "b0b-Secret-63"}})
    device.set_password("bob", "changed-by-hand")
    assert minion.converge() == {f"{ACCOUNTS}/bob": {"password": {"old": "********", "new": "********"}}}
    assert device.accepts("bob", "b0b-Secret-63")
    minion.converge({f"{ACCOUNTS}/bob": {"password": hash_password("third"), "hash_format_password": True}})
    assert device.accepts("bob", "third")


def test_a_secret_that_is_never_exported_follows_pillar(minion, device):
    device.quirks.exports_snmp_passwords = False
    user = {"version": "version_3", "username": "mon", "security_level": "authnopriv"}
    minion.converge({SNMP: [user | {"authentication_password": "one-Secret"}]})
    minion.restart()
    assert minion.apply().changes == {}
    minion.converge({SNMP: [user | {"authentication_password": "two-Secret"}]})
    assert device.settings[f"{SNMP}/mon"]["authentication_password"] == "two-Secret"
    device.serial_number = "replacement"
    assert minion.apply(test=True).result is None


def test_any_value_from_sdb_is_masked(minion, device, monkeypatch):
    monkeypatch.setenv("place", "the vault room")
    minion.pillar["site"] = {"address_location": "sdb://store/place"}
    ret = minion.state("managed", PREFERENCES, values_pillar="site")
    assert ret.changes == {"address_location": {"old": "", "new": "********"}}
    assert device.settings[PREFERENCES]["address_location"] == "the vault room"


def test_a_rule_put_in_the_middle_inherits_nothing(minion, device):
    office = {"source_net4": "127.0.0.0/8", "description": "office", **SSH}
    minion.converge({INPUT: [LOOPBACK, office]})
    minion.converge({INPUT: [LOOPBACK, {"protocol": "icmp"}, office]})
    rules = device.items(INPUT)
    assert [rule["source_net4"] for rule in rules.values()] == ["", "", "127.0.0.0/8"]
    assert [rule["protocol"] for rule in rules.values()] == ["numeric", "icmp", "tcp"]


def test_extra_rules_go_only_if_pruned(minion, device):
    minion.converge({INPUT: [LOOPBACK, SSH, TELNET, TELNET]})
    unpruned = minion.state("managed", INPUT, values=[LOOPBACK, SSH])
    assert (unpruned.changes, len(device.items(INPUT))) == ({}, 4)
    assert "2 more on the device" in unpruned.warnings[0]
    assert list(minion.state("managed", INPUT, values=[LOOPBACK, SSH], prune=True).changes) == ["3", "2"]
    assert list(device.items(INPUT)) == ["0", "1"]


def test_pruning_auth_servers_keeps_the_local_method(minion, device):
    servers = [
        {"method": method, "remote_server": "s", "status": "disabled"} for method in ("radius", "tacacs+")
    ]
    minion.converge({SERVERS: servers})
    minion.converge({SERVERS: servers[1:]}, prune=[SERVERS])
    assert [server["method"] for server in device.items(SERVERS).values()] == ["tacacs+", "local"]


def test_a_gap_in_a_positional_list_is_refused(minion, device):
    ret = minion.apply({f"{INPUT}/3": SSH})
    assert (ret.result, device.imported) == (False, [])
    assert "the next is 1" in ret.comment


@pytest.mark.usefixtures("any_firmware")
def test_absent_deletes_an_item_once(minion, device):
    device.settings[f"{ACCOUNTS}/bob"] = {"password": hash_password("x")}
    dry_run = minion.state("absent", f"{ACCOUNTS}/bob", test=True)
    assert (dry_run.result, "bob" in device.items(ACCOUNTS)) == (None, True)
    real_run = minion.state("absent", f"{ACCOUNTS}/bob")
    assert (real_run.result, real_run.changes, "bob" in device.items(ACCOUNTS)) == (
        True,
        dry_run.changes,
        False,
    )
    assert (
        real_run.changes[f"{ACCOUNTS}/bob"]["old"]["password"],
        real_run.changes[f"{ACCOUNTS}/bob"]["new"],
    ) == (
        "********",
        None,
    )
    assert minion.state("absent", f"{ACCOUNTS}/bob").changes == {}


def test_absent_deletes_matching_rules_and_no_others(minion, device):
    minion.converge({INPUT: [LOOPBACK, TELNET, SSH, TELNET, {"protocol": "icmp"}]})
    minion.converge({}, absent=[{INPUT: TELNET}])
    assert [rule["destination_port"] for rule in device.items(INPUT).values()] == ["", "22", ""]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (f"{INPUT}/0", "a delete renumbers this list"),
        (f"{ACCOUNTS}/-", "a path cannot hold"),
        (ACCOUNTS, "need an item of a list"),
        (f"{ACCOUNTS}/admin", "the proxy logs in with this account"),
    ],
)
def test_absent_refuses_what_would_do_harm(minion, device, path, message):
    ret = minion.state("absent", path)
    assert (ret.result, device.count("delete")) == (False, 0)
    assert message in ret.comment


def test_an_export_can_be_imported_without_sending_masks(minion, device):
    device.settings[f"{SNMP}/c0mmunity_default"] = {"community": "c0mmunity"}
    minion.converge(
        {PREFERENCES: {"enable_banner": True, "banner": "a b\nc"}, PORT: {"description": "it's here"}}
    )
    exported = minion.export_settings("/settings")
    before = snapshot(device)
    device.settings[PREFERENCES]["banner"] = device.settings[PORT]["description"] = "drift"
    assert list(minion.import_settings(exported, test=True)["changes"]) == [PREFERENCES, PORT]
    warnings = "\n".join(minion.import_settings(exported)["warnings"])
    assert "password is masked, so the device keeps its own value" in warnings
    assert "the SNMP community is masked" in warnings
    assert snapshot(device) == before
    assert "********" not in "".join(device.imported)


def test_an_import_names_every_bad_line_and_sends_none(minion, device):
    with pytest.raises(CommandExecutionError, match=r"(?s)line 2: need /settings/PATH.*line 3: need"):
        minion.import_settings(f"{CLOCK} zone=cet\ncommit\n{PORT} description=two words")
    assert device.logins == 0


@pytest.mark.parametrize("dry_run", [True, False])
@pytest.mark.parametrize("rule", [{"protocol": "udp", "destination_port": 161}, {"established": True}])
def test_a_rule_is_never_installed_without_one_of_its_conditions(minion, device, rule, dry_run):
    ret = minion.apply({INPUT: [rule]}, test=dry_run)
    assert (ret.result, device.imported) == (False, [])
    assert f"{list(rule)[-1]}: " in ret.comment
    assert "would match other traffic" in ret.comment


def test_a_condition_that_was_switched_off_does_not_come_back(minion, device):
    minion.converge({INPUT: [LOOPBACK, SSH]})
    minion.converge({INPUT: [LOOPBACK, {"protocol": "icmp"}]})
    minion.converge({INPUT: [LOOPBACK, {"protocol": "tcp"}]})
    assert device.settings[f"{INPUT}/1"]["destination_port"] == ""


@pytest.mark.parametrize("successor", [SSH, {"protocol": "icmp"}])
def test_a_rule_does_not_inherit_a_reverse_match(minion, device, successor):
    minion.converge({INPUT: [LOOPBACK, {**SSH, "reverse_match_for_destination_port": True}]})
    minion.converge({INPUT: [LOOPBACK, successor]})
    assert device.settings[f"{INPUT}/1"]["reverse_match_for_destination_port"] == "no"


def test_a_chain_is_created_before_its_rules(minion, device):
    chains = "/settings/ipv4_firewall/chains"
    minion.converge({f"{chains}/MINE": [SSH], chains: [{"chain": "MINE"}]})
    assert device.settings[f"{chains}/MINE/0"]["destination_port"] == "22"


def test_a_groups_devices_can_be_declared_as_a_list(minion, device):
    allowed = "/settings/authorization/user/devices"
    minion.converge({allowed: [{"name": "ttyS1", "session": "read-only"}]})
    assert device.imported == [f"{allowed}/ttyS1 session=read-only"]
    assert "a new grant needs a right" in minion.apply({allowed: [{"name": "ttyS2"}]}, test=True).comment


def test_accounts_can_be_copied_from_another_unit(minion, device, make_device):
    source_device = make_device()
    source_device.settings[f"{ACCOUNTS}/bob"] = {"password": hash_password("b0b-Secret-63")}
    source_device.set_password("admin", minion.pillar["proxy"]["password"])
    lines = [
        f"{ACCOUNTS}/{user} {name}={value}"
        for user, account in source_device.items(ACCOUNTS).items()
        for name, value in account.items()
    ]
    assert minion.import_settings("\n".join(lines)) is True
    assert device.accepts("bob", "b0b-Secret-63")
    assert minion.import_settings("\n".join(lines), test=True)["changes"] == {}
    assert minion.reconnect()


def test_a_password_with_dollar_signs_is_not_taken_for_a_hash(minion, device):
    minion.converge({f"{ACCOUNTS}/bob": {"password": "$up3r$ecret$99"}})
    assert device.accepts("bob", "$up3r$ecret$99")


@pytest.mark.parametrize(
    "item", [{"community": "c0mm/unity"}, {"community": "c0mm$"}, {"community": "c0mm", "source": "a b"}]
)
def test_an_snmp_item_that_no_path_can_name_is_refused_before_anything_changes(minion, device, item):
    ret = minion.apply({SNMP: [item]}, test=True)
    assert (ret.result, device.logins) == (False, 0)
    assert "community and source name the item" in ret.comment
    assert "c0mm" not in ret.comment


def test_a_failed_delete_does_not_show_the_community(minion, device):
    device.transactions.timeout = minion.pillar["nodegrid"]["rollback_timeout"] = 0.5
    device.settings[f"{SNMP}/c0mmunity_default"] = {"community": "c0mmunity"}
    device.faults.drop_before = "^delete"
    ret = minion.state("absent", SNMP, match={"version": "version_v1|v2"})
    assert f"delete {SNMP} ********_default" in ret.comment
    assert "c0mmunity" not in ret.comment


@pytest.mark.parametrize("password", ["Secret", "Secret/Secret", "1/Secret"])
def test_a_password_in_a_url_is_masked(minion, password):
    changes = minion.converge({PREFERENCES: {"help_url": f"https://me:{password}@example.com/"}})
    assert changes[PREFERENCES]["help_url"]["new"] == "https://me:********@example.com/"
    assert "Secret" not in repr(
        [minion.show(PREFERENCES), minion.get_settings(PREFERENCES), minion.export_settings(PREFERENCES)]
    )


def test_a_masked_url_is_not_imported(minion, device):
    device.settings[PREFERENCES]["help_url"] = "https://me:Secret@example.com/"
    (warning,) = minion.import_settings(minion.export_settings(PREFERENCES))["warnings"]
    assert "help_url is masked" in warning
    assert device.imported == []


def test_an_exported_value_with_quotes_can_be_imported(minion, device):
    device.settings[PORT]["description"] = 'the "core" switch'
    exported = minion.export_settings(PORT)
    device.settings[PORT]["description"] = "drift"
    assert minion.import_settings(exported) is True
    assert device.settings[PORT]["description"] == 'the "core" switch'
    with pytest.raises(CommandExecutionError, match="line 1: need"):
        minion.import_settings(f'{PORT} description="no end username="me"')


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        ("configure", {}),
        ("set_licenses", {}),
        ("set_firmware", {}),
        ("set_settings", {"path": CLOCK, "values_pillar": "clock"}),
        ("set_settings", {"path": CLOCK, "values": {"zone": "cet"}}),
    ],
)
def test_pillar_that_did_not_render_whole_is_not_applied(minion, device, function, arguments):
    minion.pillar["nodegrid"] = {"settings": {CLOCK: {"zone": "cet"}}}
    minion.pillar["clock"] = {"zone": "cet"}
    minion.pillar["_errors"] = ["Rendering SLS 'site' failed."]
    with pytest.raises(CommandExecutionError, match="pillar: Rendering SLS 'site' failed"):
        getattr(minion, function)(**arguments)
    assert device.settings[CLOCK]["zone"] == "utc"
    assert minion.cli("show /system/about")  # the operator can still look
