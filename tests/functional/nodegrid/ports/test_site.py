"""Whole units through the runner: from two sheets, onto a replacement, and by the names of their ports."""

import json

import pytest
import salt.loader

from estate_lab.nodegrid.access.ports import ROUTER_PASSWORD, ROUTER_USERNAME
from estate_lab.nodegrid.access.quirks import AccessQuirks
from estate_lab.nodegrid.settings.editing import rename_device
from tests.functional.nodegrid.fleet.test_backup import active_settings, confirm_restore
from tests.support import LICENCE, PASSWORD, SNMP, login, snapshot

DEVICES = "/settings/devices"


@pytest.mark.parametrize("exports_port_name", [True, pytest.param(False, marks=pytest.mark.long)])
def test_a_48_port_site_is_built_from_two_sheets_and_restored_onto_a_replacement(
    fleet, make_device, exports_port_name
):
    device = make_device(name="old", ports=48)
    device.quirks.exports_port_name = exports_port_name
    proxy = login(device, fleet.folder)
    fleet.pillar["con-1"] = {
        "proxy": {key: proxy[key] for key in proxy if key not in ("host", "port")},
        "nodegrid": {"settings": {"authorization/noc/profile": {"terminate_sessions": True}}},
    }
    fleet.settings["backups"] = str(fleet.folder / "backups")
    fleet.config["ext_pillar"] = [{"nodegrid": {"file": "consoles.csv", "ports_file": "ports.csv"}}]
    fleet.write()
    (fleet.folder / "pillar/consoles.csv").write_text(f"id,host,port\ncon-1,{device.host},{device.port}\n")
    rows = [f"con-1,{number},rtr{number},noc,115200,yes\n" for number in range(1, 49)]
    (fleet.folder / "pillar/ports.csv").write_text(
        "".join(["id,port,name,groups,baud,data_logging\n", *rows])
    )
    assert fleet.apply("con-1").status == "ok"
    assert list(device.items(DEVICES)) == [f"rtr{number}" for number in range(1, 49)]
    assert fleet.drift().status == "ok"
    fleet.backup()
    replacement = fleet.add("new", ports=48)
    replacement.quirks.exports_port_name = exports_port_name
    confirm_restore(fleet, "new", source="con-1")
    assert active_settings(replacement) == active_settings(device)


def test_a_restore_swaps_names_back_and_fills_in_a_ports_secret(fleet):
    fleet.settings["backups"] = str(fleet.folder / "backups")
    device = fleet.add("a", {"ports": {"ttyS1": {"name": "x", "password": "hush"}, "ttyS2": {"name": "y"}}})
    fleet.apply("a")
    fleet.backup()
    before = active_settings(device)
    for old_name, new_name in (("x", "z"), ("y", "x"), ("z", "y")):
        rename_device(device.tree, old_name, new_name)
    device.settings[f"{DEVICES}/y/access"]["password"] = ""
    assert confirm_restore(fleet, "a")["missing_secrets"] == []
    assert active_settings(device) == before


def test_a_name_that_pillar_could_not_give_is_left_out_of_a_restore(fleet):
    fleet.settings["backups"] = str(fleet.folder / "backups")
    old_device = fleet.add("old")
    for port, name in (("ttyS1", "Bob's"), ("ttyS2", "rtr2")):
        rename_device(old_device.tree, port, name)
    fleet.backup()
    device = fleet.add("new")
    left = confirm_restore(fleet, "new", source="old")["left"]
    assert f"{DEVICES}/ttyS1 name: rename it to Bob's by hand" in left
    assert list(device.items(DEVICES))[:2] == ["ttyS1", "rtr2"]


def test_a_fresh_units_dry_run_lists_all_that_pillar_declares(fleet):
    pillar = {
        "licenses": [LICENCE],
        "settings": {"date_and_time": {"zone": "cet"}, SNMP: [{"community": "hush"}]},
        "ports": {"ttyS1": {"name": "rtr1", "data_logging": True, "groups": ["user"], "password": "hush"}},
    }
    fleet.add("a", pillar, password=None)
    planned = fleet.provision("a", test=True).results["a"]["changes"]
    assert planned[f"{DEVICES}/ttyS1"]["name"]["new"] == "rtr1"
    assert not [secret for secret in ("hush", LICENCE, PASSWORD) if secret in str(planned)]
    assert planned.keys() == fleet.provision("a").results["a"]["changes"].keys()


@pytest.fixture
def site(fleet):
    """Two units, each with an open router and one that asks for a login."""
    for number in (1, 2):
        ports = {"ttyS1": {"name": f"edge-{number}"}, "ttyS2": {"name": f"core-{number}"}}
        console = {"username": ROUTER_USERNAME, "password": ROUTER_PASSWORD}
        device = fleet.add(f"con-{number}", {"ports": ports, "console": console})
        for port, content in ports.items():
            rename_device(device.tree, port, content["name"])
    return fleet


