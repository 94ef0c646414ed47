"""How the drivers turn each system's replies into the rows of a plan."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.output import progress
from saltext_estate.core.output.results import describe_change
from saltext_estate.core.runtime.salt_jobs import NO_ANSWER, JobClient, Reply
from saltext_estate.core.waiting import Deadline
from saltext_estate.estate import drivers
from saltext_estate.estate.config import StageConfig
from saltext_estate.estate.drivers.formula import Formula
from saltext_estate.estate.stages import Stage
from saltext_estate.infralib.engine.reports import FILES_ONLY, StepResult, build_report
from saltext_estate.k8s_bringup import handlers


def make_driver(system, **settings):
    snapshot = SimpleNamespace(opts={"id": "master"}, settings_under=lambda key, model, owner: None)
    return drivers.of(snapshot, Stage("one", system, ["host"], [], StageConfig(**settings)))


def planned_row(step, waiting=None):
    accounts = make_driver("infralib")
    response = {**build_report({"apps": step}, {}, dry_run=True), "warnings": []}
    accounts._take(("host", None), Reply(response), waiting or {})
    return accounts.row("host")


@pytest.mark.parametrize("system", ["nodegrid", "deployd", "k8s_bringup"])
def test_a_mistyped_pillar_id_does_not_take_hosts_out_of_their_waves(system):
    with pytest.raises(InputError, match=f"stages:one:pillar_id: the pillar of prdo has no {system}:"):
        make_driver(system, pillar_id="prdo")


def test_what_argo_cd_would_prune_is_destructive():
    changes = {
        "Application web": {
            "Service old": describe_change("present", "pruned"),
            "spec.x": describe_change(1, 2),
        }
    }
    assert planned_row(StepResult("would change", "", changes)).destructive == [
        "apps: Application web: Service old"
    ]


def test_a_step_whose_files_alone_were_compared_says_so():
    row = planned_row(
        StepResult("would change", FILES_ONLY, {"main.tf": describe_change("stored", "replaced")})
    )
    assert row.notes == [f"apps: {FILES_ONLY}, so what its pipeline would destroy is not known."]


@pytest.mark.parametrize(("command", "name"), [("run", "1a2b"), ("update", "apps")])
def test_only_the_plan_that_is_shown_is_offered_for_approval(command, name):
    step = StepResult("would change", "", {"a.b": describe_change(None, "created")}, needs="approve: never")
    assert list(planned_row(step, {"1a2b": {"step": "apps", "command": command}}).approvals) == [name]


@pytest.mark.parametrize("names", [["rebuilt"], ["rebuilt", "charts"]])
def test_a_rebuild_shows_while_the_api_server_is_down(monkeypatch, names):
    def raise_api_error(host):
        raise EstateError("The API server is down.")

    def run(host, name, test):
        return (
            {"changes": {"cluster": describe_change("running", "destroyed")}}
            if name == "rebuilt"
            else raise_api_error(host)
        )

    monkeypatch.setattr(handlers.steps, "names_for", lambda host: names)
    monkeypatch.setattr(handlers.steps, "run", run)
    monkeypatch.setattr(handlers.join_tokens, "describe_cluster", raise_api_error)
    response = handlers.handle(SimpleNamespace(pillar={"k8s_bringup": {}}, is_worker=False), "survey", {})
    clusters = make_driver("k8s_bringup")
    clusters.add("host", response["changes"])
    assert clusters.row("host").destructive == ["rebuilt: cluster"]


def test_states_that_share_an_id_both_show():
    state = {"__id__": "deployd-user", "result": None, "changes": {}}
    states = {
        f"{module}_|-deployd-user_|-agent_|-present": state | {"__run_num__": number, "comment": module}
        for number, module in enumerate(["group", "user"])
    }
    reply = Formula({}, "deployd")._read(Reply(states))
    assert reply.data["changes"] == {"user": "group", "user (user)": "user"}


def test_a_return_that_holds_no_states_fails_only_its_host(monkeypatch):
    replies = {"odd": Reply({"ret": {"unheard": "of"}}), "good": Reply({})}
    monkeypatch.setattr(JobClient, "run", lambda *args, **kwargs: replies)
    surveys = Formula({}, "deployd").survey(list(replies), Deadline(1))
    assert [host for host, survey in surveys.items() if survey.error] == ["odd"]


def test_a_silent_minion_is_waited_for_once_and_fails_each_of_its_accounts(monkeypatch):
    called_minions = []

    def run(self, minions, *args, **kwargs):
        called_minions.extend(minions)
        return dict.fromkeys(minions, Reply({}, NO_ANSWER))

    monkeypatch.setattr(JobClient, "run", run)
    for name in ("progress_reporter", "relay_minion_events"):
        monkeypatch.setattr(progress, name, lambda *args: nullcontext())
    accounts = make_driver("infralib")
    accounts.census.pillars = {"host": {"infralib": {"accounts": {"dev": {}, "prod": {}}}}}
    (row,) = accounts.run(dry=True)
    assert (called_minions, row.comment) == (["host"], f"dev: {NO_ANSWER}\nprod: {NO_ANSWER}")
