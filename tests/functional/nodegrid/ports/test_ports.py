"""Pillar nodegrid:ports on one device: names, fields and grants. The tests check the emulated device."""

import pytest

from estate_lab.nodegrid.settings.editing import rename_device
from tests.functional.nodegrid.removal.test_leftovers import Console
from tests.support import snapshot

DEVICES = "/settings/devices"
GRANTS = "/settings/authorization/user/devices"


@pytest.fixture
def device(make_device):
    return make_device(ports=4, speed=30)


def port_names(device):
    return list(device.items(DEVICES))


def sessions_by_port(device):
    return {
        device.settings[f"{DEVICES}/{name}/access"]["port_name"]: device.settings[f"{GRANTS}/{name}"][
            "session"
        ]
        for name in device.items(GRANTS)
    }


def named(*names):
    return {f"ttyS{number}": {"name": name} for number, name in enumerate(names, 1)}


def test_a_port_gets_its_name_fields_and_grants_in_one_run(minion, device, any_firmware):
    port = {"name": "rtr1", "baud_rate": 115200, "data_logging": True, "groups": ["user", "noc"]}
    settings = {
        "authorization/noc/profile": {"shell_access": False},
        "devices/rtr1/access": {"parity": "Odd"},
    }
    changes = minion.converge(settings, ports={"ttyS2": port})
    assert changes[f"{DEVICES}/ttyS2"] == {"name": {"old": "ttyS2", "new": "rtr1"}}
    assert changes[f"{DEVICES}/ttyS2/logging"] == {"data_logging": {"old": "no", "new": "yes"}}
    assert port_names(device) == ["ttyS1", "rtr1", "ttyS3", "ttyS4"]
    access = device.settings[f"{DEVICES}/rtr1/access"]
    assert (access["baud_rate"], access["parity"]) == ("115200", "Odd")
    assert list(device.items("/settings/authorization/noc/devices")) == ["rtr1"]


@pytest.mark.parametrize("new_names", ["bac", "bca", "bcd", "Abc"])
@pytest.mark.parametrize(
    ("rename_takes", "grants"), [("port", "follow"), ("name", "vanish"), ("either", "keep the old name")]
)
def test_ports_trade_names_and_keep_their_undeclared_grants(minion, device, new_names, rename_takes, grants):
    device.quirks.rename_takes = rename_takes
    device.quirks.grants_after_rename = grants
    device.settings[f"{GRANTS}/ttyS1"] = {"session": "read-only"}
    device.settings[f"{GRANTS}/ttyS2"] = {"session": "no_access"}
    minion.converge(ports=named(*"abc"))
    minion.converge(ports=named(*new_names))
    assert port_names(device) == [*new_names, "ttyS4"]
    assert sessions_by_port(device) == {"ttyS1": "read-only", "ttyS2": "no_access"}


@pytest.mark.parametrize("commits", [0, 1, 2])
@pytest.mark.parametrize("is_undone", [True, False])
def test_a_swap_that_is_cut_short_is_finished_by_the_next_run(minion, device, commits, is_undone):
    minion.converge(ports=named("a", "b"), rollback_timeout=2)
    device.quirks.revert_undoes_rename = is_undone
    device.faults.drop_after = "^commit"
    device.faults.skipped_matches = commits
    assert minion.apply(ports=named("b", "a")).result is False
    assert minion.apply().result is True
    assert port_names(device) == ["b", "a", "ttyS3", "ttyS4"]


def test_a_rename_by_someone_else_during_the_run_does_not_redirect_a_write(minion, device, monkeypatch):
    minion.converge(ports=named("a", "b"))
    start = device.transactions.start
    calls = []

    def swap_before_the_write(login):
        calls.append(login)
        if len(calls) == 3:  # the first two only check for an open transaction
            for old_name, new_name in (("a", "x"), ("b", "a")):
                rename_device(device.tree, old_name, new_name)
        return start(login)

    monkeypatch.setattr(device.transactions, "start", swap_before_the_write)
    assert minion.apply(ports={"ttyS1": {"baud_rate": 19200}}).result is True
    assert [device.settings[f"{DEVICES}/{name}/access"]["baud_rate"] for name in "xa"] == ["19200", "9600"]


