"""The estate runner through ``salt-run`` and a real master, on Nodegrids that need no minion."""

import json
import os
import signal
import subprocess

import pytest

from estate_lab.nodegrid.device import Device
from estate_lab.site import Site, write_yaml
from saltext_estate.core.waiting import Deadline, retry
from tests.support import PASSWORD, login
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
def units(site, emulator, addresses):
    made = {name: emulator.add(Device(name, host=next(addresses), password=PASSWORD)) for name in "abc"}
    for name, device in made.items():
        wanted = {"settings": {CLOCK: {"zone": "europe|london"}}}
        write_yaml(site.pillar / f"{name}.sls", {"proxy": login(device, site.root), "nodegrid": wanted})
    write_yaml(site.pillar / "master.sls", {"estate": {"stages": STAGES}})
    write_yaml(site.pillar / "top.sls", {"base": {name: [name] for name in (*made, "master")}})
    yield made
    for device in made.values():
        emulator.remove(device)


@pytest.fixture
def run(site):
    return Operator(site).runner


def moved(units):
    return "".join(name for name, one in units.items() if one.settings[CLOCK]["zone"] == "europe|london")


def test_a_failed_stage_holds_back_only_what_comes_after_it(site, units, emulator, run):
    emulator.call(units["a"].power, False)
    broken = run("estate.apply")
    words = {key: row["status"] for key, row in broken.results.items()}
    assert words == {"nodegrid:a": "failed", "nodegrid:b": "waiting", "nodegrid:c": "changed"}
    assert (broken.code, broken.failed, moved(units)) == (1, ["nodegrid:a"], "c")
    emulator.call(units["a"].power, True)
    gate = {"waves": ["a", {"name": "last", "hosts": "b", "gate": "Is the window open?"}]}
    site.merge_pillar("master", {"nodegrid": {"fleet": {"apply": gate}}})
    gated = run("estate.apply")
    assert (gated.code, list(gated.results["nodegrid:b"]["approvals"]), moved(units)) == (
        4,
        ["second/last"],
        "ac",
    )
    assert "Did you mean second/last" in run("estate.apply", "approve=second/lst").summary
    assert (run("estate.apply", "approve=second/last", "stages=second").code, moved(units)) == (0, "abc")


def test_independent_stages_run_side_by_side(site, units):
    """The device of the earlier stage hangs, and the later stage ends meanwhile."""
    units["a"].faults.hang_on = "export"
    argv = ["salt-run", "estate.apply", "stages=first,aside"]
    with subprocess.Popen(argv, env=site.env, stderr=subprocess.PIPE, text=True) as runner:
        try:
            ended = next(line for line in runner.stderr if line.startswith(("[aside] ok", "[first] failed")))
            assert ended.startswith("[aside]")
            assert moved(units) == "c"
        finally:
            runner.kill()


def test_a_saved_plan_is_applied_only_while_its_pillar_stands(site, units, run):
    units["b"].settings[ACCOUNT] = {"user_group": "user"}
    site.merge_pillar("b", {"nodegrid": {"absent": [ACCOUNT]}, "motd": "salt://motd"})
    (site.root / "files/motd").write_text("one")
    saved, page = site.root / "plan.json", site.root / "plan.html"
    plan = run("estate.plan", f"save={saved}", f"html={page}")
    assert (plan.code, plan.results["nodegrid:b"]["destructive"], moved(units)) == (3, [ACCOUNT], "")
    assert plan.results["nodegrid:a"]["changes"] == {f"{CLOCK}: zone": {"old": "utc", "new": "europe|london"}}
    assert json.loads(saved.read_text())["results"] == plan.results
    assert ACCOUNT in page.read_text()

    (site.root / "files/motd").write_text("two")
    site.merge_pillar("c", {"proxy": {"password": "another"}})
    stale = run("estate.apply", f"plan={saved}")
    assert (stale.code, moved(units)) == (1, "")
    assert "pillar proxy of c, salt://motd" in stale.summary

    (site.root / "files/motd").write_text("one")
    site.merge_pillar("c", {"proxy": {"password": PASSWORD}})
    saved.write_text(saved.read_text().replace("\n", "\r\n"), encoding="utf-16")
    assert (run("estate.apply", f"plan={saved}").code, moved(units)) == (0, "abc")
    with pytest.raises(KeyError):
        units["b"].settings[ACCOUNT]


