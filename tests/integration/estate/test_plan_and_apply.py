"""The estate runner through ``salt-run`` and a real master, on Nodegrids that need no minion."""

import json
import os
import signal
import subprocess

import pytest

from estate_lab.nodegrid.device import Device
from estate_lab.site import Site, write_yaml
from tests.support import PASSWORD, eventually, login
from tests.system.conftest import Operator

pytestmark = pytest.mark.xdist_group("stages")

CLOCK = "/settings/date_and_time"
ACCOUNT = "/settings/local_accounts/guest"
STAGES = {
    "first": {"system": "nodegrid", "hosts": "a"},
    "second": {"system": "nodegrid", "hosts": "b", "after": "first"},
    "aside": {"system": "nodegrid"},
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("stages")) as running:
        running.start_master()
        yield running


@pytest.fixture
def devices(site, emulator, addresses):
    devices = {name: emulator.add(Device(name, host=next(addresses), password=PASSWORD)) for name in "abc"}
    for name, device in devices.items():
        settings = {"settings": {CLOCK: {"zone": "europe|london"}}}
        write_yaml(site.pillar / f"{name}.sls", {"proxy": login(device, site.root), "nodegrid": settings})
    write_yaml(site.pillar / "master.sls", {"estate": {"stages": STAGES}})
    write_yaml(site.pillar / "top.sls", {"base": {name: [name] for name in (*devices, "master")}})
    yield devices
    for device in devices.values():
        emulator.remove(device)


@pytest.fixture
def run(site):
    return Operator(site).runner


def converged(devices):
    """Return the names of the devices that have pillar's time zone, joined into one string."""
    return "".join(
        name for name, device in devices.items() if device.settings[CLOCK]["zone"] == "europe|london"
    )


def test_a_failed_stage_holds_back_only_what_comes_after_it(site, devices, emulator, run):
    emulator.call(devices["a"].power, False)
    broken = run("estate.apply")
    statuses = {key: row["status"] for key, row in broken.results.items()}
    assert statuses == {"nodegrid:a": "failed", "nodegrid:b": "waiting", "nodegrid:c": "changed"}
    assert (broken.code, broken.failed, converged(devices)) == (1, ["nodegrid:a"], "c")
    emulator.call(devices["a"].power, True)
    gate = {"waves": ["a", {"name": "last", "hosts": "b", "gate": "Is the window open?"}]}
    site.merge_pillar("master", {"nodegrid": {"fleet": {"apply": gate}}})
    gated = run("estate.apply")
    assert list(gated.results["nodegrid:b"]["approvals"]) == ["second/last"]
    assert (gated.code, converged(devices)) == (4, "ac")
    assert (run("estate.apply", "approve=second/last", "stages=second").code, converged(devices)) == (
        0,
        "abc",
    )


def test_independent_stages_run_side_by_side(site, devices):
    """The device of the earlier stage hangs, and the later stage ends meanwhile."""
    devices["a"].faults.hang_on = "export"
    argv = ["salt-run", "estate.apply", "stages=first,aside"]
    with subprocess.Popen(argv, env=site.env, stderr=subprocess.PIPE, text=True) as runner:
        try:
            ended = next(line for line in runner.stderr if line.startswith(("[aside] ok", "[first] failed")))
            assert ended.startswith("[aside]")
            assert converged(devices) == "c"
        finally:
            runner.kill()


