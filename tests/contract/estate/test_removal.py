"""What the master does about things, scopes and hosts that leave pillar, shown with the example provider."""

from pathlib import Path

import pytest

from saltext_estate.core.errors import InputError
from saltext_estate.core.plan import ownership, removals
from saltext_estate.core.plan.file_changes import ensure_file, remove_former_files, track_file
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.waves import claims
from saltext_estate.estate.output import terminal
from saltext_estate.nodegrid.memory import DeviceMemory
from tests.contract.estate.sites import statuses


@pytest.fixture
def dropped(sites):
    """The file ``extra`` of ``lon-1``, which was applied and has then left pillar."""
    sites.declare("lon-1", "extra", "extra")
    assert sites.estate.run("estate.stage", stage="motd").retcode == 0
    del sites.estate.pillar["lon-1"]["motd"]["files"][str(sites.file("lon-1", "extra"))]
    return sites.file("lon-1", "extra")


def test_the_plan_shows_it_as_destructive_and_a_dry_apply_only_notes_it(sites, dropped):
    plan = sites.plan()
    assert (plan.retcode, plan.results["motd:lon-1"]["destructive"]) == (3, [str(dropped)])
    assert f"- file {dropped} left pillar, and will be deleted" in terminal.render(vars(plan), {})
    dry_apply = sites.estate.run("estate.apply", test=True)
    assert dry_apply.retcode == 0
    assert f"salt-run estate.forget motd:lon-1:file:{dropped}" in dry_apply.results["motd:lon-1"]["notes"][0]


def test_a_broken_pillar_an_empty_top_file_and_a_silent_host_remove_nothing(sites, dropped):
    pillar = dict(sites.estate.pillar)
    sites.estate.silent_minions.add("lon-1")
    assert sites.plan().failed == ["motd:lon-1"]
    sites.estate.silent_minions.clear()
    assert statuses(sites.apply())["lon-1"] == "skipped"
    assert sites.plan().retcode == 3
    for broken_pillar in (pillar | {"lon-1": "motd: [unclosed"}, {}):
        sites.estate.pillar = broken_pillar
        assert (sites.estate.run("estate.plan").retcode, sites.apply().retcode) == (1, 1)
    assert dropped.exists()


def test_what_the_pack_did_not_create_is_only_forgotten(sites):
    path = sites.file("lon-1", "issue")
    path.write_text("from the distribution")
    sites.declare("lon-1", "ours", "issue")
    sites.estate.run("estate.stage", stage="motd")
    del sites.estate.pillar["lon-1"]["motd"]["files"][str(path)]
    plan = sites.plan()
    assert (plan.retcode, plan.results["motd:lon-1"]["destructive"]) == (3, [])
    assert "0 to delete, 1 to forget." in terminal.render(vars(plan), {})
    assert (sites.apply().retcode, sites.plan().retcode, path.read_text()) == (0, 0, "ours")


def test_a_host_that_leaves_pillar_is_noted_until_it_is_forgotten(sites, dropped):
    sites.estate.pillar["lon-2"] = {}
    plan = sites.plan()
    assert plan.summary.count("no longer managed: motd:lon-2;") == 1
    assert "No longer managed (1)" in terminal.render(vars(plan), {})
    assert "motd:lon-2" not in sites.plan(target="ams-*").results
    assert sites.estate.run("estate.forget", address="motd:lon-2", test=True).retcode == 3
    assert sites.plan().results["motd:lon-2"]["status"] == "unmanaged"
    assert sites.estate.run("estate.forget", address="motd:lon-2").retcode == 0
    assert ("motd:lon-2" in sites.plan().results, sites.file("lon-2").exists()) == (False, True)


@pytest.mark.long
def test_a_refused_apply_does_not_claim_a_file_that_it_never_created(sites):
    sites.file("lon-1").write_text("by hand")
    sites.plan(target="lon-1")
    sites.file("lon-1").unlink()
    assert sites.apply().retcode == 1
    sites.file("lon-1").write_text("by hand")
    sites.estate.pillar["lon-1"]["motd"]["files"].clear()
    assert sites.plan(target="lon-1").results["motd:lon-1"]["destructive"] == []


def test_nothing_is_forgotten_while_a_stage_works_on_the_host(sites):
    with claims.claim(Path(sites.estate.opts["cachedir"], "estate", "turns"), ["lon-1"], "the stage motd"):
        assert "holds lon-1" in sites.estate.run("estate.forget", address="motd:lon-1").summary


def test_a_relative_folder_for_records_is_refused():
    with pytest.raises(InputError, match="estate_state_dir"):
        ownership.state_folder({"estate_state_dir": "records"})


@pytest.mark.parametrize(
    ("address", "message"), [("lon-1", "need SYSTEM:SCOPE"), ("motd:lon-1:file:/none*", "nothing on record")]
)
def test_an_address_that_matches_nothing_is_an_error(sites, address, message):
    report = sites.estate.run("estate.forget", address=address)
    assert (report.retcode, message in report.summary) == (1, True)


