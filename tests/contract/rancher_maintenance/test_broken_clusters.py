"""Mending a cluster whose nodes are dead, or that was never built."""

import pytest

from saltext_estate.core.providers.base import Health
from saltext_estate.core.providers.discovery import find_provider
from saltext_estate.core.providers.minion import Minion
from tests.contract.contract import comments, listed

from .site import SERVER, WORKER

pytestmark = [pytest.mark.system, pytest.mark.long]


def kill_host(site, name):
    """Have a node's host fail. A new VM of that name has a minion that answers."""
    site.set_power(name, False)
    site.estate.silent_minions.remove(name)


@pytest.mark.xdist_group("dead rancher nodes")
class TestDeadNodes:
    nodes = {"cp-1": SERVER, "cp-2": SERVER, "cp-3": SERVER, "w-1": WORKER}

    def test_a_restore_is_refused_and_the_loss_of_snapshots_is_noted(self, site):
        assert site.estate.run("rancher.snapshot", cluster="workers", manager="infra").status == "ok"
        snapshot = next(iter(site.manager["rancher.snapshots"]("workers")))
        site.set_power("cp-2", False)
        before = site.write_count()
        arguments = {"cluster": "workers", "snapshot": snapshot, "manager": "infra", "confirm": "workers"}
        assert "and cp-2 is not ready" in "".join(comments(site.estate.run("rancher.restore", **arguments)))
        assert site.write_count() == before
        site.drop_node("cp-2")
        assert "cp-2 holds 1 snapshot of etcd, which will be deleted" in "".join(listed(site.plan(), "notes"))

    def test_a_dead_node_blocks_an_upgrade_unless_the_same_plan_removes_it(self, site):
        site.cluster["kubernetes_version"] = "v1.33.3+rke2r1"
        site.proxmox_pillar["allow_delete"], site.vms["cp-2"] = [], {}
        assert "not upgraded while cp-2 is not ready" in site.refusal()
        site.proxmox_pillar["allow_delete"], site.vms["cp-2"] = ["cp-2"], {"ensure": "absent"}
        assert site.converge()["cluster:workers"] == "update"

    def test_the_only_worker_is_replaced_although_it_is_dead(self, site):
        kill_host(site, "w-1")
        site.add_host("w-1-temp")
        site.vms["w-1"]["template"] = "debian-next"
        site.proxmox_pillar["allow_replace"] = ["w-1"]
        assert site.converge() == {"node:w-1": "replace", "vm:w-1": "replace"}

    def test_a_dead_node_whose_vm_is_gone_gets_advice(self, site):
        kill_host(site, "w-1")
        del site.proxmox.vms[site.vm("w-1").vmid]
        assert "Its VM is gone, and a new one does not take its place" in "".join(
            listed(site.plan(), "notes")
        )


@pytest.mark.xdist_group("stalled rancher clusters")
class TestStalledWork:
    nodes = {"cp-1": SERVER, "w-1": WORKER, "w-2": WORKER}

    def test_an_upgrade_that_waits_for_a_dead_node_ends_once_that_is_replaced(self, site):
        kill_host(site, "w-2")
        site.cluster["kubernetes_version"] = "v1.33.3+rke2r1"
        site.rancher.v1_clusters["workers"]["spec"]["kubernetesVersion"] = "v1.33.3+rke2r1"
        site.vms["w-2"]["template"] = "debian-next"
        site.proxmox_pillar["allow_replace"] = ["w-2"]
        assert site.converge() == {"node:w-2": "replace", "vm:w-2": "replace"}
        nodes = site.rancher.kube_nodes("workers").values()
        assert {node["status"]["nodeInfo"]["kubeletVersion"] for node in nodes} == {"v1.33.3+rke2r1"}

    def test_a_node_whose_vm_highstate_has_made_can_be_planned_without_accept_keys(self, site):
        site.estate.pillar["master"], master_pillar = {}, site.estate.pillar["master"]
        site.add_node("w-3", WORKER)
        site.estate.run("estate.apply", target="proxmox_vm:w-3")
        plan = site.plan()
        assert (plan.status, [change["address"] for change in listed(plan)]) == (
            "changes",
            ["rancher:workers:node:w-3"],
        )
        assert "The apply will wait for w-3" in "".join(listed(plan, "notes"))
        health = Health()
        minion = Minion.with_pillar(site.manager.pack["__opts__"], site.manager, site.estate.pillar["infra"])
        find_provider("rancher").check_health(minion, health)
        assert health.problems == ["The node w-3 has not joined workers."]
        site.estate.pillar["master"] = master_pillar
        site.converge()

    def test_a_cluster_that_a_bad_template_kept_from_being_built_gets_new_vms(self, site):
        nodes = {"b-1": SERVER, "b-2": WORKER}
        for name in nodes:
            site.add_host(name)
            site.vms[name] = {}
        site.rancher_pillar["clusters"]["other"] = {"kubernetes_version": "v1.32.7+rke2r1", "nodes": nodes}
        site.estate.silent_minions.update(nodes)
        site.timeouts["minions"] = 1
        site.plan()
        assert site.apply().status == "failed"
        site.estate.silent_minions.clear()
        site.timeouts["minions"] = 30
        site.vms |= {name: {"template": "debian-next"} for name in nodes}
        site.proxmox_pillar["allow_replace"] = list(nodes)
        site.converge()
        assert sorted(site.rancher.kube_nodes("other")) == ["b-1", "b-2"]
