"""Settings, labels, taints, kubeconfigs and clusters that leave pillar."""

import copy
import json
import shutil
from functools import partial

import pytest

from saltext_estate.core.errors import DeadlineError
from saltext_estate.rancher.client import RancherClient
from tests.functional.saved_plan import plan_and_apply

from .helpers import RKE_CONFIG, both_apis

SETTINGS = {
    "rke1": {
        "labels": {"example.org/tier": "db"},
        "annotations": {"owner": "ops"},
        "dockerRootDir": "/srv/docker",
        "agentEnvVars": [{"name": "A", "value": "1"}],
        RKE_CONFIG: {
            "dns": {"provider": "coredns"},
            "services": {"etcd": {"snapshot": True, "extraArgs": {"quota-backend-bytes": 8}}},
        },
    },
    "rke2": {
        "agentEnvVars": [{"name": "A", "value": "1"}],
        "rkeConfig": {"etcd": {"s3": {"bucket": "b"}}, "machineGlobalConfig": {"debug": True}},
    },
}


@pytest.fixture
def run_cluster(manager):
    return partial(manager.state, "cluster_present")


def read_settings(manager, kind):
    live = copy.deepcopy(manager.live_cluster(kind))
    return live if kind == "rke1" else [live["spec"], live["metadata"]["annotations"]]


@both_apis
def test_reverted_settings_go_back_only_through_a_plan(manager, run_cluster, kind):
    manager.create_cluster(kind)
    before = read_settings(manager, kind)
    manager.declare(kind, description="text", settings=SETTINGS[kind])
    manager.apply("cluster_present")
    manager.declare(kind)
    writes = manager.writes()
    ret = run_cluster()
    assert (ret.result, ret.changes, manager.writes()) == (True, {}, writes)
    assert "estate.forget rancher:workers:cluster:workers" in ret.warnings[0]
    (change,) = plan_and_apply(run_cluster).typed.changes
    assert (change.is_destructive, change.disruptive) == (True, True)
    assert read_settings(manager, kind) == before
    assert plan_and_apply(run_cluster).changes == {}


@pytest.mark.parametrize(
    ("kind", "kept_paths"),
    [
        ("rke1", {"dockerRootDir", f"{RKE_CONFIG}.network.plugin", f"{RKE_CONFIG}.dns.provider"}),
        ("rke2", {"spec.rkeConfig.machineGlobalConfig.cni"}),
    ],
)
def test_what_was_set_at_creation_is_removed_or_shown_as_staying(manager, run_cluster, kind, kept_paths):
    manager.create_cluster(kind, description="made-up", settings=SETTINGS[kind])
    manager.declare(kind)
    del manager.cluster["network_plugin"]
    restored, forgotten = plan_and_apply(run_cluster).typed.changes
    assert (restored.action, forgotten.action) == ("update", "forget")
    assert kept_paths <= set(forgotten.attributes)
    live = json.dumps(manager.live_cluster(kind))
    assert "canal" in live
    assert not [text for text in ("made-up", "example.org/tier", "quota", '"s3"', '"A"') if text in live]


def test_a_secret_is_removed_without_being_shown_or_recorded(manager, run_cluster, monkeypatch, tmp_path):
    manager.create_cluster("rke2")
    live_config = manager.live_cluster("rke2")["spec"]["rkeConfig"]["machineGlobalConfig"]
    live_config["etcd-s3-secret-key"] = "hush-earlier"
    monkeypatch.setenv("NOTE", "hush-note")
    secrets = {"note": "sdb://store/NOTE", "etcd-s3-secret-key": "hush-later"}
    manager.cluster["settings"] = {"rkeConfig": {"machineGlobalConfig": secrets}}
    manager.apply("cluster_present")
    assert "hush" not in (manager.records / "workers.json").read_text()
    shutil.rmtree(tmp_path / "cache")
    del manager.cluster["settings"]
    assert "hush" not in str(plan_and_apply(run_cluster))
    live_config = manager.live_cluster("rke2")["spec"]["rkeConfig"]["machineGlobalConfig"]
    assert live_config == {"cni": "canal", "etcd-s3-secret-key": "hush-later"}


