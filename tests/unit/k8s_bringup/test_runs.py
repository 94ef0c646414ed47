"""How the master takes a cluster through its waves, and what a host's survey tells it."""

import json
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from saltext_estate.core import hashing
from saltext_estate.core.errors import EstateError, InputError, PlanExceededError
from saltext_estate.core.host import systemd
from saltext_estate.core.plan import enforcement
from saltext_estate.core.plan.changes import Action, describe_change
from saltext_estate.core.plan.result import Result
from saltext_estate.core.providers.base import Health
from saltext_estate.core.providers.stage import Stage
from saltext_estate.core.runtime.salt_jobs import NO_ANSWER
from saltext_estate.core.waiting import Deadline
from saltext_estate.estate.rows import build_row
from saltext_estate.k8s_bringup import pillar, steps
from saltext_estate.k8s_bringup.cluster import control_plane, join_tokens
from saltext_estate.k8s_bringup.config import RunSettings
from saltext_estate.k8s_bringup.kubeadm import join
from saltext_estate.k8s_bringup.provider import PROVIDER
from saltext_estate.k8s_bringup.runner import bringup, handlers, survey
from saltext_estate.k8s_bringup.runner.executor import BringupExecutor
from tests.contract.local_estate import LocalEstate
from tests.unit.k8s_bringup.hosts import PROXY, actions, limited_by, make_host, plan_step

INGRESS = "node-role.kubernetes.io/ingress"
CLUSTER = {
    "mark": "192.0.2.10:6443 sha256:new",
    "former": ["192.0.2.10:6443 sha256:old"],
    "nodes": {},
    "labels": {},
}
WORKER_SETTINGS = {
    "docker_http_proxy": PROXY,
    "kubeadm_config": {
        "JoinConfiguration": {"nodeRegistration": {"kubeletExtraArgs": {"node-labels": f"{INGRESS}="}}}
    },
}


class FakeCalls:
    """Minions that succeed without changes. ``log`` has the host, handler and share of each request."""

    has_saved_plan = True

    def __init__(self, cluster=CLUSTER, silent=(), labels=(), taints=()):
        self.cluster = cluster
        self.silent = silent
        self.labels = dict(labels)
        self.taints = dict(taints)
        self.log = []

    def call(self, hosts, handler, deadline, arguments, on_behalf_of=""):
        self.log += [(host, handler, on_behalf_of) for host in hosts]
        response = {
            "result": True,
            "cluster": self.cluster,
            "labels": self.labels,
            "taints": self.taints,
            "is_member": False,
            "workers": {worker: {"result": True} for worker in arguments.get("workers", ())},
        }
        return {
            host: {"result": False, "comment": NO_ANSWER}
            if host in self.silent
            else response | {"node": host}
            for host in hosts
        }

    def render_pillar(self, host):
        return {"k8s_bringup": WORKER_SETTINGS | {"run": {"controller": "c"}}} if host == "w1" else {}


def make_executor(calls):
    settings = RunSettings(controller="c", waves=[{"hosts": "w*", "gate": True}])
    return BringupExecutor(calls, *bringup.arrange_waves(settings, ["c", "w1", "w2"]), print, dry_run=False)


def test_a_mistyped_pillar_id_does_not_take_hosts_out_of_their_waves():
    snapshot = SimpleNamespace(opts={"id": "master"}, settings_under=lambda key, model, owner: None)
    with pytest.raises(InputError, match="stages:one:pillar_id: the pillar of prdo has no k8s_bringup:"):
        PROVIDER.prepare(Stage("one", "k8s_bringup", ["host"], pillar_id="prdo"), snapshot)