def test_a_saved_plan_is_applied_only_while_its_pillar_stands(site, devices, run):
    devices["b"].settings[ACCOUNT] = {"user_group": "user"}
    site.merge_pillar("b", {"nodegrid": {"absent": [ACCOUNT]}})
    saved = site.root / "plan.json"
    page = site.root / "plan.html"
    plan = run("estate.plan", f"save={saved}", f"html={page}")
    assert (plan.code, plan.results["nodegrid:b"]["destructive"], converged(devices)) == (3, [ACCOUNT], "")
    assert plan.results["nodegrid:a"]["changes"] == {f"{CLOCK}: zone": {"old": "utc", "new": "europe|london"}}
    assert json.loads(saved.read_text())["results"] == plan.results
    assert ACCOUNT in page.read_text()

    formula = site.root / "files/nodegrid.sls"
    formula.write_text("{}")
    site.merge_pillar("c", {"proxy": {"password": "another"}})
    stale = run("estate.apply", f"plan={saved}")
    assert (stale.code, converged(devices)) == (1, "")
    assert "pillar proxy of c, salt://nodegrid" in stale.summary

    formula.unlink()
    site.merge_pillar("c", {"proxy": {"password": PASSWORD}})
    saved.write_text(saved.read_text().replace("\n", "\r\n"), encoding="utf-16")
    assert (run("estate.apply", f"plan={saved}").code, converged(devices)) == (0, "abc")
    with pytest.raises(KeyError):
        devices["b"].settings[ACCOUNT]


def test_drift_that_the_plan_has_no_work_for_holds_back_no_later_stage(site, devices, run):
    devices["a"].settings[CLOCK]["zone"] = "europe|london"
    saved = site.root / "drift.json"
    assert run("estate.plan", f"save={saved}", "exclude=c").code == 3
    devices["a"].settings[CLOCK]["zone"] = "utc"
    applied = run("estate.apply", f"plan={saved}")
    assert (applied.code, applied.failed, converged(devices)) == (1, ["nodegrid:a"], "b")


def test_a_host_without_a_key_fails_the_plan_and_is_then_left_alone(site, devices, run):
    write_yaml(site.pillar / "c.sls", {"nodegrid": {"proxies": {"devices": ["a"]}}})
    plan = run("estate.plan", "stages=nodegrid.proxies", f"save={site.root}/partial.json")
    assert (plan.code, plan.failed) == (1, ["nodegrid.proxies:c"])
    assert "no accepted key" in plan.results["nodegrid.proxies:c"]["comment"]
    applied = run("estate.apply", f"plan={site.root}/partial.json")
    assert (applied.code, applied.results["nodegrid.proxies:c"]["status"]) == (0, "skipped")


def test_a_host_without_a_key_is_not_lost_in_the_glob_of_a_wave(site, devices, run):
    rollout = {"rollout": {"waves": ["*"]}}
    agent = {"version": "1.0.0", "env_id": "env-dev-06", "site": "cbs"}
    write_yaml(site.pillar / "c.sls", {"deployd": agent | rollout | {"base_url": "https://127.0.0.1"}})
    write_yaml(site.pillar / "master.sls", {"deployd": rollout})
    assert run("estate.apply", "stages=deployd").failed == ["deployd:c"]


def test_a_minion_whose_grains_are_unknown_is_not_left_out_in_silence(site, devices, run):
    key = site.root / "daemons/master/pki/minions/new"
    key.write_bytes((key.parents[1] / "master.pub").read_bytes())
    try:
        assert "left out" in run("estate.plan", "stages=aside").results["pillar:new"]["notes"][0]
    finally:
        key.unlink()


@pytest.mark.parametrize(("command", "send_signal"), [("plan", os.kill), ("apply", os.killpg)])
def test_an_interrupt_ends_every_stage_and_starts_no_other(site, devices, command, send_signal):
    """A supervisor sends the signal to one process, and a terminal sends it to all."""
    devices["a"].faults.hang_on = "export"
    argv = ["salt-run", f"estate.{command}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(argv, env=site.env, text=True, start_new_session=True, **pipes) as runner:
        try:
            eventually(lambda: devices["a"].logins, 60)
            send_signal(runner.pid, signal.SIGINT)
            output = runner.communicate(timeout=15)[0]
        finally:
            runner.kill()
    assert (runner.returncode, "Traceback" in output, "b" in converged(devices)) == (1, False, False)
    assert "failed: Interrupted" in output
