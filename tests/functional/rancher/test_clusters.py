"""Creating, deleting and waiting for clusters."""

import pytest

from estate_lab.rancher import node_host
from saltext_estate.core.plan.result import Result

from .helpers import RKE_CONFIG, ROLES, both_apis, every_kind


@every_kind
def test_a_cluster_is_created_joined_and_deleted(manager, rancher, kind):
    manager.declare(kind, description="worker cluster")
    manager.node |= {"labels": {"zone": "a"}, "taints": ["gpu:NoSchedule"], "address": "192.0.2.7"}
    manager.apply("checked")
    assert manager.converge("cluster_present") == {"cluster": {"old": None, "new": kind}}
    assert manager.converge("node_registered") == {"node": {"old": None, "new": "etcd, controlplane, worker"}}
    manager.wait_for_state("active")
    assert manager.apply("cluster_active") == manager.apply("node_registered") == {}
    (row,) = rancher.nodes
    assert (row["labels"]["zone"], row["taints"]) == ("a", [{"key": "gpu", "effect": "NoSchedule"}])
    assert rancher.clusters["workers"]["description"] == "worker cluster"
    assert manager.call("nodes", "workers") == {
        "node-1": {"roles": ROLES, "state": "active", "message": "", "address": "192.0.2.7"}
    }
    listed = manager.call("clusters")["workers"]
    assert (listed["type"], listed["state"], listed["nodes"]) == (kind, "active", 1)
    assert list(manager.converge("kubeconfig_managed")) == [str(manager.kubeconfig)]

    lines = "\n".join(node_host.command_lines(manager.host_folder))
    assert "--node-name" in lines
    assert not [secret for secret in rancher.secrets() if secret in lines]
    cached = "".join(
        file.read_text() for file in (manager.host_folder.parent / "cache").rglob("*") if file.is_file()
    )
    assert "infra" in cached
    assert not [secret for secret in rancher.secrets() if secret in cached]

    manager.pillar["allow_delete"] = ["workers"]
    rancher.faults.forbidden_when_gone = True
    assert manager.converge("cluster_absent") == {
        "cluster": {"old": kind, "new": None},
        str(manager.kubeconfig): {"old": "a file and its token", "new": None},
    }
    assert (rancher.clusters, list(rancher.v1_clusters)) == ({}, ["local"])
    assert (manager.kubeconfig.exists(), rancher.tokens) == (False, {})


def test_health_names_a_cluster_that_is_not_active(manager):
    health = manager.loader.functions["estate.health"]
    assert health("rancher")["problems"] == ["Cluster workers is missing."]
    manager.build_active_cluster("rke2")
    report = health("rancher")
    assert (report["problems"], report["versions"], len(report["certificates"])) == (
        [],
        ["v1.32.5+rke2r1"],
        1,
    )


@both_apis
def test_a_write_whose_answer_is_lost_is_made_once_and_reported(manager, rancher, kind):
    manager.declare(kind)
    rancher.faults.lost_answers = 1
    assert list(manager.converge("cluster_present")) == ["cluster"]
    manager.wait_for_state("provisioning")
    manager.cluster["description"] = "new"
    rancher.faults.lost_answers = 1
    assert list(manager.converge("cluster_present").values()) == [
        {"old": "" if kind == "rke1" else None, "new": "new"}
    ]
    assert [method for method, _ in manager.writes()] == ["POST", "PUT"]


def test_a_new_cluster_may_be_forbidden_at_first(manager, rancher):
    manager.declare("rke2")
    rancher.faults.forbidden_after_create = 3
    assert list(manager.converge("cluster_present")) == ["cluster"]
    assert (rancher.faults.forbidden_after_create, len(manager.writes())) == (0, 1)


@pytest.mark.parametrize("version", ["v2.12.0", "v2.15.1", "dev"])
def test_rke1_is_refused_where_it_is_gone(manager, rancher, version):
    rancher.store.settings["server-version"] = version
    assert f"Rancher {version} has no RKE1" in manager.refusal("cluster_present")


@pytest.mark.parametrize(("existing", "declared"), [("rke1", "rke2"), ("rke2", "rke1"), ("rke2", "k3s")])
def test_another_kind_under_the_same_name_is_refused(manager, existing, declared):
    manager.create_cluster(existing)
    manager.declare(declared)
    assert f"that is {existing}, and pillar says {declared}" in manager.refusal("cluster_present")


@both_apis
def test_a_cluster_that_is_being_removed_is_not_present(manager, rancher, kind):
    manager.create_cluster(kind)
    old = rancher.clusters["workers"]
    rancher.store.remove_cluster(old)
    assert list(manager.apply("cluster_present")) == ["cluster"]
    assert old["id"] not in rancher.store.clusters


def test_deleting_needs_the_name_in_allow_delete(manager):
    manager.create_cluster()
    manager.pillar["allow_delete"] = ["other"]
    assert "allow_delete" in manager.refusal("cluster_absent")


def test_the_duty_absent_deletes_only_what_is_allowed_and_only_for_real(manager, rancher):
    def absent(test):
        answer = manager.call("duty", "absent", {"cluster": "workers", "test": test})
        return answer["result"], Result.from_wire(answer).to_salt()["changes"], list(rancher.clusters)

    manager.create_cluster()
    assert absent(False) == (False, {}, ["workers"])
    manager.pillar["allow_delete"] = ["workers"]
    gone = {"cluster": {"old": "rke1", "new": None}}
    assert absent(True) == (True, gone, ["workers"])
    assert absent(False) == (True, gone, [])
    assert absent(False) == (True, {}, [])


def test_a_deletion_that_only_v3_still_shows_is_waited_for(manager, rancher):
    manager.pillar["allow_delete"] = ["workers"]
    cluster = rancher.store.add_cluster("c-m-x7k2p9qd", {"name": "workers"})
    rancher.store.remove_cluster(cluster)
    assert (manager.apply("cluster_absent"), rancher.clusters, manager.writes()) == ({}, {}, [])


def test_local_is_never_deleted_under_any_name(manager, rancher):
    manager.pillar["allow_delete"] = ["local", "workers"]
    assert "Rancher reserves this name" in manager.refusal("cluster_absent", name="local")
    rancher.store.clusters["local"] |= {"name": "workers", RKE_CONFIG: {}}
    assert "this pack does not delete it" in manager.refusal("cluster_absent")


def test_an_imported_cluster_is_neither_changed_nor_deleted(manager, rancher):
    rancher.store.add_cluster("c-x7k2p", {"name": "workers", "driver": "imported"})
    manager.pillar["allow_delete"] = ["workers"]
    assert "not a custom cluster" in manager.refusal("cluster_present")
    assert "not a custom cluster" in manager.refusal("cluster_absent")


def test_a_cluster_that_is_forbidden_has_not_been_deleted(manager, rancher):
    manager.create_cluster()
    manager.pillar["allow_delete"] = ["workers"]
    rancher.faults.forbidden_after_create = 1000
    ret = manager.state("cluster_absent")
    assert (ret.result, ret.changes, list(rancher.clusters)) == (False, {}, ["workers"])


@both_apis
def test_a_wait_ends_with_ranchers_status_message(manager, kind):
    manager.create_cluster(kind)
    manager.pillar["timeouts"]["active"] = 0.1
    dry, real = (manager.state("cluster_active", test=test) for test in (True, False))
    assert (dry.result, real.result) == (True, False)
    assert all("to be registered" in ret.comment for ret in (dry, real))
