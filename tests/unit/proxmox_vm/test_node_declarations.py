"""A plan refuses to delete another minion's node, and to reuse an address of its VMs."""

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


@pytest.mark.parametrize(
    ("url", "name", "keys", "is_error"),
    [
        ("https://PVE.example:8006/", "db", {}, True),
        ("https://pve.example:8006", "db", {"ensure": "absent"}, False),
        ("https://pve.example:8006", "web", {}, False),
        ("https://other.example:8006", "db", {}, False),
    ],
)
def test_an_address_is_unique_among_the_minions_of_one_proxmox(url, name, keys, is_error):
    vm = {"template": "debian", "cloud_init": {"ipconfig": "ip=192.0.2.7/24"}}
    login = {"token_id": "salt@pve!estate", "token_secret": "sdb://vault/token"}
    pillars = {
        "pve": {"proxmox_vm": {**login, "url": "https://pve.example:8006", "vms": {"web": vm}}},
        "infra": {"proxmox_vm": {**login, "url": url, "vms": {name: vm | keys}}},
    }
    diagnostics = Diagnostics()
    ProxmoxProvider().validate_across_hosts("pve", SimpleNamespace(pillars=pillars), diagnostics)
    error = "pillar proxmox_vm:vms:web:cloud_init:ipconfig: db of infra has the address 192.0.2.7 too."
    assert diagnostics.errors == ([error] if is_error else [])
