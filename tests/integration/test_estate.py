"""The estate runner through ``salt-run`` and a real master, on Nodegrids that need no minion."""

import json
import subprocess

import pytest

from estate_lab.nodegrid.device import Device
from estate_lab.site import Site, write_yaml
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
    site.amend("master", {"nodegrid": {"fleet": {"apply": gate}}})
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
    site.amend("b", {"nodegrid": {"absent": [ACCOUNT]}, "motd": "salt://motd"})
    (site.root / "files/motd").write_text("one")
    saved, page = site.root / "plan.json", site.root / "plan.html"
    plan = run("estate.plan", f"save={saved}", f"html={page}")
    assert (plan.code, plan.results["nodegrid:b"]["destructive"], moved(units)) == (3, [ACCOUNT], "")
    assert plan.results["nodegrid:a"]["changes"] == {f"{CLOCK}: zone": {"old": "utc", "new": "europe|london"}}
    assert json.loads(saved.read_text())["results"] == plan.results
    assert ACCOUNT in page.read_text()

    (site.root / "files/motd").write_text("two")
    site.amend("c", {"proxy": {"password": "another"}})
    stale = run("estate.apply", f"plan={saved}")
    assert (stale.code, moved(units)) == (1, "")
    assert "pillar proxy of c, salt://motd" in stale.summary

    (site.root / "files/motd").write_text("one")
    site.amend("c", {"proxy": {"password": PASSWORD}})
    saved.write_text(saved.read_text().replace("\n", "\r\n"), encoding="utf-16")
    assert (run("estate.apply", f"plan={saved}").code, moved(units)) == (0, "abc")
    with pytest.raises(KeyError):
        units["b"].settings[ACCOUNT]


def test_an_error_in_any_pillar_stops_everything(site, units, run):
    site.amend("b", {"nodegrid": {"setings": {}}})
    site.amend("master", {"estate": {"stages": {"aside": {"after": "frist"}}}})
    refused = run("estate.apply")
    assert (refused.code, refused.failed) == (1, ["pillar:b", "pillar:master"])
    assert "Did you mean first" in refused.results["pillar:master"]["comment"]
    assert not any(one.logins for one in units.values())


def test_a_host_without_a_key_fails_the_plan_which_is_then_not_saved(site, units, run):
    write_yaml(site.pillar / "c.sls", {"nodegrid": {"proxies": {"devices": ["a"]}}})
    plan = run("estate.plan", "stages=nodegrid.proxies", f"save={site.root}/never.json")
    assert (plan.code, plan.failed) == (1, ["nodegrid.proxies:c"])
    assert "no accepted key" in plan.results["nodegrid.proxies:c"]["comment"]
    assert not (site.root / "never.json").exists()
