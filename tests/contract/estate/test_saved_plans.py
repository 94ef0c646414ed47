"""What ``estate.plan``, ``show`` and ``apply`` promise for every system, shown with the example provider."""

import json
import re
import shutil
from pathlib import Path
from typing import ClassVar

import pytest

import saltext_estate
from saltext_estate.core.plan.result import Result
from saltext_estate.core.providers.discovery import all_providers
from saltext_estate.core.providers.stage_waves import ConvergeExecutor
from saltext_estate.core.waves.config import Wave, Waves
from saltext_estate.estate.pillar_snapshot import PillarSnapshot
from saltext_estate.estate.plan import dry_run
from tests.contract.estate.sites import HOSTS, statuses
from tests.support import ROOT


def test_a_host_with_an_extra_change_fails_untouched_and_the_others_go_on(sites):
    sites.declare("lon-2", "kept", "issue")
    sites.file("lon-2", "issue").write_text("kept")
    sites.plan()
    sites.file("lon-2", "issue").write_text("by hand")
    check = sites.estate.run("estate.apply", plan=str(sites.path), test=True)
    assert (check.failed, sites.changed_hosts()) == (["motd:lon-2"], [])
    applied = sites.apply()
    assert (applied.retcode, applied.failed, sites.changed_hosts()) == (1, ["motd:lon-2"], ["lon-1", "ams-1"])
    assert (
        f"Not in the plan: update motd:lon-2:file:{sites.file('lon-2', 'issue')}"
        in (applied.results["motd:lon-2"]["comment"])
    )
    assert sites.file("lon-2", "issue").read_text() == "by hand"


def test_a_file_that_was_made_again_since_its_deletion_was_planned_is_safe(sites):
    sites.declare("lon-1", None)
    sites.file("lon-1").write_text("old")
    plan = sites.plan(target="lon-1")
    assert plan.results["motd:lon-1"]["destructive"] == [str(sites.file("lon-1"))]
    sites.file("lon-1").write_text("another")
    assert (sites.apply().retcode, sites.file("lon-1").read_text()) == (1, "another")


def test_a_finished_host_never_runs_twice(sites):
    sites.plan(target="lon-1")
    assert statuses(sites.apply()) == {"lon-1": "changed"}
    sites.file("lon-1").unlink()
    rerun = sites.apply()
    assert (rerun.retcode, sites.changed_hosts()) == (0, [])
    assert "already" in rerun.results["motd:lon-1"]["notes"][0]


def test_a_silent_host_is_left_out_of_the_saved_plan_and_then_left_alone(sites):
    sites.estate.silent_minions.add("lon-2")
    assert sites.plan().failed == ["motd:lon-2"]
    sites.estate.silent_minions.clear()
    applied = sites.apply()
    assert statuses(applied) == {"ams-1": "changed", "lon-1": "changed", "lon-2": "skipped"}
    assert (applied.retcode, sites.changed_hosts()) == (0, ["lon-1", "ams-1"])


def test_a_host_that_plans_from_other_pillar_fails(sites):
    """As when the runner has a second master configuration, whose pillar is a branch."""
    sites.estate.live_pillar["lon-1"] = {"motd": {"files": {}}}
    plan = sites.plan(target="lon-*")
    assert plan.failed == ["motd:lon-1"]
    assert "Its pillar is not the one" in plan.results["motd:lon-1"]["comment"]
    sites.estate.live_pillar.clear()
    assert (sites.apply().retcode, sites.changed_hosts()) == (0, ["lon-2"])


@pytest.mark.parametrize("broken_pillar", [{"motd": {"fiels": {}}}, "motd: [unclosed"])
def test_an_error_in_another_site_neither_blocks_nor_voids_a_plan(sites, broken_pillar):
    stages = {"motd": {"hosts": "lon-*"}, "ams": {"system": "motd", "hosts": "ams-*"}}
    sites.estate.pillar["master"] = {"estate": {"stages": stages}}
    assert sites.plan(target="motd:lon-*", exclude="lon-2").retcode == 3
    sites.estate.pillar["ams-1"] = broken_pillar
    assert (sites.apply().retcode, sites.changed_hosts()) == (0, ["lon-1"])
    assert sites.plan(target="motd:lon-*").retcode == 3
    assert sites.plan().failed == ["pillar:ams-1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target": "lon-3"}, "target: nothing matches lon-3. Did you mean lon-"),
        ({"target": "motd"}, "For the whole system, give motd:*"),
        ({"exclude": "nodegrid:lon-1"}, "exclude: nothing matches nodegrid:lon-1"),
    ],
)
@pytest.mark.parametrize("function", ["estate.plan", "estate.apply", "estate.status"])
def test_a_pattern_that_matches_nothing_is_an_error(sites, function, arguments, message):
    report = sites.estate.run(function, **arguments)
    assert (report.retcode, message in report.summary, sites.estate.job_cache()) == (1, True, "")


