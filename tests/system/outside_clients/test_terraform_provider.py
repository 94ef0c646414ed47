"""Rancher's own Terraform provider works against the stand-in, and the pack adopts what it made."""

import copy

import pytest

from estate_lab.rancher.server import Rancher
from estate_lab.rancher_terraform import Workspace
from tests.contract.contract import comments, listed
from tests.contract.local_estate import LocalEstate
from tests.support import eventually

pytestmark = [pytest.mark.system, pytest.mark.long]

ROLES = ["etcd", "controlplane", "worker"]
CLUSTER = {
    "name": "shop",
    "kubernetes_version": "v1.32.5+rke2r1",
    "rke_config": {"machine_global_config": "cni: canal\n"},
}


@pytest.fixture
def rancher(tmp_path):
    with Rancher(tmp_path) as server:
        yield server


@pytest.fixture
def workspace(rancher, tmp_path):
    """A module whose cluster has been created, and has become active with one node."""
    module = Workspace(tmp_path / "module", rancher.settings, print)
    module.declare_cluster(CLUSTER)
    succeed(module, "init")
    succeed(module, "apply", "-auto-approve")
    rancher.register_host("shop", "node-1", ROLES)
    eventually(lambda: rancher.clusters["shop"]["state"] == "active")
    return module


def succeed(workspace, *arguments):
    process = workspace.run(*arguments)
    assert process.returncode == 0, process.stdout


def assert_plan_is_empty(workspace):
    succeed(workspace, "plan", "-detailed-exitcode")


def test_the_provider_creates_upgrades_and_destroys_a_cluster(workspace, rancher):
    assert rancher.v1_clusters["shop"]["spec"]["rkeConfig"]["machineGlobalConfig"] == {"cni": "canal"}
    assert_plan_is_empty(workspace)
    assert len(rancher.tokens) == 1  # the provider found that its kubeconfig works

    rke_config = CLUSTER["rke_config"] | {
        "etcd_snapshot_create": {"generation": 1},
        "upgrade_strategy": {"worker_concurrency": "10%", "worker_drain_options": {"enabled": True}},
    }
    workspace.declare_cluster(CLUSTER | {"kubernetes_version": "v1.33.3+rke2r1", "rke_config": rke_config})
    succeed(workspace, "apply", "-auto-approve")
    eventually(lambda: [what for _, what, _ in rancher.events] == ["ready", "snapshot", "upgraded"])
    assert_plan_is_empty(workspace)

    succeed(workspace, "destroy", "-auto-approve")
    assert (rancher.clusters, rancher.machines, rancher.nodes) == ({}, [], [])


def test_the_pack_adopts_the_provider_s_cluster_with_no_other_change(
    workspace, rancher, tmp_path, monkeypatch
):
    estate = LocalEstate(tmp_path / "estate", monkeypatch)
    cluster = {
        "kubernetes_version": CLUSTER["kubernetes_version"],
        "network_plugin": "canal",
        "nodes": {"node-1": ROLES},  # it has joined, so it needs no minion
    }
    estate.pillar["master"] = {"estate": {"stages": {"rancher": {}}}}
    estate.add_minion("infra", {"rancher": rancher.settings | {"clusters": {"shop": cluster}}})
    plan_path = str(tmp_path / "plan.json")
    live_cluster = rancher.v1_clusters["shop"]
    before = copy.deepcopy(live_cluster)
    request_count = len(rancher.requests)

    refused = estate.run("estate.plan")
    assert refused.status == "failed"
    assert "adopt" in str(comments(refused))

    cluster["adopt"] = True
    plan = estate.run("estate.plan", save=plan_path)
    changes = [
        (change["address"], change["importing"], list(change["attributes"])) for change in listed(plan)
    ]
    assert changes == [("rancher:shop:cluster:shop", True, ["managed"])], comments(plan)
    applied = estate.run("estate.apply", plan=plan_path)
    assert applied.retcode == 0, comments(applied)
    assert [request.method for request in rancher.requests[request_count:] if request.method != "GET"] == [
        "PUT"
    ]
    assert live_cluster["spec"] == before["spec"]
    annotations = dict(live_cluster["metadata"]["annotations"])
    assert annotations.pop("saltext-estate/managed")
    assert annotations == before["metadata"]["annotations"]

    replanned = estate.run("estate.plan")
    assert (replanned.status, listed(replanned)) == ("ok", []), comments(replanned)
    assert_plan_is_empty(workspace)
