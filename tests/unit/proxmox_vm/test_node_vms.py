"""A plan refuses to delete the VM of a node that another minion's pillar declares."""

from types import SimpleNamespace

import pytest

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import InputError
from saltext_estate.proxmox_vm.provider import ProxmoxProvider


def rancher(nodes, allow_delete=None, **cluster):
    return {"rancher": {"allow_delete": allow_delete, "clusters": {"workers": {"nodes": nodes, **cluster}}}}


def validate(pillars):
    deleting = {"proxmox_vm": {"defaults": {"ensure": "absent"}, "vms": {"Node-1": None}}}
    snapshot = SimpleNamespace(opts={"id": "master"}, pillars={"pve": deleting, **pillars})
    diagnostics = Diagnostics()
    ProxmoxProvider().validate_across_hosts("pve", snapshot, diagnostics)
    diagnostics.raise_errors()


@pytest.mark.parametrize(
    ("pillars", "declaration"),
    [
        ({"infra": rancher({"node-1": ["etcd"]})}, "rancher:clusters:workers:nodes:node-1 of infra"),
        ({"infra": rancher({"etcd": {"minion": "node-1"}})}, "rancher:clusters:workers:nodes:etcd of infra"),
        ({"node-1": {"k8s_bringup": {"timezone": "UTC"}}}, "k8s_bringup of node-1"),
        ({"node-1.example.com": {"k8s_bringup": {"timezone": "UTC"}}}, "k8s_bringup of node-1.example.com"),
        (
            {"infra": rancher({"node-1": ["etcd"]}, ensure="absent")},
            "rancher:clusters:workers:nodes:node-1 of infra",
        ),
    ],
)
def test_the_vm_of_a_declared_node_is_refused(pillars, declaration):
    with pytest.raises(InputError, match=f"pillar proxmox_vm:vms:Node-1 of pve: .* pillar {declaration} "):
        validate(pillars)


@pytest.mark.parametrize(
    "pillars",
    [
        {"infra": rancher({"node-2": ["etcd"]})},
        {"infra": rancher({"node-1": ["etcd"]}, ensure="absent", allow_delete="workers")},
        {"infra": rancher({"node-1": ["etcd"]}), "new-pve": {"proxmox_vm": {"vms": {"node-1": {}}}}},
    ],
    ids=["another node", "the cluster goes too", "it has moved to another Proxmox"],
)
def test_any_other_vm_may_go(pillars):
    validate(pillars)