def test_what_a_plan_depends_on_voids_it(sites, monkeypatch):
    sites.declare("lon-1", "salt://banner", "link")
    (sites.estate.files / "banner").write_text("first")
    sites.plan()
    (sites.estate.files / "banner").write_text("second")
    sites.declare("lon-2", "goodbye")
    assert "change to pillar motd of lon-2, salt://banner." in sites.apply().summary
    monkeypatch.setattr(saltext_estate, "__version__", "0.0.0")
    monkeypatch.setattr(saltext_estate.ImportGuard, "version", "0.0.0")
    assert "another release" in sites.apply().summary
    assert sites.changed_hosts() == []


def test_show_prints_the_plan_and_asks_no_host(sites):
    plan = sites.plan()
    jobs = sites.estate.job_cache()
    sites.path.write_text(sites.path.read_text().replace("\n", "\r\n"), encoding="utf-16")
    shown = sites.estate.run("estate.show", plan=str(sites.path))
    assert (shown.retcode, shown.results, sites.estate.job_cache()) == (3, plan.results, jobs)


def test_an_edited_file_is_refused(sites):
    sites.plan(target="lon-1")
    text = sites.path.read_text()
    edits = [
        text.replace("welcome", "harmless"),
        text.replace('"version": 2', '"version": 1'),
        text.replace('"summary":', '"summary": "nothing to change", "summary":'),
        json.dumps({key: value for key, value in json.loads(text).items() if key != "mac"}),
    ]
    for edited_text in edits:
        sites.path.write_text(edited_text)
        for function in ("estate.show", "estate.apply"):
            report = sites.estate.run(function, plan=str(sites.path))
            assert (report.retcode, report.results, "was edited" in report.summary) == (1, {}, True)
    sites.path.write_text(text)
    Path(sites.estate.opts["cachedir"], "estate/plan-key.json").unlink()
    assert "from another master" in sites.apply().summary
    assert sites.changed_hosts() == []


def test_a_plan_of_the_last_release_is_shown_but_not_applied(sites):
    shutil.copy(ROOT / "tests/stored/ae75b2c/saved_plan/files/plan.json", sites.path)
    shown = sites.estate.run("estate.show", plan=str(sites.path))
    assert (shown.retcode, "NOT AUTHENTICATED" in shown.summary) == (3, True)
    assert "Save a new plan" in sites.apply().summary


def test_nothing_in_the_jobs_or_the_file_can_be_recomputed_without_a_hosts_key(sites):
    """So no reader can test a guess at a secret. The same pillar is planned again with other keys."""

    def digests():
        sites.plan(target="lon-1")
        text = sites.estate.job_cache() + sites.path.read_text()
        (sites.estate.folder / "jobs.jsonl").unlink()
        for key_file in sites.estate.folder.glob("**/plan-key.json"):
            key_file.unlink()
        return set(re.findall(r"[0-9a-f]{16,}|sealed1\.[\w-]+", text))

    first_digests = digests()
    assert len(first_digests) > 5
    assert not first_digests & digests()


def test_the_work_of_a_new_machine_is_deferred_until_its_key_is_accepted(sites, monkeypatch):
    from saltext_estate_motd.provider import MotdProvider

    converge = MotdProvider.converge

    def converge_and_announce(provider, minion, scope, dry_run):
        result = converge(provider, minion, scope, dry_run)
        result.new_minions = ["lon-3"]
        return result

    monkeypatch.setattr(MotdProvider, "converge", converge_and_announce)
    sites.estate.pillar["lon-3.example.com"] = {}
    sites.declare("lon-3.example.com", "welcome")
    sites.declare("lon-3.example.com", None, "old")
    plan = sites.plan(target="lon-1,lon-3*")
    assert (plan.retcode, len(plan.results["motd:lon-3.example.com"]["deferred"])) == (3, 1)
    assert statuses(sites.apply()) == {"lon-1": "changed", "lon-3.example.com": "pending"}

    sites.estate.add_minion("lon-3.example.com", sites.estate.pillar["lon-3.example.com"])
    sites.file("lon-3.example.com", "old").write_text("from the template")
    destructive = sites.apply()
    assert (destructive.retcode, sites.file("lon-3.example.com").exists()) == (4, False)
    sites.file("lon-3.example.com", "old").unlink()
    assert (sites.apply().retcode, sites.file("lon-3.example.com").read_text()) == (0, "welcome")


