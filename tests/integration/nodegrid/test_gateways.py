"""The nodegrid runner with a real master and two real gateway minions, all logging at debug level."""

import json
import shutil
import signal
import subprocess
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest
import salt.payload
import yaml

from estate_lab.nodegrid.device import Device
from estate_lab.site import Site, write_yaml
from saltext_estate.core.waiting import Deadline
from tests.support import CLOCK, LICENCE, SNMP, eventually, login

pytestmark = [pytest.mark.system, pytest.mark.xdist_group("gateways")]

GATEWAY_BY_DEVICE = {"a-1": "gw-a", "a-2": "gw-a", "b-1": "gw-b", "own-1": None, "x-1": "gw-x"}


@pytest.fixture(scope="module")
def gateway_lab(tmp_path_factory, emulator, addresses):
    root = tmp_path_factory.mktemp("gateways")
    devices = {}
    master = {"ext_pillar": [{"nodegrid_gateway": "gw-*"}]}
    with Site(root, options={"log_level": "debug"}, master_options=master) as site:
        write_yaml(site.pillar / "top.sls", {"base": {name: [name] for name in GATEWAY_BY_DEVICE}})
        for name, gateway in GATEWAY_BY_DEVICE.items():
            password = f"marker-of-{name}"
            devices[name] = emulator.add(Device(name, host=next(addresses), password=password))
            nodegrid = {"gateway": gateway, "settings": {CLOCK: {"zone": "europe|london"}}}
            proxy = login(devices[name], root, password=password)
            write_yaml(site.pillar / f"{name}.sls", {"proxy": proxy, "nodegrid": nodegrid})
        site.start_master()
        for gateway in ("gw-a", "gw-b"):
            site.start_local_minion(gateway)
        site.wait_for(["gw-a", "gw-b"])
        yield SimpleNamespace(site=site, devices=devices)
    for device in devices.values():
        emulator.remove(device)


def test_a_gateway_gets_the_pillar_of_its_own_devices_and_of_no_others(gateway_lab):
    process = gateway_lab.site.run("salt", "gw-*", "nodegrid_gateway.devices", "--static", "--out=json")
    assert json.loads(process.stdout) == {"gw-a": ["a-1", "a-2"], "gw-b": ["b-1"]}
    orders = json.dumps({"gw-a": {"b-1": {}, "own-1": {}}})
    arguments = ["fleet.greet", orders, "2", "10", "tag", "--static", "--out=json"]
    process = gateway_lab.site.run("salt", "gw-a", "nodegrid_gateway.work", *arguments)
    assert json.loads(process.stdout) == {"gw-a": {"devices": {}}}


def test_the_work_runs_on_each_devices_gateway_and_leaves_no_secret_behind(gateway_lab):
    site = gateway_lab.site
    process = site.run("salt-run", "nodegrid.apply", "*", "--out=json")
    report = json.loads(process.stdout)
    assert (process.returncode, report["failed"]) == (1, ["x-1"])
    assert report["results"]["x-1"]["comment"].startswith("Its gateway gw-x: ")
    assert [
        name for name, device in gateway_lab.devices.items() if device.settings[CLOCK]["zone"] == "utc"
    ] == ["x-1"]
    memory_files = site.root.glob("daemons/*/**/estate/nodegrid/*/memory.json")
    worked_on = {
        (memory_file.relative_to(site.root).parts[1], memory_file.parent.name) for memory_file in memory_files
    }
    assert {pair for pair in worked_on if pair[0] != "master"} == {
        ("gw-a", "a-1"),
        ("gw-a", "a-2"),
        ("gw-b", "b-1"),
    }
    by_grain = site.run("salt-run", "nodegrid.drift", "nodegrid:version:5.8.2", "grain", "--out=json")
    assert json.loads(by_grain.stdout)["summary"].startswith("4 of 4 devices clean")
    stored_files = [*site.root.glob("logs/*"), *site.root.glob("daemons/*/**/jobs/**/*.p")]
    assert any(file.suffix == ".p" for file in stored_files)
    assert not [file for file in stored_files if b"marker-of-" in file.read_bytes()]


