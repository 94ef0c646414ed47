"""Restarting nodes for options that a running VM cannot take."""

import pytest

from tests.contract.contract import comments, listed

from .site import SERVER, WORKER

pytestmark = [pytest.mark.system, pytest.mark.xdist_group("restarts of rancher nodes")]


class TestRestarts:
    nodes = {"w-1": WORKER, "w-2": WORKER, "cp-1": SERVER, "cp-2": SERVER, "cp-3": SERVER}

    def test_a_pending_option_stays_in_the_plan_and_highstate_never_restarts(self, site):
        site.vms["w-1"]["cores"] = 2
        for _ in range(2):
            approvals = site.plan().results["rancher:infra"]["approvals"]
            assert approvals["rancher:workers:restart:w-1"].endswith(
                "add it to pillar proxmox_vm:allow_restart."
            )
            assert site.apply().status == "pending"
        site.proxmox_pillar["allow_restart"] = list(self.nodes)
        site.highstate()
        assert (site.vm("w-1").pending, len(site.vm("w-1").boot_configs)) == ({"cores": "2"}, 1)

    def test_nodes_restart_one_at_a_time_and_each_is_drained(self, site):
        site.rancher.add_pod("workers", "w-1", "web")
        site.proxmox_pillar["defaults"]["cores"] = 2
        site.take_events()
        actions = site.converge()
        assert [name for name in self.nodes if f"restart:{name}" not in actions] == []
        order = ["cp-1", "cp-2", "cp-3", "w-1", "w-2"]
        expected = [f"{what} {name}" for name in order for what in ("cordoned", "ready", "uncordoned")]
        assert site.take_events("cordoned", "ready", "uncordoned") == expected
        assert {site.vm(name).boot_configs[-1]["cores"] for name in order} == {"2"}
        assert [pod["spec"].get("nodeName") for pod in site.rancher.pods("workers")] == ["w-1"]

    def test_an_etcd_node_stays_up_while_another_is_down(self, site):
        site.set_power("cp-2", False)
        site.vms["cp-1"]["cores"] = 3
        site.vms["w-2"]["cores"] = 3
        assert (
            "etcd would lose its quorum: cp-2"
            in site.plan().results["rancher:infra"]["approvals"]["rancher:workers:restart:cp-1"]
        )
        assert site.apply().status == "pending"
        assert (site.vm("cp-1").pending, site.vm("w-2").pending) == ({"cores": "3"}, {})
        site.set_power("cp-2", True)
        assert site.converge() == {"restart:cp-1": "update"}

    def test_a_guest_that_does_not_shut_down_stops_the_restarts(self, site):
        site.vm("w-1").ignores_shutdown = True
        site.vms["w-1"]["cores"] = site.vms["w-2"]["cores"] = 4
        site.plan()
        assert "The next apply goes on with w-1" in "".join(comments(site.apply()))
        assert (site.vm("w-1").status, site.vm("w-2").pending, site.cordoned()) == (
            "running",
            {"cores": "4"},
            ["w-1"],
        )
        site.vm("w-1").ignores_shutdown = False
        assert (site.apply().status, site.cordoned(), listed(site.plan())) == ("ok", [], [])

    def test_a_killed_restart_resumes_and_a_cordon_of_the_operator_stays(self, site):
        site.rancher.kube_nodes("workers")["w-2"]["spec"]["unschedulable"] = True
        site.vms["w-1"]["cores"] = site.vms["w-2"]["cores"] = 5
        boot_count = len(site.vm("w-1").boot_configs)
        site.apply_with_kills(4)
        assert (site.cordoned(), len(site.vm("w-1").boot_configs)) == (["w-2"], boot_count + 1)

    def test_a_node_that_pillar_does_not_declare_is_not_restarted(self, site):
        del site.nodes["w-1"]
        site.estate.run("estate.forget", address="rancher:workers:node:w-1")
        site.vms["w-1"]["cores"] = 6
        approvals = site.plan().results["proxmox_vm:infra"]["approvals"]
        assert "w-1 is a node of workers" in approvals["proxmox_vm:w-1:restart:w-1"]
        assert (site.apply().status, site.vm("w-1").pending) == ("pending", {"cores": "6"})


@pytest.mark.long
class TestEveryKillPoint(TestRestarts):
    pass