def test_find_asks_only_the_unit_that_pillar_names_and_else_all(site):
    assert site.find("core-2").results == {
        "core-2": {"result": True, "device": "con-2", "port": "ttyS2", "state": "connected", "users": []}
    }
    assert site.devices["con-1"].logins == 0
    rename_device(site.devices["con-1"].tree, "ttyS3", "by-hand")
    assert list(site.find("*").results) == ["edge-1", "core-1", "by-hand", "edge-2", "core-2"]
    assert "Did you mean by-hand?" in site.find("byhand").summary
    site.pillar["con-2"]["proxy"]["port"] = 1
    assert (site.find("by-hand").status, site.find("by-*").failed) == ("ok", ["con-2"])
    row = site.find("core-2").results["core-2"]
    assert (row["result"], row["port"]) == (False, "ttyS2")


def test_a_glob_runs_on_every_match_and_is_kept_in_history_without_its_commands(site):
    assert site.console("core-*", "show version", test=True).status == "changes"
    assert [device.count("^connect") for device in site.devices.values()] == [0, 0]
    report = site.console("core-*,edge-1", "show version")
    assert (report.status, list(report.results)) == ("ok", ["edge-1", "core-1", "core-2"])
    assert "core" in report.results["core-2"]["results"][0]["output"]
    site.call("con-1", "outlet", "edge-1", "status")
    site.call("con-1", "outlet", "edge-1", "off", True)
    site.call("con-1", "outlet", "edge-1", "off")
    runs = salt.loader.runner(site.opts())["estate.history"](target="con-1")["results"]
    assert [[change["address"] for change in run["changes"]] for run in runs.values()] == [
        ["nodegrid:con-1:outlet:edge-1"],
        ["nodegrid:con-1:console:edge-1", "nodegrid:con-1:console:core-1"],
    ]
    assert "show version" not in json.dumps(runs)
    runs = salt.loader.runner(site.opts())["estate.history"](target="nodegrid:*:*:edge-1")["results"]
    assert [run["arguments"].get("action") for run in runs.values()] == ["off", None]


def test_nothing_is_typed_where_a_name_is_in_doubt(site):
    for device in site.devices.values():
        rename_device(device.tree, "ttyS3", "twin")
    assert "Several ports have the same name" in site.console("twin", "reload").summary
    site.pillar["con-1"]["nodegrid"]["ports"] = {"ttyS1": {"name": "core-1"}, "ttyS2": {"name": "edge-1"}}
    assert "Several ports" in site.console("edge-1", "reload").summary
    site.pillar["con-1"]["nodegrid"]["ports"] = {"ttyS1": {"name": "new"}}
    assert site.console("edge-1,new", "reload").failed == ["edge-1", "new"]
    site.pillar["con-1"]["nodegrid"]["ports"] = {"ttyS2": {"name": "core-2"}}
    site.pillar["con-1"]["proxy"]["port"] = 1
    assert "Several ports" in site.console("core-2", "reload").summary
    assert [device.count("^connect") for device in site.devices.values()] == [0, 0]
    assert site.console("twin", "show version", tgt="con-2").status == "ok"


def test_the_selftest_only_reads_and_reports_nothing_of_the_site(fleet):
    device = fleet.add("con-secret-site", ports=5)
    rename_device(device.tree, "ttyS1", "hush-router")
    device.settings[f"{SNMP}/hush_default"] = {"community": "hush"}
    device.settings["/settings/authorization/user/devices/ttyS2"] = {}
    before = snapshot(device)
    report = fleet.selftest("con-secret-site")
    assert {name: row["status"] for name, row in report.results.items() if row["status"] != "holds"} == {}
    assert report.summary.startswith("NSC-T48R, 5.8.2: 30 of 30")
    private = ("hush", "secret-site", device.host, device.serial_number, PASSWORD, "oncall")
    assert not [text for text in private if text in str(report)]
    verbs = {command.split()[0] for command in device.commands} - {"echo"}
    assert verbs <= {
        ".sessionpageout",
        "cd",
        "ls",
        "show",
        "help",
        "export_settings",
        "no_such_command",
        "exit",
    }
    assert snapshot(device) == before

    device.access_quirks = AccessQuirks(has_port_log=False, has_outlet_on_and_off=False)
    device.quirks.lists_choices = "never"
    report = fleet.selftest("con-secret-site")
    assert (report.retcode, report.failed) == (1, ["export_choices", "outlet_off", "outlet_on", "port_log"])