@pytest.fixture
def named_scopes(sites, monkeypatch):
    """Make each file a scope that holds data. A file named ``allowed`` gives the consent to delete them."""
    from saltext_estate_motd.provider import MotdProvider

    def list_scopes(provider, host, pillar):
        return [Path(path).name for path in pillar["motd"]["files"]]

    def converge(provider, minion, scope, dry_run):
        path = sites.estate.folder / scope
        files = minion.pillar["motd"]["files"]
        record = ownership.open_file(minion.opts, "motd", scope, dry_run)

        def write(recorder):
            if str(path) in files:
                track_file(record, path)
                ensure_file(recorder, path, files[str(path)])
            else:
                remove_former_files(recorder, record, [])

        return Recorder("motd", scope, dry_run).run(write)

    def plan_removal(*arguments, plan=removals.plan_removal, **details):
        consent = "" if (sites.estate.folder / "allowed").exists() else "Allow it."
        return plan(*arguments, needs_consent=consent, **details)

    monkeypatch.setattr(MotdProvider, "has_named_scopes", True)
    monkeypatch.setattr(MotdProvider, "scopes", list_scopes)
    monkeypatch.setattr(MotdProvider, "converge", converge)
    monkeypatch.setattr(removals, "plan_removal", plan_removal)


def test_a_scope_that_holds_data_waits_for_consent_while_the_rest_is_applied(sites, named_scopes, dropped):
    sites.declare("lon-1", "edited")
    plan = sites.plan()
    assert "left pillar, and cannot yet be deleted" in terminal.render(vars(plan), {})
    (sites.estate.folder / "allowed").touch()  # too late for that plan
    assert (sites.apply().retcode, dropped.exists()) == (1, True)
    (sites.estate.folder / "allowed").unlink()
    applied = sites.apply()
    assert list(applied.results["motd:lon-1"]["approvals"]) == [f"motd:lon-1.extra:file:{dropped}"]
    assert (applied.retcode, dropped.exists(), sites.file("lon-1").read_text()) == (4, True, "edited")

    (sites.estate.folder / "allowed").touch()
    assert sites.plan(target="lon-1.extra").retcode == 3
    assert (sites.apply().retcode, dropped.exists(), sites.plan().retcode) == (0, False, 0)


def test_a_scope_that_moved_to_another_host_or_may_have_is_not_deleted(sites, named_scopes, dropped):
    (sites.estate.folder / "allowed").touch()
    assert sites.plan(target="lon-1.*").retcode == 3
    pillar = sites.estate.pillar["ams-1"]
    sites.estate.pillar["ams-1"] = "motd: [unclosed"
    assert (sites.apply().retcode, dropped.exists()) == (0, True)
    sites.estate.pillar["ams-1"] = pillar
    pillar["motd"]["files"][str(dropped)] = "extra"
    assert (sites.apply().retcode, dropped.exists()) == (0, True)
    plan = sites.plan()
    assert (plan.retcode, "another may declare it" in plan.results["pillar:lon-1"]["notes"][0]) == (0, True)


def test_a_broken_pillar_of_an_untargeted_nodegrid_holds_back_a_deletion(sites, named_scopes, dropped):
    (sites.estate.folder / "allowed").touch()
    DeviceMemory(sites.estate.opts["cachedir"], "con-1").put("facts", {"model": "NSR"})
    sites.estate.pillar["con-1"] = "proxy: [unclosed"
    plan = sites.plan(target="lon-1.*")
    assert (plan.retcode, "does not render" in plan.results["pillar:con-1"]["notes"][0]) == (0, True)
    assert plan.results["pillar:lon-1"]["notes"][0].endswith("Correct the pillar of con-1.")


def test_a_silent_host_without_a_declared_scope_fails_the_plan(sites, named_scopes, dropped):
    sites.estate.pillar["lon-1"]["motd"]["files"].clear()
    sites.estate.silent_minions.add("lon-1")
    assert sites.plan().failed == ["estate:lon-1"]


def test_no_host_is_asked_about_an_excluded_system(sites, named_scopes):
    sites.estate.silent_minions.add("lon-1")
    assert "Nothing is selected" in sites.plan(exclude="motd:*").summary
    assert "recorded_scopes" not in sites.estate.job_cache()


@pytest.mark.long
def test_a_forgotten_scope_is_in_the_history_although_other_hosts_were_asked(sites, named_scopes, dropped):
    assert sites.estate.run("estate.forget", address="motd:lon-1.extra").retcode == 0
    (run,) = sites.estate.run("estate.history", limit=1).results.values()
    assert [change["address"] for change in run["changes"]] == [f"motd:lon-1.extra:file:{dropped}"]


@pytest.mark.long
def test_a_planned_deletion_that_has_lost_its_consent_is_noted(sites, named_scopes, dropped):
    (sites.estate.folder / "allowed").touch()
    sites.plan(target="lon-1.extra")
    (sites.estate.folder / "allowed").unlink()
    assert "Allow it." in "".join(sites.apply().results["motd:lon-1"]["notes"])
    assert dropped.exists()
