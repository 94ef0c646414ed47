"""Pruned accounts, groups, grants and SNMP items, and items with a space or a slash in their name."""

import pytest

from saltext_estate.nodegrid.settings.text import masking
from tests.functional.nodegrid.fleet.test_backup import active_settings, confirm_restore
from tests.support import ACCOUNTS, PASSWORD, SNMP

GROUPS = "/settings/authorization"
ALL_LISTS = [ACCOUNTS, GROUPS, f"{GROUPS}/*/devices", SNMP]
CIDR = {"community": "hush", "source": "10.0.0.0/8"}
SPACED = {"community": "hush hush"}


def test_whatever_was_added_by_hand_is_drift_and_is_deleted(minion, device):
    settings = {
        f"{ACCOUNTS}/bob": {"password": "bobs-Secret-7", "user_group": "noc"},
        f"{GROUPS}/noc/profile": {"shell_access": False},
        SNMP: [{"community": "hush"}],
    }
    minion.converge(settings, ports={"ttyS1": {"name": "rtr1", "groups": ["noc"]}}, prune=ALL_LISTS)
    before = active_settings(device)
    device.settings[f"{GROUPS}/rogue/devices/ttyS2"] = {}
    device.settings[f"{GROUPS}/noc/devices/ttyS2"] = {}
    device.settings[f"{ACCOUNTS}/eve"] = {"password": "x", "user_group": "admin,rogue"}
    device.settings[f"{SNMP}/hush2_10.0.0.0|8"] = {**CIDR, "community": "hush2"}
    changes = minion.converge()
    assert set(changes) == {
        f"{ACCOUNTS}/eve",
        f"{GROUPS}/rogue",
        f"{GROUPS}/noc/devices/ttyS2",
        f"{SNMP}/********_10.0.0.0|8",
    }
    assert ("hush" in str(changes), active_settings(device)) == (False, before)


def test_built_in_items_the_account_in_use_and_its_groups_stay(connect, device):
    device.settings[f"{GROUPS}/robots/profile"] = {"configure_system": "yes"}
    device.settings[f"{GROUPS}/admin/devices/ttyS1"] = {}
    device.settings[f"{ACCOUNTS}/salt"] = {"user_group": "robots"}
    device.set_password("salt", PASSWORD)
    empty_lists = {ACCOUNTS: [], GROUPS: [], f"{GROUPS}/user/devices": []}
    ret = connect(device, username="salt").apply(empty_lists, prune=ALL_LISTS[:3])
    assert (ret.result, ret.changes) == (True, {})
    assert ret.warnings == [
        f"pillar nodegrid:prune:1: {GROUPS}/robots is kept, because {ACCOUNTS}/salt uses it."
    ]


def test_a_group_goes_with_its_last_member_and_not_before(minion, device):
    for account, group in (("bob", "night shift"), ("eve", "rogue")):
        device.settings[f"{GROUPS}/{group}"] = {}
        device.settings[f"{ACCOUNTS}/{account}"] = {"password": "x", "user_group": f"user,{group}"}
    minion.converge({GROUPS: []}, absent=[{ACCOUNTS: {"username": "eve"}}], prune=[GROUPS])
    assert list(device.items(GROUPS)) == ["admin", "user", "night shift"]


@pytest.mark.parametrize("path", ALL_LISTS)
def test_a_list_of_which_nothing_is_declared_is_not_pruned(minion, device, path):
    ports = {"ttyS1": {"groups": ["user"]}} if path == GROUPS else {}
    ret = minion.apply({}, ports=ports, prune=[path])
    assert (ret.result, "declare the list as []" in ret.comment, device.logins) == (False, True, 0)


@pytest.mark.parametrize(
    "item",
    [
        CIDR,
        SPACED,
        {**SPACED, "source": "2001:db8::/32"},
        {"community": "hush:  hush"},
        {"community": "hush=a hush"},
    ],
)
def test_a_community_with_a_slash_or_a_space_is_added_changed_and_deleted(minion, device, item):
    shown = [minion.converge({SNMP: [item | {"oid": ".1.3"}]})]
    shown.append(minion.converge({SNMP: [item | {"access_type": "read_and_write"}]}))
    (stored,) = [entry.values for entry in device.tree.find(["snmp", "v1_v2_v3"]).children.values()]
    assert (item | {"oid": ".1.3", "access_type": "read_and_write"}).items() <= stored.items()
    shown += [
        minion.get_settings(SNMP),
        minion.export_settings(SNMP),
        minion.show(SNMP),
        minion.cli(f"ls {SNMP}\nshow {SNMP}"),
    ]
    shown.append(minion.converge({}, absent=[{SNMP: item}]))
    assert (device.items(SNMP), "hush" in str(shown)) == ({}, False), shown


@pytest.mark.parametrize("name", ["a b_default", "a b_10.0.0.0/8", "a_c b_default", "a b_nms"])
@pytest.mark.parametrize("rest", ["", " oid=1"])
def test_a_community_with_a_space_is_masked_whole(name, rest):
    assert masking.mask_path(f"{SNMP}/{name}{rest}") == f"{SNMP}/********_{name.rpartition('_')[2]}{rest}"


def test_such_items_are_declared_and_restored_onto_another_unit(fleet):
    fleet.settings["backups"] = str(fleet.folder / "backups")
    settings = {
        SNMP: [CIDR, SPACED],
        f"{GROUPS}/night shift/profile": {"shell_access": True},
        "devices/ttyS1/custom_fields": [{"field_name": "rack unit", "field_value": "7"}],
    }
    old_device = fleet.add("old", {"settings": settings})
    assert (fleet.apply("old").status, fleet.drift().status) == ("ok", "ok")
    assert "night shift" in old_device.items(GROUPS)
    fleet.backup()
    new_device = fleet.add("new", {"settings": {SNMP: [CIDR, SPACED]}})
    new_device.settings[f"{GROUPS}/day shift"] = {}
    confirm_restore(fleet, "new", source="old")
    assert active_settings(new_device) == active_settings(old_device)
