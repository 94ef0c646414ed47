"""The external pillar through Salt's own loader and compiler."""

import logging

import pytest
import salt.loader

from saltext_estate.core.runtime import pillar_loader
from saltext_estate.estate.pillar_checks.runner import render_minion_pillar
from tests.support import NETWORK, PASSWORD, login


@pytest.fixture
def csv_file(fleet):
    path = fleet.folder / "consoles.csv"
    fleet.config["ext_pillar"] = [{"nodegrid": {"file": str(path)}}]
    fleet.config["sock_dir"] = "s"  # a socket's path must be short
    return path


def test_the_runner_applies_each_row_over_the_pillar_of_sls_files(fleet, csv_file, make_device):
    devices = {name: make_device(name=name) for name in ("con-1", "con-2")}
    rows = [f"{name};{device.host};{device.port};{PASSWORD};row-{name}" for name, device in devices.items()]
    csv_file.write_text("\n".join([f"ID;Host;Port;Password;nodegrid:settings:{NETWORK}:hostname", *rows]))
    fleet.pillar["con-*"] = {
        "proxy": login(devices["con-1"], fleet.folder, password="overridden"),
        "nodegrid": {"settings": {NETWORK: {"hostname": "sls", "domain_name": "example.com"}}},
    }
    report = fleet.apply("con-*")
    assert (report.status, sorted(report.results)) == ("ok", ["con-1", "con-2"]), report
    for name, device in devices.items():
        network_settings = dict(device.tree.walk("/settings"))[NETWORK].values
        assert (network_settings["hostname"], network_settings["domain_name"]) == (
            f"row-{name}",
            "example.com",
        )


def test_a_broken_inventory_stops_devices_only_and_validate_shows_it(fleet, csv_file):
    fleet.pillar["web-1"] = {"motd": "hello"}
    fleet.write()
    csv_file.write_text(f"id,host,username,password\ncon-1,127.0.0.1,admin,{PASSWORD}\n")
    assert render_minion_pillar(fleet.opts(), "web-1") == {"motd": "hello"}
    csv_file.write_text(csv_file.read_text() + f"con-1,127.0.0.1,admin,{PASSWORD}\n")
    message = "row 3: the id con-1 is also at"

    device = render_minion_pillar(fleet.opts(), "con-1")
    assert list(device) == ["_errors"]
    assert "_errors" not in render_minion_pillar(fleet.opts(), "web-1")
    report = salt.loader.runner(fleet.opts())["estate.validate"](["con-1", "web-1"], "list")
    assert report["failed"] == ["con-1", "web-1"]
    assert all(message in result["errors"][0] for result in report["results"].values())
    assert PASSWORD not in str(report)
    stopped = fleet.drift("*")
    assert (stopped.status, message in stopped.summary) == ("failed", True)


@pytest.mark.parametrize("ext_pillar_first", [False, True])
def test_each_broken_inventory_is_logged_once_and_fails_devices_and_gateways(
    fleet, csv_file, caplog, ext_pillar_first
):
    missing_file = fleet.folder / "missing.csv"
    fleet.config["ext_pillar"] += [{"nodegrid": {"file": str(missing_file)}}, {"nodegrid_gateway": "gw"}]
    fleet.config["ext_pillar_first"] = ext_pillar_first
    fleet.write()
    csv_file.write_text("id,host,pasword\n")

    csv_error, missing_error = render_minion_pillar(fleet.opts(), "con-1")["_errors"]
    assert "Did you mean password?" in csv_error
    assert "missing.csv cannot be read" in missing_error
    gateway_pillar = pillar_loader.render_pillar({**fleet.opts(), "file_client": "local"}, {"id": "gw"}, "gw")
    assert "nodegrid_gateway" not in gateway_pillar
    assert "ext_pillar nodegrid_gateway: " in gateway_pillar["_errors"][-1]
    logged_errors = [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR]
    assert len(logged_errors) == 2
    assert "Did you mean password?" in logged_errors[0]
    assert "missing.csv cannot be read" in logged_errors[1]


@pytest.mark.parametrize(
    ("cause", "minion_id"),
    [
        ("later ext_pillar", "con-1"),
        ("later ext_pillar", "gw"),
        ("list strategy", "con-1"),
        ("list strategy", "gw"),
        ("one list item", "con-1"),
    ],
)
def test_a_broken_inventory_fails_the_pillar_where_a_returned_error_is_lost(
    fleet, csv_file, cause, minion_id
):
    fleet.write()
    csv_file.write_text("id,host\ncon-1,127.0.0.1\n")
    assert "_errors" not in render_minion_pillar(fleet.opts(), "gw")  # now only con-1 counts as a device
    csv_file.write_text("id,host,pasword\n")
    ext_pillars = fleet.config["ext_pillar"]
    ext_pillars.append({"nodegrid_gateway": "gw"})
    if cause == "later ext_pillar":
        ext_pillars.append({"cmd_yaml": "echo '_errors: []'"})
    elif cause == "one list item":  # Salt keeps only the result of the last key, which is empty
        ext_pillars[0]["nodegrid_gateway"] = "no-such-minion"
    else:
        fleet.config["pillar_source_merging_strategy"] = "list"
    fleet.write()

    pillar = render_minion_pillar(fleet.opts(), minion_id)
    assert "Did you mean password?" in pillar["_errors"][0]


def test_an_id_in_two_inventories_fails_the_gateway_and_is_logged(fleet, csv_file, caplog):
    fleet.config["ext_pillar"] += [{"nodegrid": {"file": str(csv_file)}}, {"nodegrid_gateway": "gw"}]
    fleet.write()
    csv_file.write_text("id,host\ncon-1,127.0.0.1\n")

    pillar = pillar_loader.render_pillar({**fleet.opts(), "file_client": "local"}, {"id": "gw"}, "gw")
    assert "two inventories have con-1" in pillar["_errors"][0]
    (logged_error,) = [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR]
    assert "two inventories have con-1" in logged_error