def test_a_planned_worker_without_pillar_keeps_its_row_when_its_key_is_deleted(tmp_path, monkeypatch):
    estate = LocalEstate(tmp_path, monkeypatch)
    settings = {"controller": "c", "waves": [{"hosts": "w*"}]}
    estate.pillar = {"master": {"k8s_bringup": {"run": settings}}, "c": {"k8s_bringup": {}}}
    keys = Path(estate.opts["pki_dir"], "minions")
    for host in ("c", "w1", "w2"):
        (keys / host).touch()

    def survey_those_with_keys(executor, hosts, deadline):
        return {host: Result() if (keys / host).exists() else Result.failure(NO_ANSWER) for host in hosts}

    monkeypatch.setattr(BringupExecutor, "survey", survey_those_with_keys)
    path = str(tmp_path / "plan.json")
    assert estate.run("estate.plan", save=path).retcode == 0
    (keys / "w2").unlink()
    applied = estate.run("estate.stage", stage="k8s_bringup", plan=path)
    assert (applied.retcode, applied.failed) == (1, ["k8s_bringup:w2"])


@pytest.mark.parametrize(
    ("host_pillar", "problems"),
    [
        ({"k8s_bringup": {"run": {"controller": "node-a"}}}, ["w1 is not Ready"]),
        ({"k8s_bringup": {"run": {"controller": "other"}}}, []),
        ({}, []),
    ],
)
def test_only_the_controller_reports_the_problems_of_nodes(host_pillar, problems):
    status = {"certificates": {}, "nodes": {}, "problems": ["w1 is not Ready"]}
    minion = SimpleNamespace(
        pillar=host_pillar, opts={"id": "node-a"}, functions={}, call=lambda name: status
    )
    health = Health()
    PROVIDER.check_health(minion, health)
    assert health.problems == problems


def test_a_dead_worker_does_not_stop_the_survey_of_the_others():
    surveys = make_executor(FakeCalls(silent=["w1"])).survey(["c", "w1", "w2"], Deadline(1))
    assert {host: result.status for host, result in surveys.items()} == {
        "c": "ok",
        "w1": "failed",
        "w2": "ok",
    }


def test_the_master_computes_the_goals_that_earlier_approvals_were_given_for():
    surveys = make_executor(FakeCalls()).survey(["c", "w1", "w2"], Deadline(1))
    assert [surveys[host].goal for host in ("w1", "w2")] == [
        hashing.sha256_hex(json.dumps(settings)) for settings in (WORKER_SETTINGS, {"role": "worker"})
    ]


def test_a_controller_that_is_not_selected_only_serves_its_workers():
    calls = FakeCalls(labels={"rack": "a1"})
    executor = make_executor(calls)
    executor.survey(["w1", "w2"], Deadline(1))
    assert all(result.ok for result in executor.apply(["w1", "w2"], Deadline(1)).values())
    assert [(handler, share) for host, handler, share in calls.log if host == "c"] == [
        ("describe", ""),
        ("preview_labels", ""),
        ("describe", ""),
        ("label_nodes", "w1"),
        ("label_nodes", "w2"),
    ]


@pytest.mark.parametrize("method", ["survey", "apply"])
def test_workers_are_left_alone_while_their_controller_has_a_rebuild_due(method):
    calls = FakeCalls(CLUSTER | {"mark": None})
    result = getattr(make_executor(calls), method)(["w1"], Deadline(1))["w1"]
    assert (result.status, calls.log) == ("failed", [("c", "describe", "")])
    assert "rebuild its cluster first" in result.comment


@pytest.mark.parametrize(
    ("requested", "status"), [(INGRESS, "ok"), ("node-role.kubernetes.io/other", "failed")]
)
def test_a_worker_gets_no_restricted_label_beyond_its_pillar(requested, status):
    executor = make_executor(FakeCalls(labels={requested: "", "rack": "a1"}))
    assert executor.apply(["w1"], Deadline(1))["w1"].status == status


def test_a_worker_gets_no_taint_beyond_its_pillar():
    executor = make_executor(FakeCalls(taints={"quarantine:NoExecute": "no"}))
    assert "on the master does not have" in executor.apply(["w1"], Deadline(1))["w1"].comment


