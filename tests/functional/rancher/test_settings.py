"""Updating the settings of an existing cluster."""

import copy

import pytest

from .helpers import RKE_CONFIG, both_apis

SELECTOR = {"matchLabels": {"tier": "db"}}


def old_and_new(changes, prefix):
    return {path.removeprefix(prefix): (sides["old"], sides["new"]) for path, sides in changes.items()}


@both_apis
def test_an_update_that_meets_a_409_starts_again(manager, rancher, kind):
    manager.create_cluster(kind)
    manager.cluster["description"] = "new"
    rancher.faults.conflicts = 2
    assert [change["new"] for change in manager.converge("cluster_present").values()] == ["new"]
    assert [method for method, _ in manager.writes()] == ["POST", "PUT", "PUT", "PUT"]
    if kind == "rke2":
        assert manager.live_cluster(kind)["metadata"]["labels"] == {"written-by": "a-controller"}


def test_an_rke1_update_keeps_what_pillar_does_not_declare(manager):
    manager.create_cluster()
    manager.live_cluster("rke1")["labels"]["team"] = "theirs"
    before = copy.deepcopy(manager.live_cluster("rke1")[RKE_CONFIG])
    added = {"services": {"etcd": {"extraArgs": {"quota-backend-bytes": 8, "enable-pprof": False}}}}
    manager.cluster["settings"] = {"labels": {"tier": "ours"}, RKE_CONFIG: added}
    assert len(manager.converge("cluster_present")) == 3
    before["services"]["etcd"]["extraArgs"] |= {"quota-backend-bytes": "8", "enable-pprof": "false"}
    assert manager.live_cluster("rke1")[RKE_CONFIG] == before
    assert manager.live_cluster("rke1")["labels"] == {
        "cattle.io/creator": "norman",
        "team": "theirs",
        "tier": "ours",
    }


def test_text_that_v3_trims_is_no_change(manager):
    manager.declare("rke1", settings={RKE_CONFIG: {"addons": "kind: Namespace\n"}})
    assert list(manager.converge("cluster_present")) == ["cluster"]
    assert manager.live_cluster("rke1")[RKE_CONFIG]["addons"] == "kind: Namespace"


def test_the_network_policy_can_be_turned_on_later(manager):
    manager.create_cluster()
    manager.cluster["settings"] = {"enableNetworkPolicy": True}
    assert manager.converge("cluster_present") == {"enableNetworkPolicy": {"old": False, "new": True}}


def test_false_in_a_chart_s_values_is_a_change(manager):
    manager.create_cluster("rke2")
    values = {"rke2-coredns": {"autoscaler": {"enabled": False}}}
    manager.cluster["settings"] = {"rkeConfig": {"chartValues": values}}
    assert list(manager.converge("cluster_present").values()) == [{"old": None, "new": False}]
    assert manager.live_cluster("rke2")["spec"]["rkeConfig"] == {
        "chartValues": values,
        "machineGlobalConfig": {"cni": "canal"},
    }


@both_apis
def test_a_key_that_rancher_drops_fails(manager, kind):
    manager.create_cluster(kind)
    manager.cluster["settings"] = {"dockerRootDri": "/srv"}
    ret = manager.state("cluster_present")
    assert (ret.result, ret.changes) == (False, {})
    assert "did not keep" in ret.comment


