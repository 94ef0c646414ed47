"""The labels, taints and roles of registered nodes."""

import pytest

from .helpers import ROLES, both_apis, every_kind

RESTRICTED = {"node-role.kubernetes.io/ingress": "", "example.k8s.io/tier": "db"}
ALLOWED = {"topology.kubernetes.io/zone": "a", "node.kubernetes.io/pool": "b", "my-k8s.io/rack": "007"}


def test_a_label_cannot_pass_for_one_of_rancher_s(manager, rancher):
    manager.build_active_cluster("rke2")
    rancher.machines[0]["metadata"]["labels"] |= {"node-name": "other", "machine-id": "7"}
    assert manager.apply("node_registered") == {}


@both_apis
def test_labels_and_taints_change_and_others_stay_but_roles_do_not(manager, rancher, kind):
    manager.build_active_cluster(kind)
    (row,) = rancher.nodes
    undeclared_taint = {"key": "theirs", "effect": "NoExecute"}
    row |= {"taints": [undeclared_taint], "state": "cordoned"}
    labels = row["labels"]
    manager.node["labels"] = {"zone": "b"}
    rancher.faults.conflicts = 1
    assert manager.converge("node_registered") == {"label zone": {"old": None, "new": "b"}}
    assert (row["labels"], row["taints"]) == ({**labels, "zone": "b"}, [undeclared_taint])
    manager.node["taints"] = "gpu=big:NoSchedule"
    assert manager.converge("node_registered") == {"taint gpu:NoSchedule": {"old": None, "new": "big"}}
    assert row["taints"] == [undeclared_taint, {"key": "gpu", "value": "big", "effect": "NoSchedule"}]

    manager.node["roles"] = ["worker"]
    manager.cluster["nodes"]["node-2"] = ROLES
    assert "That needs a new host" in manager.refusal("node_registered")


@every_kind
def test_restricted_labels_are_set_after_the_join(manager, rancher, kind):
    manager.create_cluster(kind)
    manager.node["labels"] = RESTRICTED | ALLOWED
    assert set(manager.converge("node_registered")) == {"node", *(f"label {key}" for key in RESTRICTED)}
    (row,) = rancher.nodes
    assert ALLOWED.keys() <= row["customConfig"]["label"].keys()
    assert not RESTRICTED.keys() & row["customConfig"]["label"].keys()
    assert (RESTRICTED | ALLOWED).items() <= row["labels"].items()


def test_restricted_labels_fail_until_the_node_is_up_and_are_set_by_a_rerun(manager, rancher):
    manager.create_cluster("rke2")
    manager.node["labels"] = RESTRICTED
    rancher.faults.stuck_message = "pulling images"
    manager.pillar["timeouts"]["active"] = 0.1
    ret = manager.state("node_registered")
    assert (ret.result, list(ret.changes)) == (False, ["node"])
    assert manager.state("node_registered", test=True).result is None
    rancher.faults.stuck_message = None
    manager.pillar["timeouts"]["active"] = 20
    assert len(manager.apply("node_registered")) == 2
    assert RESTRICTED.items() <= rancher.nodes[0]["labels"].items()


def test_a_node_that_is_down_still_gets_its_labels(manager, rancher):
    manager.build_active_cluster("rke2")
    rancher.nodes[0]["state"] = "unavailable"
    manager.node["labels"] = {"zone": "b"}
    assert manager.converge("node_registered") == {"label zone": {"old": None, "new": "b"}}


@pytest.mark.parametrize("value", [True, 1.1, None])
def test_a_label_that_is_not_text_is_refused(manager, value):
    manager.node["labels"] = {"zone": value}
    assert "nodes:node-1:labels:zone" in manager.refusal("checked")
