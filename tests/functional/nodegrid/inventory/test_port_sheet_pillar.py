"""The sheet of ports through Salt's own loader and compiler."""

import pytest
import salt.loader

from saltext_estate.core.runtime import pillar_loader
from saltext_estate.estate.pillar_checks.runner import render_minion_pillar
from saltext_estate.nodegrid.fleet.catalog import DeviceCatalog

PROXY = {"proxytype": "nodegrid", "host": "127.0.0.1", "username": "admin", "password": "x"}
SHEET = "id,port,name,console:password\ncon-1,1,rtr1,s3cret-1\ncon-2,1,rtr2,s3cret-2\n"


@pytest.fixture
def sheet(fleet):
    """A sheet that stands alone, with a relative path, for two devices that SLS files define."""
    fleet.config["ext_pillar"] = [{"nodegrid": {"ports_file": "ports.csv"}}, {"nodegrid_gateway": "gw"}]
    fleet.config["sock_dir"] = "s"  # a socket's path must be short
    sls_ports = {"ttyS1": {"name": "old", "parity": "Odd"}}
    fleet.pillar["con-1"] = {"proxy": PROXY, "nodegrid": {"gateway": "gw", "ports": sls_ports}}
    fleet.pillar["con-2"] = {"proxy": PROXY}
    fleet.write()
    path = fleet.folder / "pillar/ports.csv"
    path.write_text(SHEET)
    return path


@pytest.mark.parametrize(("ext_pillar_first", "name"), [(False, "rtr1"), (True, "old")])
def test_a_device_and_its_gateway_get_its_rows_and_no_others(fleet, sheet, ext_pillar_first, name):
    fleet.config["ext_pillar_first"] = ext_pillar_first
    fleet.write()
    expected = {"ttyS1": {"name": name, "parity": "Odd", "console": {"password": "s3cret-1"}}}
    assert render_minion_pillar(fleet.opts(), "con-1")["nodegrid"]["ports"] == expected
    gateway_pillar = pillar_loader.render_pillar({**fleet.opts(), "file_client": "local"}, {"id": "gw"}, "gw")
    assert gateway_pillar["nodegrid_gateway"]["devices"]["con-1"]["nodegrid"]["ports"] == expected
    assert "s3cret-2" not in str(gateway_pillar)


def test_an_id_that_is_no_nodegrid_gets_no_password_and_validate_names_its_row(fleet, sheet):
    sheet.write_text(f"{SHEET}con-11,2,rtr3,s3cret-3\n")
    assert list(render_minion_pillar(fleet.opts(), "con-11")) == ["_errors"]
    report = salt.loader.runner(fleet.opts())["estate.validate"]("con-*")
    assert (report["failed"], sorted(report["results"])) == (["con-11"], ["con-1", "con-11", "con-2"])
    (error,) = report["results"]["con-11"]["errors"]
    assert (
        "ports.csv, row 4: this id has no proxy:proxytype nodegrid in its pillar. Did you mean con-1?"
        in error
    )
    assert "s3cret" not in str(report)


def test_a_branch_has_its_own_sheet_and_fails_without_one(fleet, sheet):
    branch = fleet.folder / "branch"
    branch.mkdir()
    (branch / "top.sls").write_text("next: {con-2: [con-2]}")
    (branch / "con-2.sls").write_text((sheet.parent / "con-2.sls").read_text())
    fleet.config["pillar_roots"]["next"] = [str(branch)]
    fleet.write()

    def render_branch():
        return DeviceCatalog({**fleet.opts(), "pillarenv": "next"}).get_pillar("con-2")

    assert "ports.csv cannot be read" in render_branch()["_errors"][0]
    (branch / "ports.csv").write_text("id,port,name\ncon-2,1,renamed\n")
    assert render_branch()["nodegrid"]["ports"] == {"ttyS1": {"name": "renamed"}}