@pytest.mark.parametrize(
    ("kind", "edit"),
    [
        ("rke1", {"network_plugin": "calico"}),
        ("rke2", {"network_plugin": "cilium"}),
        ("k3s", {"settings": {"rkeConfig": {"machineGlobalConfig": {"cluster-cidr": "10.9.0.0/16"}}}}),
    ],
)
def test_a_change_that_needs_a_new_cluster_is_refused(manager, kind, edit):
    manager.create_cluster(kind)
    manager.cluster |= {**edit, "description": "not this either"}
    assert "needs a new cluster" in manager.refusal("cluster_present")


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (
            [{"config": {"a": 1}, "machineLabelSelector": SELECTOR}],
            [{"config": {"a": 1}}],
            {"[0].machineLabelSelector.matchLabels.tier": ("db", None)},
        ),
        ([{"config": {"a": 1, "b": False}}], [{"config": {"a": 1}}], {"[0].config.b": (False, None)}),
        ([{"config": {"a": "true"}}], [{"config": {"a": True}}], {"[0].config.a": ("true", True)}),
        ([{"config": {"a": ["x", "y"]}}], [{"config": {"a": ["y"]}}], {"[0].config.a[0]": ("x", None)}),
        (
            [{"config": {"a": 1}}, {"machineLabelSelector": SELECTOR}],
            [{"machineLabelSelector": SELECTOR}],
            {"[0].config.a": (1, None)},
        ),
        ([{"config": {"a": 1}}], [], {"[0].config.a": (1, None)}),
        (
            [{"config": {"a": 1}}, {"config": {"a": 2}}],
            [{"config": {"a": 2}}, {"config": {"a": 1}}],
            {"[0].config.a": (1, None), "[1].config.a": (None, 1)},
        ),
    ],
    ids=["field", "false", "type", "inner item", "first item", "last item", "order"],
)
def test_a_list_is_replaced_and_removed_fields_are_reported(manager, before, after, expected):
    manager.create_cluster("rke2", settings={"rkeConfig": {"machineSelectorConfig": before}})
    manager.cluster["settings"] = {"rkeConfig": {"machineSelectorConfig": after}}
    assert (
        old_and_new(manager.converge("cluster_present"), "spec.rkeConfig.machineSelectorConfig") == expected
    )
    stored = manager.live_cluster("rke2")["spec"]["rkeConfig"]["machineSelectorConfig"]
    assert stored == [{"config": None, **item} for item in after]


def test_an_rke1_list_loses_a_field_but_not_for_what_rancher_adds_or_hides(manager):
    registry = {"url": "r.example", "user": "ops", "password": "hush-hush", "isDefault": True}
    manager.create_cluster(settings={RKE_CONFIG: {"privateRegistries": [registry]}})
    assert manager.apply("cluster_present") == {}
    del registry["isDefault"]
    changes = manager.converge("cluster_present")
    assert old_and_new(changes, f"{RKE_CONFIG}.privateRegistries") == {"[0].isDefault": (True, None)}
    assert manager.live_cluster("rke1")[RKE_CONFIG]["privateRegistries"][0]["isDefault"] is False


def test_false_is_sent_for_a_switch_that_is_on_when_left_out(manager):
    manager.create_cluster("rke2")
    options = {"ignoreDaemonSets": False}
    manager.cluster["settings"] = {"rkeConfig": {"upgradeStrategy": {"workerDrainOptions": options}}}
    manager.converge("cluster_present")
    assert (
        manager.live_cluster("rke2")["spec"]["rkeConfig"]["upgradeStrategy"]["workerDrainOptions"] == options
    )


@pytest.mark.parametrize("arguments", [["audit-log-maxage=7"], "audit-log-maxage=7"])
def test_what_the_webhook_adds_for_a_pod_security_template_is_no_change(manager, arguments):
    manager.create_cluster("rke2")
    files = [{"fileSources": [{"configMap": {"name": "audit"}}]}]
    manager.cluster["settings"] = {
        "defaultPodSecurityAdmissionConfigurationTemplateName": "rancher-restricted",
        "rkeConfig": {
            "machineGlobalConfig": {"kube-apiserver-arg": arguments},
            "machineSelectorFiles": files,
        },
    }
    assert "psact" not in str(manager.converge("cluster_present"))
    assert manager.live_cluster("rke2")["spec"]["rkeConfig"]["machineGlobalConfig"]["kube-apiserver-arg"] == [
        "admission-control-config-file=/etc/rancher/rke2/config/rancher-psact.yaml",
        "audit-log-maxage=7",
    ]
