"""Plans of a branch, from a real git repository or from ``pillar_roots``, with no daemon."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import salt.config
import salt.loader
import salt.utils.event

from estate_lab.site import SOURCE_CHECK, write_yaml
from saltext_estate.core.runtime import caller
from saltext_estate.core.runtime.pillar_commit import describe_pillar_commit
from saltext_estate.core.runtime.salt_internals import git_pillar
from saltext_estate.nodegrid.fleet.catalog import DeviceCatalog
from saltext_estate.nodegrid.memory import DeviceMemory
from tests.pillar_repository import PillarRepository
from tests.support import CLOCK, PASSWORD, login

BRANCH = "change/zone"


class Master:
    """A master's configuration, whose ``git_pillar`` serves each branch and falls back to main."""

    def __init__(self, folder):
        self.folder = folder
        self.repository = PillarRepository(folder / "repository")
        self.config = {
            "id": "master",
            "root_dir": str(folder / "master"),
            "sock_dir": "s",
            "file_roots": {"base": []},
            "pillar_roots": {"base": []},
            "ext_pillar": [{"git": [f"__env__ {self.repository.url}"]}, SOURCE_CHECK],
            "git_pillar_base": "main",
            "git_pillar_fallback": "main",
            "estate_plan_pillarenvs": ["*"],
        }
        Path(self.opts()["pki_dir"], "minions").mkdir(parents=True)
        Path(self.opts()["cachedir"], "proc").mkdir(parents=True)

    def opts(self):
        write_yaml(self.folder / "etc/master", self.config)
        return {**salt.config.master_config(str(self.folder / "etc/master")), "id": "master"}

    def run(self, function, *args, **kwargs):
        return SimpleNamespace(**salt.loader.runner(self.opts())[function](*args, **kwargs))

    def pillar_of(self, device, zone="europe|london"):
        return {"proxy": login(device, self.folder), "nodegrid": {"settings": {CLOCK: {"zone": zone}}}}

    def clones(self):
        return sorted(path.parent.name for path in Path(self.opts()["cachedir"]).rglob(".git"))


@pytest.fixture
def master(tmp_path):
    return Master(tmp_path)


def test_a_name_is_checked_before_anything_is_fetched(master):
    master.config["estate_plan_pillarenvs"] = ["change/*", "base"]
    expected_texts = {
        "other": "matches no glob in the master's option estate_plan_pillarenvs",
        "change/../../main": "need a name such as",
        "change/a\nb": "need a name such as",
        "": "need a name such as",
        "base": "leave pillarenv out",
    }
    plan = salt.loader.runner(master.opts())["estate.plan"]
    for name, expected_text in expected_texts.items():
        assert expected_text in plan(pillarenv=name)["summary"]
    del master.config["estate_plan_pillarenvs"]
    comment = master.folder / "plan.md"
    assert master.run("estate.plan", pillarenv=BRANCH, markdown=str(comment)).status == "failed"
    assert "matches no glob" in comment.read_text()
    assert master.clones() == []


def test_a_branch_that_salt_would_replace_or_leave_empty_is_an_error(master, device):
    master.repository.commit("main", {"con": master.pillar_of(device)})
    master.repository.commit("old-top", {}, {"top.sls": "base: {con: [con]}"})
    plan = salt.loader.runner(master.opts())["estate.plan"]
    assert "main/typo is neither a branch" in plan(pillarenv="main/typo")["summary"]
    assert master.clones() == ["main"]
    assert "to another environment" in plan(pillarenv="main")["summary"]
    assert "a top.sls has no targets in the environment old-top" in plan(pillarenv="old-top")["summary"]
    master.repository.git("switch", "main")
    master.repository.git("branch", "-D", "old-top")
    assert "old-top is neither a branch" in plan(pillarenv="old-top")["summary"]
    assert device.logins == 0


def test_the_fleet_runner_finds_a_device_that_only_git_pillar_names(master, device):
    master.repository.commit("main", {"con": master.pillar_of(device)})
    master.repository.commit(BRANCH, {"unmerged": master.pillar_of(device)})
    report = master.run("nodegrid.drift", "*")
    assert (report.status, list(report.results)) == ("changes", ["con"])