@pytest.mark.parametrize(
    ("path", "values"),
    [
        ("ttyS2", {"name": "rtr1"}),
        ("rtr1", {"port_name": "ttyS2"}),
        ("rtr1", {"name": "rtr1", "port_name": "ttyS2"}),
    ],
)
def test_a_name_among_the_settings_is_a_rename_too(minion, device, path, values):
    ret = minion.state("managed", f"devices/{path}/access", values=values | {"parity": "Odd"})
    assert ret.changes == {"name": {"old": "ttyS2", "new": "rtr1"}, "parity": {"old": "None", "new": "Odd"}}
    assert minion.state("managed", f"devices/{path}/access", values=values).changes == {}
    assert port_names(device)[1] == "rtr1"


def test_a_port_that_was_named_by_hand_is_addressed_by_either_name(minion, device):
    rename_device(device.tree, "ttyS2", "my router")
    settings = {
        "devices/my router/access": {"parity": "Odd"},
        "devices/ttyS2/logging": {"data_logging": True},
    }
    changes = minion.converge(settings | {GRANTS: [{"name": "my router", "session": "read-only"}]})
    assert set(changes) == {f"{DEVICES}/my router/access", f"{DEVICES}/ttyS2/logging", f"{GRANTS}/my router"}
    assert sessions_by_port(device) == {"ttyS2": "read-only"}


def test_a_device_on_the_network_never_takes_over_a_port(minion, device):
    remote = {"type": "console_server_nodegrid", "port_name": "ttyS1", "ip_address": "192.0.2.9"}
    minion.apply({"devices/remote/access": remote})
    assert device.settings[f"{DEVICES}/ttyS1/access"]["type"] == "local_serial"


def test_ports_whose_names_differ_only_in_case_are_renamed_together(minion, device):
    for port, name in (("ttyS1", "rtr"), ("ttyS2", "RTR")):
        rename_device(device.tree, port, name)
    minion.converge(ports=named("a", "b"))
    assert port_names(device)[:2] == ["a", "b"]


def test_only_the_dry_run_of_a_single_state_allows_for_a_device_that_is_still_to_come(minion):
    arguments = {"name": "devices/pdu/logging", "values": {"data_logging": True}}
    dry_run = minion.state("managed", test=True, **arguments)
    assert (dry_run.result, "unless an earlier state adds it" in dry_run.warnings[0]) == (None, True)
    assert minion.state("managed", **arguments).result is False


def test_a_failed_run_without_transactions_puts_the_names_back(connect, make_device):
    device = make_device(ports=4, version="5.4.1")
    before = snapshot(device)
    ret = connect(device).apply(ports={"ttyS1": {"name": "a", "parity": "Odd"}, "ttyS2": {"ssh_port": "x"}})
    assert "The old values were put back" in ret.comment
    assert snapshot(device) == before


def test_a_ports_secret_is_masked_under_either_name(minion, device, monkeypatch):
    monkeypatch.setenv("PLACE", "hush-place")
    port = {"name": "rtr1", "description": "sdb://store/PLACE", "password": "hush-port"}
    changes = minion.converge(ports={"ttyS1": port})
    assert device.settings[f"{DEVICES}/rtr1/access"]["description"] == "hush-place"
    assert "hush" not in f"{changes}{minion.get_settings(DEVICES)}{minion.export_settings(DEVICES)}"


def test_the_record_follows_a_port_through_renames(device, tmp_path):
    console = Console(device, tmp_path)
    before = snapshot(device)
    port = {"name": "a", "baud_rate": "19200", "groups": ["user"]}
    console.run({}, ports={"ttyS1": port})
    console.run({}, ports={"ttyS1": port | {"name": "b"}})
    assert console.plan() == {}
    assert console.remove({"devices/b/access": {"baud_rate": "19200"}}, ports={}) == {
        f"{DEVICES}/ttyS1": "consent",
        f"{GRANTS}/ttyS1": "delete",
    }
    assert console.remove({}) == {f"{DEVICES}/ttyS1": "update", f"{DEVICES}/ttyS1/access": "update"}
    assert snapshot(device) == before
    console.api.connection.close()
