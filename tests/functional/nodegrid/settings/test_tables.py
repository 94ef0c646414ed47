"""DHCP ranges, DHCP hosts and authentication servers, which an import may replace as a whole."""

import pytest

from tests.support import SERVERS, snapshot

DHCP = "/settings/dhcp_server"
SUBNET = f"{DHCP}/192.0.2.0|255.255.255.0"
HOSTS = f"{SUBNET}/hosts"
RANGES = f"{SUBNET}/network_range"


def host(name, number):
    return {"hostname": name, "hw_address": f"02:00:00:00:00:0{number}", "ip_address": f"192.0.2.{number}"}


def address_range(first, last):
    return {"ip_address_start": f"192.0.2.{first}", "ip_address_end": f"192.0.2.{last}"}


def radius(name, **fields):
    server = {"method": "radius", "remote_server": name, "radius_secret": f"hush-{name}"}
    return server | {"fallback_if_denied_access": "yes"} | fields


@pytest.fixture
def device(device):
    """A device with rows that pillar does not declare."""
    device.settings[f"{SUBNET}/settings"] = {"subnet": "192.0.2.0", "netmask": "255.255.255.0"}
    device.settings[f"{RANGES}/192.0.2.10|192.0.2.19"] = address_range(10, 19)
    device.settings[f"{HOSTS}/1:[pdu]"] = host("pdu", 1)
    device.settings[f"{HOSTS}/2:[ups]"] = host("ups", 2)
    device.settings[f"{SERVERS}/1"] = radius("first", radius_port="")
    device.settings[f"{SERVERS}/2"] = radius("second")
    device.settings[f"{SERVERS}/3"] = {"method": "local"}
    return device


@pytest.mark.parametrize("replaces_tables", [True, False])
def test_undeclared_rows_and_fields_stay(minion, device, replaces_tables):
    device.quirks.import_replaces_tables = replaces_tables
    before = snapshot(device)
    changes = minion.converge(
        {
            HOSTS: [host("cam", 3), host("fan", 4), {"hostname": "ups", "ip_address": "192.0.2.5"}],
            RANGES: [address_range(30, 39)],
            f"{SERVERS}/2": {"radius_timeout": "9"},
            f"{SERVERS}/3": {"method": "local", "apply_2-factor_auth_for_admin_and_root_users": True},
        }
    )
    after = snapshot(device)
    assert changes[f"{HOSTS}/ups"] == {"ip_address": {"old": "192.0.2.2", "new": "192.0.2.5"}}
    assert list(device.items(HOSTS)) == ["1:[pdu]", "2:[ups]", "3:[cam]", "4:[fan]"]
    assert list(device.items(RANGES)) == ["192.0.2.10|192.0.2.19", "192.0.2.30|192.0.2.39"]
    assert {
        (path, name) for path, page in before.items() for name in page if page[name] != after[path][name]
    } == {
        (f"{HOSTS}/2:[ups]", "ip_address"),
        (f"{SERVERS}/2", "radius_timeout"),
        (f"{SERVERS}/3", "apply_2-factor_auth_for_admin_and_root_users"),
    }
    assert f"{SERVERS}/1 radius_secret=hush-first" in device.imported


@pytest.mark.parametrize(
    ("settings", "lost_row", "reported_path"),
    [
        ({HOSTS: [host("cam", 3)]}, f"{HOSTS}/1:[pdu]", f"{HOSTS}/pdu"),
        ({f"{SERVERS}/2": {"radius_timeout": "9"}}, f"{SERVERS}/1", f"{SERVERS}/1"),
    ],
    ids=["host", "server"],
)
def test_a_row_that_vanishes_is_never_confirmed(minion, device, settings, lost_row, reported_path):
    before = snapshot(device)
    device.faults.import_skips = lost_row
    ret = minion.apply(settings)
    assert (ret.result, ret.changes, snapshot(device)) == (False, {}, before)
    assert f"lose or alter {reported_path}." in ret.comment
    assert device.transactions.confirmed == 0


def test_old_firmware_gets_a_vanished_row_back(minion, device, monkeypatch):
    device.version = "5.4.9"
    before = device.items(RANGES)
    device.faults.import_skips = f"{RANGES}/192.0.2.10|192.0.2.19"
    count_commit = device.changed

    def end_fault():
        device.faults.import_skips = ""
        count_commit()

    monkeypatch.setattr(device, "changed", end_fault)
    ret = minion.apply({RANGES: [address_range(30, 39)]})
    assert (ret.result, device.items(RANGES)) == (False, before)
    assert "The old values were put back" in ret.comment


@pytest.mark.parametrize("secret", ["********", "both \" and '", "back\\slash"])
def test_a_table_with_a_value_that_cannot_be_sent_again_is_edited_row_by_row(minion, device, secret):
    device.settings[f"{SERVERS}/1"]["radius_secret"] = secret
    minion.converge({f"{SERVERS}/2": {"radius_timeout": "9"}, f"{SERVERS}/3": radius("third")})
    assert [server["radius_secret"] for server in device.items(SERVERS).values()] == [
        secret,
        "hush-second",
        "hush-third",
        "",
    ]
    assert device.imported == []


def test_a_server_can_change_its_method_or_switch_fields_off(minion, device):
    tacacs = {"method": "tacacs+", "tacacs_plus_user_level_15": "admin", "tacacs_plus_secret": "a;b"}
    minion.converge({f"{SERVERS}/1": tacacs | {"tacacs_plus_enable_user-level": True}})
    minion.converge({f"{SERVERS}/1": {"tacacs_plus_enable_user-level": False}})
    assert [server["remote_server"] for server in device.items(SERVERS).values()] == ["first", "second", ""]
    assert device.settings[f"{SERVERS}/1"]["tacacs_plus_secret"] == "a;b"


def test_a_subnet_is_created_before_its_rows(minion, device):
    subnet = f"{DHCP}/2001:db8::|64"
    minion.converge(
        {
            f"{subnet}/hosts/web": {"duid": "00:01", "ip_address": "2001:db8::5"},
            DHCP: [{"length": 64, "prefix": "2001:db8::"}],
        },
        absent=[f"{HOSTS}/pdu"],
    )
    assert device.settings[f"{subnet}/hosts/1:[web]"]["duid"] == "00:01"
    assert list(device.items(HOSTS)) == ["1:[ups]"]


def test_an_import_takes_the_devices_own_names_for_hosts(minion, device):
    lines = [
        f"{HOSTS}/7:[ups] ip_address=192.0.2.5",
        f"{HOSTS}/:[] hostname=cam",
        f"{HOSTS}/:[] ip_address=192.0.2.3",
    ]
    assert minion.import_settings("\n".join(lines)) is True
    assert {name: row["ip_address"] for name, row in device.items(HOSTS).items()} == {
        "1:[pdu]": "192.0.2.1",
        "2:[ups]": "192.0.2.5",
        "3:[cam]": "192.0.2.3",
    }


def test_a_field_that_contradicts_a_rows_name_is_refused(minion, device):
    ret = minion.apply({f"{RANGES}/192.0.2.10|192.0.2.19": {"ip_address_end": "192.0.2.29"}})
    assert (ret.result, device.logins) == (False, 0)
    assert "ip_address_end must be 192.0.2.19" in ret.comment