def test_an_error_in_any_pillar_stops_everything(site, units, run):
    site.merge_pillar("b", {"nodegrid": {"setings": {}}})
    site.merge_pillar("master", {"estate": {"stages": {"aside": {"after": "frist"}}}})
    refused = run("estate.apply")
    assert (refused.code, refused.failed) == (1, ["pillar:b", "pillar:master"])
    assert "Did you mean first" in refused.results["pillar:master"]["comment"]
    assert not any(one.logins for one in units.values())


def test_what_a_device_warns_of_is_a_note_of_the_plan(site, units, run):
    site.merge_pillar("a", {"nodegrid": {"settings": {CLOCK: {"zonne": "cet"}}}})
    (note,) = run("estate.plan", "stages=first").results["nodegrid:a"]["notes"]
    assert "Did you mean zone?" in note
    assert run("nodegrid.apply", "a", "test=True").results["a"]["warnings"] == [note]
    assert run("nodegrid.drift", "a").results["a"]["warnings"] == [note]


def test_a_host_without_a_key_fails_the_plan_which_is_then_not_saved(site, units, run):
    write_yaml(site.pillar / "c.sls", {"nodegrid": {"proxies": {"devices": ["a"]}}})
    plan = run("estate.plan", "stages=nodegrid.proxies", f"save={site.root}/never.json")
    assert (plan.code, plan.failed) == (1, ["nodegrid.proxies:c"])
    assert "no accepted key" in plan.results["nodegrid.proxies:c"]["comment"]
    assert not (site.root / "never.json").exists()


def test_the_first_plan_is_not_stale_through_the_grains_that_it_has_collected(site, units, run):
    (site.pillar / "late.sls").write_text("model: {{ grains.get('nodegrid', {}).get('model') | json }}")
    write_yaml(site.pillar / "top.sls", {"base": {"never-seen": ["a", "late"]}})
    assert run("estate.plan", f"save={site.root}/first.json").code == 3
    assert run("estate.apply", f"plan={site.root}/first.json", "test=True").code == 3


def test_a_host_without_a_key_is_not_lost_in_the_glob_of_a_wave(site, units, run):
    rollout, agent = (
        {"rollout": {"waves": ["*"]}},
        {"version": "1.0.0", "env_id": "env-dev-06", "site": "cbs"},
    )
    write_yaml(site.pillar / "c.sls", {"deployd": agent | rollout | {"base_url": "https://127.0.0.1"}})
    write_yaml(site.pillar / "master.sls", {"deployd": rollout})
    assert run("estate.apply", "stages=deployd").failed == ["deployd:c"]


def test_a_minion_whose_grains_are_unknown_is_not_left_out_in_silence(site, units, run):
    key = site.root / "daemons/master/pki/minions/new"
    key.write_bytes((key.parents[1] / "master.pub").read_bytes())
    try:
        assert "left out" in run("estate.plan", "stages=aside").results["pillar:new"]["notes"][0]
    finally:
        key.unlink()


@pytest.mark.parametrize(("command", "send"), [("plan", os.kill), ("apply", os.killpg)])
def test_an_interrupt_ends_every_stage_and_starts_no_other(site, units, command, send):
    """As a supervisor sends it to one process, and as a terminal does to all."""
    units["a"].faults.hang_on = "export"
    argv, pipes = ["salt-run", f"estate.{command}"], {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(argv, env=site.env, text=True, start_new_session=True, **pipes) as runner:
        try:
            retry(lambda: 1 / bool(units["a"].logins), ZeroDivisionError, Deadline(60), 0.1)
            send(runner.pid, signal.SIGINT)
            said = runner.communicate(timeout=15)[0]
        finally:
            runner.kill()
    assert (runner.returncode, "Traceback" in said, "b" in moved(units)) == (1, False, False)
    assert "failed: Interrupted" in said
