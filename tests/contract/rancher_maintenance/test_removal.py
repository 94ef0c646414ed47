"""Removing nodes and clusters, with their VMs and minion keys."""

import pytest

from tests.contract.contract import actions_by_address, comments, listed

from .site import SERVER, WORKER

pytestmark = pytest.mark.system


@pytest.mark.xdist_group("removal of rancher workers")
class TestWorkers:
    nodes = {"cp-1": SERVER, "w-1": WORKER, "w-2": WORKER, "w-3": WORKER, "w-4": WORKER}

    def test_only_a_saved_plan_removes_a_node_and_until_then_its_vm_stays(self, site):
        site.drop_node("w-1")
        before = site.write_count()
        warnings = site.highstate()
        assert "w-1 is not deleted while it is a node of workers" in warnings
        assert "rancher:workers:node:w-1 has left pillar" in warnings
        assert site.estate.run("estate.apply").status == "ok"
        assert site.estate.run("rancher.provision", manager="infra").status == "ok"
        site.plan(target="proxmox_vm:*")
        assert site.apply().status == "pending"
        assert site.write_count() == before

    def test_what_blocks_a_drain_is_named_and_the_node_stays_in_service(self, site):
        site.rancher.add_pod("workers", "w-1", "logs", owner_kind="DaemonSet")
        site.rancher.add_pod("workers", "w-1", "db", labels={"app": "db"})
        site.rancher.add_disruption_budget("workers", "db", {"app": "db"}, 1)
        site.rancher.add_disruption_budget("workers", "other", {"app": "other"}, 1)
        site.timeouts["drain"] = 1
        assert "PodDisruptionBudget default/db allows no eviction" in "".join(listed(site.plan(), "notes"))
        assert "it still has default/db. The PodDisruptionBudget default/db " in "".join(
            comments(site.apply())
        )
        assert ("w-1" in site.names(), site.cordoned()) == (True, [])
        site.rancher.remove_disruption_budget("workers", "db")
        site.timeouts["drain"] = 30

    def test_a_node_is_drained_and_removed_before_its_vm_and_its_key(self, site):
        site.take_events()
        still_a_node = []
        site.proxmox.before_request = lambda request: (
            request.method != "GET" and still_a_node.append("w-1" in site.rancher.kube_nodes("workers"))
        )
        assert site.converge() == {"node:w-1": "delete", "vm:w-1": "delete", "key:w-1": "delete"}
        site.proxmox.before_request = lambda request: None
        assert site.take_events("cordoned", "evicted", "removed") == [
            "cordoned w-1",
            "evicted db",
            "removed w-1",
        ]
        assert (set(still_a_node), "w-1" in site.names()) == ({False}, False)

    def test_a_pod_without_a_controller_stops_the_drain_until_the_node_is_dead(self, site):
        site.rancher.add_pod("workers", "w-2", "by-hand", owner_kind=None)
        site.drop_node("w-2")
        site.plan()
        before = site.write_count()
        assert "no controller would replace the pod default/by-hand" in "".join(comments(site.apply()))
        assert site.write_count() == before
        site.set_power("w-2", False)
        site.set_power("w-3", False)
        assert site.converge() == {"node:w-2": "delete", "vm:w-2": "delete", "key:w-2": "delete"}
        assert "The node w-3 is not ready." in "".join(listed(site.plan(), "notes"))

    def test_the_last_ready_worker_goes_only_after_another_has_joined(self, site):
        site.drop_node("w-4")
        del site.vms["w-4"]
        assert "it is the last ready node with the role worker: w-3 is not ready" in site.refusal()
        site.add_node("w-5", WORKER)
        site.take_events()
        site.converge()
        assert site.take_events("ready", "removed") == ["ready w-5", "removed w-4"]
        site.set_power("w-3", True)
        assert site.names() == ["cp-1", "w-3", "w-5"]

    def test_a_node_that_keeps_its_host_needs_a_consent_of_its_own(self, site):
        del site.nodes["w-3"]
        assert (
            '"workers:w-3"' in site.plan().results["rancher:infra"]["approvals"]["rancher:workers:node:w-3"]
        )
        assert (site.apply().status, "w-3" in site.names()) == ("pending", True)
        site.rancher_pillar["allow_delete"] = ["workers:w-3"]
        assert site.converge() == {"node:w-3": "delete"}
        assert (site.vm("w-3").status, "w-3" in site.key_ids()) == ("running", True)

    def test_a_deleted_cluster_leaves_nothing_of_its_nodes(self, site):
        site.rancher_pillar |= {"clusters": {}, "allow_delete": ["workers"]}
        site.proxmox_pillar |= {"vms": {"w-3": {}}, "allow_delete": ["cp-1", "w-5"]}
        assert set(site.converge().values()) == {"delete"}
        assert ([vm.name for vm in site.proxmox.vms.values()], site.key_ids()) == (
            ["debian", "debian-next", "w-3"],
            {"w-3"},
        )
        assert (site.rancher.clusters, site.rancher.tokens, site.kubeconfig.exists()) == ({}, {}, False)
        assert list(site.estate.folder.glob("infra/**/records/rancher/*")) == []


@pytest.mark.xdist_group("removal of rancher servers")
class TestEtcdNodes:
    nodes = {"cp-1": SERVER, "cp-2": SERVER, "cp-3": SERVER, "w-1": WORKER}

    def test_a_removal_that_would_lose_the_quorum_is_refused_in_the_plan_and_in_the_apply(self, site):
        site.drop_node("cp-1")
        assert site.plan().status == "changes"
        site.set_power("cp-2", False)
        before = site.write_count()
        message = "cp-1 is not removed, because etcd would lose its quorum: cp-2 is not ready"
        assert message in "".join(comments(site.apply()))
        assert message in site.refusal()
        assert site.write_count() == before

    def test_a_dead_member_goes_first_and_a_live_one_last_despite_a_kill(self, site):
        site.drop_node("cp-2")
        site.add_node("cp-4", SERVER)
        site.take_events()
        site.apply_with_kills(2)
        assert site.take_events("ready", "removed") == ["removed cp-2", "ready cp-4", "removed cp-1"]
        assert site.names() == ["cp-3", "cp-4", "w-1"]

    def test_after_highstate_has_deleted_a_cluster_a_plan_still_finds_the_keys(self, site):
        site.cluster["ensure"] = "absent"
        site.rancher_pillar["allow_delete"] = ["workers"]
        site.proxmox_pillar["defaults"]["ensure"] = "absent"
        site.proxmox_pillar["allow_delete"] = list(site.vms)
        assert "w-1 is not deleted while" in site.highstate()
        assert (site.rancher.clusters, site.kubeconfig.exists(), site.vm("w-1").status) == (
            {},
            False,
            "running",
        )
        site.highstate()
        assert set(actions_by_address(site.plan())) == {f"rancher:workers:key:{name}" for name in site.nodes}
        site.converge()
        assert site.names() == []


@pytest.mark.long
@pytest.mark.xdist_group("removal of rke1 workers")
class TestRke1(TestWorkers):
    cluster_keys = {"kubernetes_version": "1.31.x"}


@pytest.mark.long
class TestEveryKillPoint(TestEtcdNodes):
    pass