@both_apis
def test_reverted_labels_and_taints_go_back_and_others_stay(manager, rancher, run_cluster, kind):
    manager.create_cluster(kind)
    manager.node["labels"] = {"joined": "with"}
    manager.apply("node_registered")
    manager.wait_for_state("active")
    (node,) = rancher.nodes
    node["labels"]["zone"] = "theirs"
    node["taints"] = [{"key": "theirs", "effect": "NoExecute"}]
    manager.node["labels"]["zone"] = "ours"
    manager.node["taints"] = "bad=true:NoExecute"
    manager.apply("node_registered")
    manager.declare(kind)
    assert plan_and_apply(run_cluster).changes["node-1"] == {
        "label joined": {"old": "with", "new": None},
        "label zone": {"old": "ours", "new": "theirs"},
        "taint bad:NoExecute": {"old": "true", "new": None},
    }
    assert (node["labels"]["zone"], "joined" in node["labels"]) == ("theirs", False)
    assert node["taints"] == [{"key": "theirs", "effect": "NoExecute"}]


def test_a_kubeconfig_that_leaves_is_deleted_with_its_token_unless_it_was_there(
    manager, rancher, run_cluster
):
    manager.create_cluster("rke2")
    manager.apply("kubeconfig_managed")
    token_name = manager.token_name()
    path = manager.cluster.pop("kubeconfig")
    plan_and_apply(run_cluster)
    assert (manager.kubeconfig.exists(), token_name in rancher.store.tokens) == (False, False)

    manager.apply("kubeconfig_managed", path=path)
    assert plan_and_apply(run_cluster).changes == {}
    manager.cluster["kubeconfig"] = path
    manager.apply("kubeconfig_managed")
    del manager.cluster["kubeconfig"]
    (change,) = plan_and_apply(run_cluster).typed.changes
    assert (change.action, manager.kubeconfig.exists()) == ("forget", True)


def test_a_kubeconfig_stays_while_pillar_has_another_path_to_it(manager, run_cluster, tmp_path):
    manager.create_cluster("rke2")
    manager.apply("kubeconfig_managed")
    (tmp_path / "link").symlink_to(manager.kubeconfig.parent)
    manager.cluster["kubeconfig"] = str(tmp_path / "link" / manager.kubeconfig.name)
    assert (plan_and_apply(run_cluster).changes, manager.kubeconfig.exists()) == ({}, True)


def test_an_absent_clusters_kubeconfig_that_has_left_pillar_waits_for_a_saved_plan(manager, rancher):
    manager.create_cluster("rke2")
    manager.apply("kubeconfig_managed")
    token_name = manager.token_name()
    manager.cluster["ensure"] = "absent"
    manager.pillar["allow_delete"] = ["workers"]
    run_absent = partial(manager.state, "cluster_absent")
    del manager.cluster["kubeconfig"]
    assert (list(manager.apply("cluster_absent")), manager.kubeconfig.exists()) == (["cluster"], True)
    plan_and_apply(run_absent)
    assert (manager.kubeconfig.exists(), token_name in rancher.store.tokens) == (False, False)
    assert list(manager.records.iterdir()) == []


def test_a_cluster_made_by_hand_after_a_failed_creation_is_not_the_packs(manager, rancher, monkeypatch):
    send = RancherClient.request

    def refuse_connection(client, method, *arguments, **keywords):
        if method == "POST":
            raise DeadlineError("Connection refused.")
        return send(client, method, *arguments, **keywords)

    manager.pillar["clusters"] = {"workers": {"type": "rke1"}}
    with monkeypatch.context() as patch:
        patch.setattr(RancherClient, "request", refuse_connection)
        assert manager.state("cluster_present").result is False
    rancher.store.add_cluster("c-other", {"name": "workers", RKE_CONFIG: {}})
    manager.pillar["clusters"]["workers"]["adopt"] = True
    manager.apply("cluster_present")
    manager.pillar |= {"clusters": {}, "allow_delete": ["workers"]}
    assert not hasattr(manager.state("checked"), "warnings")


def test_highstate_notes_a_dropped_cluster(manager, rancher):
    manager.create_cluster("rke2")
    manager.pillar |= {"clusters": {}, "allow_delete": ["workers"]}
    writes = manager.writes()
    ret = manager.state("checked")
    assert (ret.result, ret.changes, manager.writes()) == (True, {}, writes)
    assert "rancher:workers:cluster:workers has left pillar, and stays" in ret.warnings[0]
    manager.live_cluster("rke2")["metadata"]["uid"] = "that of a namesake"
    assert not hasattr(manager.state("checked"), "warnings")
    assert list(manager.records.iterdir()) == []