def test_a_selection_that_leaves_nothing_is_an_error_and_a_hidden_pillar_is_noted(sites):
    stages = {"motd": {"hosts": "lon-*"}, "ams": {"system": "motd", "hosts": "ams-*"}}
    sites.estate.pillar["master"] = {"estate": {"stages": stages}}
    sites.estate.pillar["lon-2"] = "motd: [unclosed"
    assert "does not render" in sites.plan(target="lon-1").results["pillar:lon-2"]["notes"][0]
    for function, arguments in [
        ("estate.plan", {"target": "lon-1", "exclude": "lon-*"}),
        ("estate.status", {"target": "lon-1", "stages": "ams"}),
        ("estate.apply", {"target": "lon-1", "stages": "ams"}),
        ("estate.apply", {"target": "ams-1", "plan": str(sites.path)}),
        ("estate.apply", {"target": "lon-2", "plan": str(sites.path)}),
    ]:
        report = sites.estate.run(function, **arguments)
        assert (report.retcode, report.summary[:19]) == (1, "Nothing is selected")
    assert sites.estate.run("estate.apply", target="").retcode == 1
    assert sites.changed_hosts() == []


def test_a_stage_refuses_a_plan_that_was_saved_over_the_one_being_applied(sites):
    sites.plan(target="lon-1")
    reviewed_id = json.loads(sites.path.read_text())["mac"][:16]
    sites.plan()
    assert "was replaced by another plan" in sites.apply(plan_id=reviewed_id).summary
    assert sites.changed_hosts() == []


def test_a_resumed_plan_keeps_its_approval_and_counts_the_hosts_that_it_has_finished(sites, monkeypatch):
    from saltext_estate_motd.provider import MotdProvider

    waves = [Wave(name="lon", hosts=["lon-*"], gate="London?"), Wave(name="ams", hosts=["*"], gate="More?")]
    settings = Waves(waves=waves, failure_budget="34%")

    def run_in_waves(provider, run):
        hosts = {"lon": ["lon-1", "lon-2"], "ams": ["ams-1"]}
        run.run_waves("motd.run", "all", settings, hosts, ConvergeExecutor(run))

    monkeypatch.setattr(MotdProvider, "prepare", lambda _, stage, snapshot: setattr(stage, "waves", settings))
    monkeypatch.setattr(MotdProvider, "run", run_in_waves)
    sites.plan()
    sites.estate.silent_minions.add("lon-2")
    assert statuses(sites.apply(approve="motd/lon")) == {
        "lon-1": "changed",
        "lon-2": "failed",
        "ams-1": "pending",
    }
    assert statuses(sites.apply(approve="motd/ams")) == {
        "lon-1": "unchanged",
        "lon-2": "failed",
        "ams-1": "changed",
    }


def test_a_planned_deletion_waits_for_one_that_the_plan_leaves_out(sites, monkeypatch):
    """As a VM's does for its cluster's, when Rancher did not answer or was not targeted."""
    from saltext_estate_motd.provider import MotdProvider

    class ClusterProvider(MotdProvider):
        name = "cluster"
        models: ClassVar = {"cluster": MotdProvider.models["motd"]}
        after = ("motd",)

        def converge(self, minion, scope, dry_run):
            return Result()

    monkeypatch.setitem(all_providers(), "cluster", ClusterProvider())
    monkeypatch.setattr(MotdProvider, "absent_scopes", lambda provider, pillar: list(HOSTS))
    sites.estate.pillar["ams-1"] = {"cluster": {"files": {}}}
    sites.declare("lon-1", None)
    sites.file("lon-1").write_text("old")
    sites.estate.silent_minions.add("ams-1")
    assert sites.plan(exclude="lon-2").failed == ["cluster:ams-1"]
    assert "lon-1 is deleted after cluster:ams-1" in sites.apply().results["motd:lon-1"]["notes"][0]
    assert sites.changed_hosts() == ["lon-1"]
    sites.estate.silent_minions.clear()
    assert (statuses(sites.apply()), sites.changed_hosts()) == ({"lon-1": "changed"}, [])


def test_the_pillar_of_a_new_machine_is_checked_by_the_plan(sites, monkeypatch):
    """No id that the master knows has that pillar, as when the top file has only a glob for it."""
    render = PillarSnapshot._render

    def render_with_typo(snapshot, host):
        return {"motd": {"fiels": {}}} if host == "lon-3" else render(snapshot, host)

    monkeypatch.setattr(PillarSnapshot, "_render", render_with_typo)
    monkeypatch.setattr(dry_run, "find_new_minions", lambda snapshot, results: ["lon-3"])
    assert (sites.plan().failed, sites.path.exists()) == (["pillar:lon-3"], False)