@pytest.fixture
def api_is_down(monkeypatch):
    """Make the step ``rebuilt`` destroy the cluster, and everything else fail."""

    def raise_api_error(host):
        raise EstateError("The API server is down.")

    def run_step(host, name, dry_run):
        if name != "rebuilt":
            raise_api_error(host)
        attributes = {"cluster": describe_change("running", "destroyed")}
        return Result(
            changes=[host.new_recorder(dry_run).describe(Action.REPLACE, "cluster", "kubernetes", attributes)]
        )

    monkeypatch.setattr(steps, "run", run_step)
    monkeypatch.setattr(join_tokens, "describe_cluster", raise_api_error)
    monkeypatch.setattr(handlers.Host, "is_api_ready", lambda host: False)


@pytest.mark.usefixtures("api_is_down")
@pytest.mark.parametrize("names", [["rebuilt"], ["rebuilt", "charts"]])
def test_a_rebuild_shows_while_the_api_server_is_down(tmp_path, monkeypatch, names):
    monkeypatch.setattr(steps, "names_for", lambda host: names)
    host = make_host(tmp_path, docker_http_proxy=PROXY)
    response = handlers.handle(host, "survey", {"test": True})
    row = build_row("k8s_bringup", "one", "node-a", {"node-a": Result.from_wire(response)}, dry_run=True)
    assert (row.destructive, len(row.deferred)) == (["rebuilt: cluster"], 1)
    assert pillar.digest(host.pillar) not in json.dumps(response)
    assert list(handlers.handle_for_display(host, "survey")["changes"]) == ["rebuilt", "state"]


@pytest.mark.usefixtures("api_is_down")
def test_a_saved_plan_resumes_although_a_killed_run_left_the_api_server_down(tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "names_for", lambda host: ["charts"])
    with limited_by(Result()):
        result, _ = survey.survey_controller(make_host(tmp_path), is_plan=False)
    assert (result.has_work, result.changes) == (True, [])


def test_only_the_join_is_deferred_if_the_cluster_cannot_be_described(tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "names_for", lambda host: [])
    monkeypatch.setattr(control_plane, "node_name_from_certificate", lambda: None)
    result, _ = survey.survey_worker(make_host(tmp_path, role="worker"), None)
    assert [entry.prefix[2:] for entry in result.deferred] == [("node", "node-a"), ("service", "kubelet")]


@pytest.fixture
def plan_join(tmp_path, monkeypatch):
    """Plan the join of a worker whose kubelet is configured for the cluster ``joined_id``."""
    monkeypatch.setattr(systemd, "unit_properties", lambda unit: [{"UnitFileState": "enabled"}])
    monkeypatch.setattr(control_plane, "node_name_from_certificate", lambda: None)

    def plan(joined_id, was_killed=False, cluster=CLUSTER):
        monkeypatch.setattr(join, "_joined_cluster_id", lambda host: joined_id)
        host = make_host(tmp_path, role="worker")
        host.record.put(stage="join" if was_killed else None, under_way={"node_name": "node-a"})
        return plan_step(partial(join.preview, cluster=cluster), host)

    return plan


@pytest.mark.parametrize(("joined_id", "action"), [(None, "create"), (CLUSTER["former"][0], "replace")])
def test_a_killed_join_resumes_within_the_plan_that_was_made_before_the_cluster(plan_join, joined_id, action):
    plan = plan_join(joined_id, cluster=CLUSTER | {"mark": None})
    assert actions(plan) == {"node:node-a": action}
    assert ("kubeadm reset" in str(plan.changes)) is (action == "replace")
    for id_at_kill in (joined_id, None, CLUSTER["mark"]):
        resumed = plan_join(id_at_kill, was_killed=True)
        with limited_by(plan):
            enforcement.require_planned(resumed.changes)


@pytest.mark.parametrize("planned_id", [None, CLUSTER["former"][0]])
def test_a_plan_does_not_reset_a_node_that_has_joined_since(plan_join, planned_id):
    plan = plan_join(planned_id)
    later = plan_join(CLUSTER["mark"])
    with limited_by(plan), pytest.raises(PlanExceededError, match="replace k8s_bringup:node-a:node:node-a"):
        enforcement.require_planned(later.changes)
