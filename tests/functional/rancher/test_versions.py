"""Choosing and upgrading the Kubernetes version."""

import pytest

from saltext_estate.rancher.rollout import snapshots

from .helpers import RKE_CONFIG


def test_an_upgrade_is_waited_for(manager):
    manager.build_active_cluster("k3s")
    manager.cluster["kubernetes_version"] = "v1.33.3+k3s1"
    assert manager.apply("cluster_present")
    assert manager.apply("mod_watch", sfun="cluster_active") == manager.apply("cluster_present") == {}
    assert manager.call("clusters")["workers"]["kubernetes_version"] == "v1.33.3+k3s1"


def test_rancher_completes_an_rke1_series(manager):
    manager.create_cluster()
    manager.cluster["kubernetes_version"] = "v1.32.x"
    assert manager.converge("cluster_present")
    assert manager.live_cluster("rke1")[RKE_CONFIG]["kubernetesVersion"] == "v1.32.5-rancher1-1"


@pytest.mark.parametrize(
    ("kind", "version", "newest"),
    [
        ("rke1", "1.9.x", "v1.31.9-rancher1-1"),
        ("rke1", "v1.31.99-rancher1-1", "v1.31.9-rancher1-1"),
        ("rke2", "v1.32.70+rke2r1", "v1.32.7+rke2r1"),
        ("k3s", "v1.32.5+k3s9", "v1.32.7+k3s1"),
    ],
)
def test_a_version_that_rancher_does_not_list_is_refused(manager, kind, version, newest):
    manager.declare(kind, kubernetes_version=version)
    assert f"does not offer {version}" in manager.refusal("cluster_present")
    manager.create_cluster(kind)
    manager.cluster["kubernetes_version"] = version
    assert newest in manager.refusal("cluster_present")


@pytest.mark.parametrize(
    ("kind", "first", "skipping", "next_minor"),
    [
        ("rke1", "1.30.x", "1.32.x", "1.31.x"),
        ("rke2", "v1.30.14+rke2r1", "v1.34.1+rke2r1", "v1.31.9+rke2r1"),
        ("k3s", "v1.30.14+k3s1", "v1.32.5+k3s1", "v1.31.9+k3s1"),
    ],
)
def test_a_cluster_goes_up_one_minor_version_at_a_time(
    manager, rancher, monkeypatch, kind, first, skipping, next_minor
):
    manager.build_active_cluster(kind, kubernetes_version=first)
    manager.cluster["kubernetes_version"] = skipping
    assert "Upgrade to 1.31 first" in manager.refusal("cluster_present")

    take_snapshot = snapshots.take

    def take_and_stall(*arguments):  # a stalled Rancher would take no snapshot
        names = take_snapshot(*arguments)
        if names:
            rancher.faults.stuck_message = "draining"
        return names

    monkeypatch.setattr(snapshots, "take", take_and_stall)
    manager.cluster["kubernetes_version"] = next_minor
    assert manager.converge("cluster_present")
    manager.wait_for_state("updating")
    manager.cluster["kubernetes_version"] = skipping
    assert "Upgrade to 1.31 first" in manager.refusal("cluster_present")

    rancher.faults.stuck_message = None
    manager.wait_for_state("active")
    manager.cluster["kubernetes_version"] = first
    assert "needs a new cluster" in manager.refusal("cluster_present")


def test_a_half_finished_upgrade_goes_neither_on_nor_back(manager, rancher):
    manager.build_active_cluster("rke2")
    rancher.nodes[0]["info"]["kubernetes"]["kubeletVersion"] = "v1.31.9+rke2r1"
    manager.cluster["kubernetes_version"] = "v1.33.3+rke2r1"
    assert "the node node-1 runs v1.31.9+rke2r1" in manager.refusal("cluster_present")
    manager.cluster["kubernetes_version"] = "v1.31.9+rke2r1"
    assert "the API server runs v1.32.5+rke2r1" in manager.refusal("cluster_present")


def test_a_version_that_never_ran_can_be_taken_back(manager, rancher):
    manager.build_active_cluster("rke2")
    manager.live_cluster("rke2")["spec"]["kubernetesVersion"] = "v1.43.5+rke2r1"
    rancher.store.releases["rke2"].remove("v1.32.5+rke2r1")
    assert manager.converge("cluster_present") == {
        "spec.kubernetesVersion": {"old": "v1.43.5+rke2r1", "new": "v1.32.5+rke2r1"}
    }


def test_a_cluster_that_is_not_built_takes_any_listed_version(manager):
    manager.create_cluster("rke2", kubernetes_version="v1.34.1+rke2r1")
    manager.cluster["kubernetes_version"] = "v1.30.14+rke2r1"
    assert manager.converge("cluster_present")