@pytest.mark.long
def test_a_remote_that_cannot_be_checked_out_is_not_taken_for_empty(master, device):
    master.repository.commit("main", {"con": master.pillar_of(device)})
    assert master.run("estate.plan").status == "changes"
    master.repository.commit("main", {"con": master.pillar_of(device, "cet")})
    for clone in Path(master.opts()["cachedir"]).rglob(".git"):
        (clone / "index.lock").touch()
    assert "could not be checked out, so Salt would leave" in master.run("estate.plan").summary


def test_an_environment_of_pillar_roots_is_planned_with_its_own_inventory(master, make_device):
    master.config["pillar_roots"] = {"__env__": [str(master.folder / "pillar/__env__")]}
    master.config["ext_pillar"] = [{"nodegrid": {"file": "consoles.csv"}}, SOURCE_CHECK]
    live_device = make_device()
    new_device = make_device()
    for env, devices in {"base": [live_device], BRANCH: [live_device, new_device]}.items():
        folder = master.folder / "pillar" / env
        write_yaml(folder / "shared.sls", master.pillar_of(live_device))
        (folder / "top.sls").write_text("{{ saltenv | json }}: {'unit-*': [shared]}")
        rows = [f"{device.name},{device.host},{device.port}\n" for device in devices]
        (folder / "consoles.csv").write_text("".join(["id,host,port\n", *rows]))
    assert "typo is neither a branch" in master.run("estate.plan", pillarenv="typo").summary
    plan = master.run("estate.plan", pillarenv=BRANCH)
    assert (plan.status, list(plan.results)) == ("changes", ["nodegrid:unit-0", "nodegrid:unit-1"])
    assert master.run("estate.stages").results["nodegrid"]["hosts"] == ["unit-0"]


def test_the_commit_of_pillar_roots_says_whether_the_folder_was_edited(master):
    repository = master.repository
    commit = repository.commit("main", {}, {"pillar/top.sls": "", ".gitignore": "ignored"})
    (repository.folder / "ignored").mkdir()
    (repository.folder / "outside").write_text("")

    def describe(folder):
        return describe_pillar_commit({"pillar_roots": {"base": [str(repository.folder / folder)]}})

    assert list(map(describe, ["pillar", "ignored", "missing", ".."])) == [commit, None, None, None]
    (repository.folder / "pillar/new.sls").write_text("")
    assert describe("pillar") == f"{commit}-dirty"
    assert describe_pillar_commit({"ext_pillar": [{"git": ["main file:///none"]}]}) is None


def test_only_a_caller_on_the_master_reads_outside_the_output_folder(master):
    opts = {**master.opts(), "__cli": "salt-master"}
    runners = salt.loader.runner(opts)
    outside = str(master.folder / "etc/master")
    for function, arguments in [
        ("estate.show", {"plan": outside}),
        ("estate.apply", {"plan": "../plan-key.json"}),
        ("estate.apply", {"signatures": outside}),
        ("estate.download", {"file": outside}),
    ]:
        assert "may read only below" in runners[function](**arguments)["summary"]
    scheduled_tag = salt.utils.event.tagify("1", prefix="salt/scheduler/")
    with caller.restrict_output(opts, "", scheduled_tag):  # a scheduled apply, which calls its stages
        assert "is not what estate.plan writes" in runners["estate.stage"]("nodegrid", outside)["summary"]


def test_an_inventory_in_git_is_not_checked_out_again_for_each_id(master, monkeypatch):
    inventory = "id,host,password\ncon,192.0.2.1,secret\n"
    master.repository.commit("main", {"con": {}}, {"all.csv": inventory})
    master.config["ext_pillar"].insert(1, {"nodegrid": {"file": "all.csv"}})
    catalog = DeviceCatalog(master.opts())
    assert catalog.candidate_ids == ["con"]
    monkeypatch.delattr(git_pillar, "check_out")
    assert catalog.get_pillar("con")["proxy"]["host"] == "192.0.2.1"


