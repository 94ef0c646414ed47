"""The history of signed, killed and forgetting runs, shown with the example provider."""

from saltext_estate.core.runtime import run_history
from saltext_estate.core.runtime.salt_internals import git_pillar
from tests.contract.estate.test_signatures import Approvers


def latest_run(sites):
    (run,) = sites.estate.run("estate.history", limit=1).results.values()
    return run, [(change["action"], change["address"], change["outcome"]) for change in run["changes"]]


def test_a_killed_apply_has_its_signers_and_the_change_that_it_may_have_made(sites):
    approvers = Approvers(sites)
    sites.plan(target="lon-1")
    signatures = [str(approvers.sign(name)) for name in ("ana", "bo")]
    assert sites.estate.run_killed(1, "estate.apply", plan=str(sites.path), signatures=signatures)
    run, changes = latest_run(sites)
    assert (run["runner"], len(run["stages"])) == ("estate.apply", 1)
    assert run["approvals"] == [{"of": "the plan", "by": name} for name in ("ana", "bo")]
    assert changes == [("create", f"motd:lon-1:file:{sites.file('lon-1')}", "unconfirmed")]


def test_what_is_forgotten_is_on_record(sites):
    sites.estate.run("estate.stage", stage="motd", target="lon-*")
    sites.estate.pillar["lon-2"] = {}
    sites.estate.run("estate.forget", address=["motd:lon-2", "motd:lon-1:file:*"])
    assert latest_run(sites)[1] == [
        ("forget", f"motd:lon-1:file:{sites.file('lon-1')}", "made"),
        ("forget", "motd:lon-2:host:lon-2", "made"),
    ]


def test_the_commit_is_the_one_that_the_apply_has_fetched(sites, monkeypatch):
    commits = ["before"]
    monkeypatch.setattr(git_pillar, "fetch", lambda opts: commits.append("merged"))
    monkeypatch.setattr(run_history, "describe_pillar_commit", lambda opts: commits[-1])
    sites.estate.run("estate.stage", stage="motd", target="lon-1")
    assert latest_run(sites)[0]["commit"] == "merged"
