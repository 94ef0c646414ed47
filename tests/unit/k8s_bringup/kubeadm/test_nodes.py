"""What a node registers with, and which versions may build or join a cluster."""

import os

import pytest

from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.errors import InputError
from saltext_estate.k8s_bringup import pillar
from saltext_estate.k8s_bringup.config import kubelet_labels
from saltext_estate.k8s_bringup.kubeadm import kubeadm_yaml, version_skew
from tests.unit.k8s_bringup.hosts import make_host

INGRESS = "node-role.kubernetes.io/ingress"


def join_config(arguments):
    return {"JoinConfiguration": {"nodeRegistration": {"kubeletExtraArgs": arguments}}}


@pytest.mark.parametrize(
    ("key", "restricted"),
    [
        (INGRESS, True),
        ("node-restriction.kubernetes.io/zone", True),
        ("kubernetes.io/role", True),
        ("team.k8s.io/owner", True),
        ("mynode.kubernetes.io/a", True),
        ("topology.kubernetes.io/rack", True),
        ("topology.kubernetes.io/zone", False),
        ("node.kubernetes.io/pool", False),
        ("a.kubelet.kubernetes.io/b", False),
        ("x-k8s.io/a", False),
        ("kubernetes.io", False),
        ("rack", False),
    ],
)
def test_a_kubelet_registers_only_with_labels_that_it_may_set(tmp_path, key, restricted):
    host = make_host(tmp_path, kubeadm_config=join_config([{"name": "node-labels", "value": f"a=1,{key}=x"}]))
    registration = kubeadm_yaml.for_worker(host, "w", None, {})["JoinConfiguration"]["nodeRegistration"]
    value = "a=1" if restricted else f"a=1,{key}=x"
    assert registration["kubeletExtraArgs"] == [{"name": "node-labels", "value": value}]


@pytest.mark.parametrize("text", ["a", "=b", "a=b c", "A.org/a=b", "a/b/c=d", f"a={'b' * 64}"])
def test_a_malformed_label_is_refused(text):
    with pytest.raises(ValueError, match="is not a label"):
        kubelet_labels.parse([text])


@pytest.mark.parametrize(
    ("taints", "error"),
    [
        ("bad=true:NoExecute", "taints: need a list"),
        ([{"key": "bad", "effect": "Never"}], "taints:0: need a key, and as effect"),
        ([{"key": "bad", "value": True, "effect": "NoExecute"}], "taints:0:value: .* quote it"),
        ([{"key": "a b", "effect": "NoExecute"}], "taints:0: a b= is not a taint"),
    ],
)
def test_a_malformed_taint_is_refused(tmp_path, taints, error):
    host = make_host(tmp_path, kubeadm_config={"JoinConfiguration": {"nodeRegistration": {"taints": taints}}})
    with pytest.raises(InputError, match=error):
        pillar.load(host.pillar, None)


def test_a_secret_argument_is_masked_in_changes():
    def with_arguments(**values):
        arguments = [{"name": name, "value": value} for name, value in values.items()]
        return {"ClusterConfiguration": {"apiServer": {"extraArgs": arguments}}}

    changes = kubeadm_yaml.differences(
        {}, with_arguments(token="s3cret", url="https://me:s3/cret@h:1", v="2")
    )
    assert [change["new"] for change in changes.values()] == [MASK, f"https://me:{MASK}@h:1", "2"]


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def write_programs(kubeadm, kubelet):
        for name, version in (("kubeadm", f"v{kubeadm}.1"), ("kubelet", f"Kubernetes v{kubelet}.9")):
            (tmp_path / name).write_text(f"#!/bin/sh\necho {version}\n")
            (tmp_path / name).chmod(0o755)

    return write_programs


@pytest.mark.parametrize(
    ("controller", "kubeadm", "kubelet", "wrong_program"),
    [
        ("1.34", "1.34", "1.34", None),
        ("1.34", "1.34", "1.31", None),
        ("1.35", "1.35", "1.34", None),
        ("1.34", "1.33", "1.33", "kubeadm"),
        ("1.34", "1.35", "1.34", "kubeadm"),
        ("1.34", "1.34", "1.35", "kubelet"),
        ("1.34", "1.34", "1.30", "kubelet"),
    ],
)
def test_a_worker_must_fit_the_cluster(install, controller, kubeadm, kubelet, wrong_program):
    install(kubeadm, kubelet)
    cluster = {"version": "v1.34.3", "kubeadm": f"v{controller}.0"}
    if wrong_program:
        with pytest.raises(InputError, match=rf"^This host's {wrong_program} is .*, and the cluster v1.34.3"):
            version_skew.check_worker(cluster)
    else:
        version_skew.check_worker(cluster)


def test_a_controller_builds_only_a_version_that_fits_its_programs(install):
    install("1.34", "1.33")
    version_skew.check_controller("v1.33.4")
    with pytest.raises(InputError, match=r"kubeadm is v1.34.1.*\n.*kubelet is v1.33.9"):
        version_skew.check_controller("v1.32.3")