@pytest.mark.long
class TestWholePlans:
    def test_a_plan_applies_only_after_the_merge_and_comes_back_byte_for_byte(self, master, device):
        master.repository.commit("main", {"con": master.pillar_of(device, "utc")})
        master.repository.commit(BRANCH, {"con": master.pillar_of(device, "cet")})
        saved = master.folder / "plan.json"
        assert master.run("estate.plan", pillarenv=BRANCH).status == "changes"
        commit = master.repository.commit(BRANCH, {"con": master.pillar_of(device)})
        plan = master.run("estate.plan", pillarenv=BRANCH, save=str(saved))
        assert "europe|london" in str(plan.results)
        assert f"the branch {BRANCH} at commit {commit}" in master.run("estate.show", str(saved)).summary

        content = master.run("estate.download", str(saved)).results["plan.json"]["content"]
        assert (
            "not a file that estate.plan"
            in master.run("estate.download", f"{master.folder}/etc/master").summary
        )
        uploaded = master.folder / "uploaded.json"
        old_plan = (
            '{"version": 1, "basis": 1, "results": {}, "summary": "", "made": "", "by": "", "stages": []}'
        )
        for wrong_content in (content.replace("london", "paris"), old_plan, "{}", "\ud800", {"version": 2}):
            assert master.run("estate.upload", str(uploaded), wrong_content).status == "failed"
        assert not uploaded.exists()
        from_windows = content.replace("\n", "\r\n")
        plan_id = master.run("estate.upload", str(uploaded), from_windows).results["uploaded.json"]["id"]
        assert (uploaded.read_bytes(), f"plan {plan_id} saved" in plan.summary) == (
            from_windows.encode(),
            True,
        )

        assert "Merge the branch first" in master.run("estate.stage", "nodegrid", str(uploaded)).summary
        assert device.settings[CLOCK]["zone"] == "utc"
        master.repository.merge(BRANCH)
        assert master.run("estate.stage", "nodegrid", str(uploaded)).status == "ok"
        assert device.settings[CLOCK]["zone"] == "europe|london"

    def test_a_git_server_that_is_down_stops_only_the_plan_of_a_branch(self, master, device, monkeypatch):
        monkeypatch.setattr(git_pillar, "_BUSY_SECONDS", 0)
        master.repository.commit("main", {"con": master.pillar_of(device)})
        master.repository.commit(BRANCH, {"con": master.pillar_of(device, "cet")})
        git_pillar.fetch(master.opts())
        shutil.rmtree(master.repository.folder)
        message = "git_pillar repository could not be fetched"
        assert master.run("estate.plan", pillarenv=BRANCH).summary.startswith(message)
        plan = master.run("estate.plan")
        assert (plan.status, message in str(plan.results["pillar:master"])) == ("changes", True)

    def test_a_plan_does_not_go_on_without_a_remote_that_was_never_fetched(self, master, monkeypatch):
        monkeypatch.setattr(git_pillar, "_BUSY_SECONDS", 0)
        shutil.rmtree(master.repository.folder)
        assert "repository could not be fetched" in master.run("estate.plan").summary
        assert "could not be checked out" in master.run("estate.validate").summary

    def test_a_listed_branch_has_its_own_inventory_and_leaves_the_live_grains(self, master, make_device):
        live_device = make_device()
        other_device = make_device()
        for branch, device in {"main": live_device, "staging": other_device}.items():
            inventory = f"id,host,port,password\ncon,{device.host},{device.port},{PASSWORD}\n"
            master.repository.commit(branch, {"con": master.pillar_of(live_device)}, {"all.csv": inventory})
        write_yaml(master.folder / "local/top.sls", {"base": {}})
        remotes = [f"{branch} {master.repository.url}" for branch in ("main", "staging")]
        master.config |= {
            "pillarenv": "base",
            "pillar_roots": {"base": [str(master.folder / "local")]},
            "ext_pillar": [{"git": remotes}, {"nodegrid": {"file": "all.csv"}}, SOURCE_CHECK],
        }
        assert master.run("estate.plan").status == "changes"
        assert other_device.logins == 0
        plan = master.run("estate.plan", pillarenv="staging")
        assert (plan.status, other_device.logins > 0) == ("changes", True)
        assert "pillar_roots: it is part of the live pillar" in str(plan.results["pillar:master"])
        facts = DeviceMemory(master.opts()["cachedir"], "con").get("facts")
        assert facts["serial_number"] == live_device.serial_number
