"""What estate.history says was changed, through Salt's real loader, on emulated Nodegrids."""

import subprocess

from saltext_estate.core.runtime import run_history, salt_jobs
from saltext_estate.estate.history import terminal
from saltext_estate.infralib.runner import AccountRunner
from tests.support import CLOCK

ZONE = {"settings": {CLOCK: {"zone": "cet"}}}


def list_changes(run):
    return [(change["action"], change["address"], change["outcome"]) for change in run["changes"]]


def test_an_apply_has_its_changes_plan_commit_and_approver(fleet, run):
    fleet.add("con-1", ZONE)
    fleet.add("con-2", ZONE)
    fleet.settings["apply"] = {"waves": [{"name": "all", "hosts": "*", "gate": True}]}
    fleet.write()
    git = ["git", "-C", fleet.folder / "pillar", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "pillar"], ["rev-parse", "HEAD"]):
        commit = subprocess.check_output([*git, *arguments], text=True).strip()
    plan = str(fleet.folder / "plan.json")
    saved = run("estate.plan", save=plan)
    assert run("estate.apply", plan=plan, approve="nodegrid/all").status == "ok"
    report = run("estate.history", target="con-2")
    (apply,) = report.results.values()
    user = run_history.calling_user("")
    assert list_changes(apply) == [("update", f"nodegrid:con-2:setting:{CLOCK}", "made")]
    assert (apply["commit"], apply["plan"]["commit"], apply["plan"]["by"]) == (commit, commit, user)
    assert apply["plan"]["id"] in saved.summary
    assert apply["approvals"] == [{"of": "gate all", "by": user}]
    table = terminal.render(vars(report))
    assert f"update nodegrid:con-2:setting:{CLOCK}\n" in table
    assert f"{user} approved gate all" in table
    assert not [file for file in fleet.folder.rglob("history/*") if "cet" in file.read_text()]


def test_runners_without_waves_name_what_they_changed(fleet, run):
    fleet.add("con-1", ZONE)
    fleet.backup()
    fleet.call("con-1", "configure", True)
    fleet.call("con-1", "get_settings", CLOCK)
    fleet.call("con-1", "configure")
    fleet.call("con-1", "cli", "show /system/about")
    fleet.restore("con-1", confirm=fleet.restore("con-1").results["con-1"]["confirm"])
    address = f"nodegrid:con-1:setting:{CLOCK}"
    runs = run("estate.history", target=address).results.values()
    assert [(entry["runner"], *list_changes(entry)) for entry in runs] == [
        ("nodegrid.restore", ("change", address, "made")),
        ("nodegrid.call", ("call", "nodegrid:con-1", "made")),
        ("nodegrid.call", ("change", address, "made")),
    ]


def test_an_infralib_approval_has_its_approver_and_resources(fleet, run, monkeypatch):
    step = dict.fromkeys(["status", "comment", "planned", "approval"], "")
    step["changes"] = {"aws_vpc.main": {"old": "present", "new": "destroyed"}}
    returns = {
        "pending": {"pending": {"net-1": {}}},
        "approve": {"status": "ok", "summary": "", "backend": {}, "steps": {"net": step}},
    }
    target = ("infra", "dev")
    monkeypatch.setattr(AccountRunner, "_find_targets", lambda self: ([target], {}))
    monkeypatch.setattr(
        AccountRunner,
        "call_accounts",
        lambda self, _, command, *rest: {target: salt_jobs.Reply(returns[command])},
    )
    assert run("infralib.approve", "net-1").status == "ok"
    (entry,) = run("estate.history", target="infralib:dev").results.values()
    assert list_changes(entry) == [("delete", "infralib:dev:step:net/aws_vpc.main", "made")]
    assert entry["approvals"] == [{"of": "Infralib plan net-1", "by": entry["user"]}]