def test_a_job_shows_no_gateway_the_devices_or_arguments_of_another(gateway_lab):
    site = gateway_lab.site
    arguments = ["a-1,b-1", "show", "/settings/date_and_time", "tgt_type=list", "--out=json"]
    report = json.loads(site.run("salt-run", "nodegrid.call", *arguments).stdout)
    assert (report["status"], sorted(report["results"])) == ("ok", ["a-1", "b-1"])
    loads = [salt.payload.loads(file.read_bytes()) for file in site.root.glob("daemons/master/**/.load.p")]
    jobs = [str(load["arg"]) for load in loads if load["fun"] == "nodegrid_gateway.work"]
    published = [job for job in jobs if "estate/nodegrid/gateway/" in job]  # by a runner
    assert any("calls.run" in job for job in published)
    assert not [job for job in published if "'a-1'" in job or "'b-1'" in job or "/settings/" in job]


def test_a_gateway_that_is_too_busy_to_answer_salt_has_not_failed(gateway_lab, tmp_path):
    """With this configuration, any other minion would count as silent within 14 s."""
    site = gateway_lab.site
    device = gateway_lab.devices["a-1"]
    (tmp_path / "master").write_text((site.root / "etc/master").read_text() + "gather_job_timeout: 2\n")
    minion = psutil.Process(site.pid("gw-a"))
    logins = device.logins
    device.faults.latency = 0.2
    argv = ["salt-run", "-c", tmp_path, "nodegrid.drift", "a-1", "--out=json"]
    with subprocess.Popen(argv, env=site.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as runner:
        eventually(lambda: device.logins > logins, 60)
        minion.suspend()  # returns pass through this process
        try:
            Deadline(16).sleep()
        finally:
            minion.resume()
            device.faults.latency = 0
        assert json.load(runner.stdout)["failed"] == []


def test_a_plan_sends_a_frozen_gateway_nothing_but_pings(gateway_lab):
    site = gateway_lab.site

    def read_jobs():
        return {
            file: salt.payload.loads(file.read_bytes())
            for file in site.root.glob("daemons/master/**/.load.p")
        }

    earlier_jobs = read_jobs()
    minion = psutil.Process(site.pid("gw-a"))
    minion.suspend()
    try:
        plan = json.loads(site.run("salt-run", "estate.plan", "target=a-1,b-1", "--out=json").stdout)
    finally:
        minion.resume()
    assert plan["failed"] == ["nodegrid:a-1"]
    assert "did not answer" in plan["results"]["nodegrid:a-1"]["comment"]
    jobs = [load for file, load in read_jobs().items() if file not in earlier_jobs]
    assert {load["fun"] for load in jobs if "gw-a" in load.get("tgt", ())} == {"test.ping"}


def test_ctrl_c_also_stops_the_gateway(gateway_lab, emulator):
    device = gateway_lab.devices["b-1"]
    device.faults.hang_on = "show /settings/hosts"
    argv = ["salt-run", "nodegrid.call", "b-1", "show", "/settings/hosts"]
    with subprocess.Popen(
        argv, env=gateway_lab.site.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as runner:
        eventually(lambda: not device.faults.hang_on, 30)
        runner.send_signal(signal.SIGINT)
        runner.wait(60)
    eventually(lambda: not emulator.open_logins(device))


def test_a_plan_binds_a_gateway_and_a_proxy_and_needs_their_pillar(gateway_lab, tmp_path):
    site = gateway_lab.site
    devices = {name: gateway_lab.devices[name] for name in ("a-1", "own-1")}
    plan_path = tmp_path / "plan.json"

    def run(*argv):
        return json.loads(site.run("salt-run", *argv, "--out=json").stdout)

    def set_zone(pillar_folder, zone):
        for name in devices:
            pillar = yaml.safe_load((pillar_folder / f"{name}.sls").read_text())
            pillar["nodegrid"]["settings"][CLOCK] = {"zone": zone, "server": "pool.ntp.org"}
            pillar["nodegrid"]["licenses"] = [LICENCE]
            write_yaml(pillar_folder / f"{name}.sls", pillar)

    set_zone(site.pillar, "utc-3")
    site.start_proxy("own-1")
    site.wait_for(["own-1"])
    branch = shutil.copytree(site.pillar, tmp_path / "branch")
    set_zone(branch, "utc-4")
    config = yaml.safe_load((site.root / "etc/master").read_text())
    write_yaml(tmp_path / "master", config | {"pillar_roots": {"base": [str(branch)]}})
    report = run("-c", str(tmp_path), "estate.plan", "target=a-1,own-1")
    for name in devices:
        assert "Its pillar is not the one" in report["results"][f"nodegrid:{name}"]["comment"]

    plan = run("estate.plan", "target=a-1,own-1", f"save={plan_path}")
    for device in devices.values():
        device.settings[CLOCK]["server"] = "by-hand.example.com"
    refused = run("estate.stage", "nodegrid", f"plan={plan_path}")
    for name, device in devices.items():
        assert (
            f"nodegrid:{name}:setting:{CLOCK} (server)" in refused["results"][f"nodegrid:{name}"]["comment"]
        )
        assert not device.items("/settings/license")
        device.settings[CLOCK]["server"] = "pool.ntp.org"
    applied = run("estate.stage", "nodegrid", f"plan={plan_path}")
    for name, device in devices.items():
        row = applied["results"][f"nodegrid:{name}"]
        assert (row["status"], list(row["changes"])) == ("changed", ["nodegrid:licenses:0", f"{CLOCK}: zone"])
        assert row["resource_changes"] == plan["results"][f"nodegrid:{name}"]["resource_changes"]
        assert device.settings[CLOCK]["zone"] == "utc-3"


def test_what_a_proxys_highstate_created_is_removed_through_a_gateway(gateway_lab, tmp_path):
    """Last, since it needs the proxy that the test above has started."""
    site = gateway_lab.site
    device = gateway_lab.devices["own-1"]
    pillar_path = site.pillar / "own-1.sls"
    pillar = yaml.safe_load(pillar_path.read_text())
    pillar["nodegrid"]["settings"][SNMP] = [{"community": "marker-of-snmp"}]
    write_yaml(pillar_path, pillar)
    assert site.run("salt", "own-1", "state.apply", "nodegrid").returncode == 0
    assert list(device.items(SNMP)) == ["marker-of-snmp_default"]

    del pillar["nodegrid"]["settings"][SNMP]
    pillar["nodegrid"]["gateway"] = "gw-b"
    write_yaml(pillar_path, pillar)
    plan_path = tmp_path / "plan.json"
    assert site.run("salt-run", "estate.plan", "target=own-1", f"save={plan_path}").returncode == 3
    assert site.run("salt-run", "estate.stage", "nodegrid", f"plan={plan_path}").returncode == 0
    assert not device.items(SNMP)
    records = [json.loads(file.read_text()) for file in site.root.rglob("records/nodegrid/own-1.json")]
    assert (len(records), records.count(records[0])) == (3, 3)
    jobs = [file.read_bytes() for file in site.root.glob("daemons/*/**/jobs/**/*.p")]
    assert not [job for job in jobs if b"marker-of-" in job or records[0]["keys"][0].encode() in job]


@pytest.mark.long
@pytest.mark.timeout(900)
def test_a_sweep_splits_over_four_gateways_and_a_lost_one_fails_only_its_own(tmp_path, make_device):
    gateways = [f"gw-{number}" for number in range(4)]
    gateway_by_device = {f"con-{number:02}": gateways[number % 4] for number in range(20)}
    devices = {name: make_device(name=name) for name in gateway_by_device}
    with Site(tmp_path, master_options={"ext_pillar": [{"nodegrid_gateway": "gw-*"}]}) as site:
        write_yaml(site.pillar / "top.sls", {"base": {name: [name] for name in devices}})
        for name, gateway in gateway_by_device.items():
            pillar = {"proxy": login(devices[name], tmp_path), "nodegrid": {"gateway": gateway}}
            write_yaml(site.pillar / f"{name}.sls", pillar)
        site.start_master()
        for gateway in gateways:
            site.start_local_minion(gateway)
        site.wait_for(gateways)
        for device in devices.values():
            device.faults.latency = 0.5
        argv = ["salt-run", "nodegrid.call", "*", "ping", "--out=json"]
        with subprocess.Popen(
            argv, env=site.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as runner:
            eventually(lambda: devices["con-03"].logins, 120)
            lost_minion = psutil.Process(site.pid("gw-3"))
            for process in [lost_minion, *lost_minion.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            report = json.load(runner.stdout)
    assert report["failed"] == [name for name, gateway in gateway_by_device.items() if gateway == "gw-3"]
    memory_files = tmp_path.glob("daemons/gw-[012]/**/estate/nodegrid/*/memory.json")
    assert {file.parent.name: file.relative_to(tmp_path).parts[1] for file in memory_files} == {
        name: gateway for name, gateway in gateway_by_device.items() if gateway != "gw-3"
    }
