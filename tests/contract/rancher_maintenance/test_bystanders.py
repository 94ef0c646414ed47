"""Maintenance of one node leaves other hosts, VMs and clusters alone."""

import json

import pytest

from tests.contract.contract import actions_by_address, comments, listed

from .site import SERVER, WORKER

pytestmark = [pytest.mark.system, pytest.mark.xdist_group("bystanders of rancher nodes")]


class TestBystanders:
    nodes = {"cp-1": SERVER, "w-1": WORKER, "w-2": WORKER}

    def test_a_host_with_the_temporary_minion_id_is_not_taken(self, site):
        site.estate.add_minion("w-1-temp", {})
        site.vms["w-1"]["template"] = "debian-next"
        site.proxmox_pillar["allow_replace"] = ["w-1"]
        assert "needs the minion id w-1-temp for a while, but the master has a key" in site.refusal()
        site.delete_key("w-1-temp")
        site.vms["w-1"] = {}

    def test_a_node_with_a_domain_does_not_claim_the_vm_of_its_namesake(self, site):
        site.estate.add_minion("w-1.fra", {})
        site.fra = {"w-1.fra": [*SERVER, *WORKER], "w-9.fra": WORKER}
        site.estate.add_minion("w-9.fra", {})
        site.rancher_pillar["clusters"]["fra"] = {"kubernetes_version": "v1.32.7+rke2r1", "nodes": site.fra}
        site.converge()
        site.vms["w-1"]["cores"] = 2
        site.proxmox_pillar["allow_restart"] = ["w-1"]
        restarts = [address for address in actions_by_address(site.plan()) if ":restart:" in address]
        assert restarts == ["rancher:workers:restart:w-1"]
        site.vms["w-1"] = {}

    def test_an_unchanged_plan_sends_no_job_for_a_single_cluster(self, site):
        earlier_count = len(site.estate.job_cache().splitlines())
        assert site.plan(stages="rancher").status == "ok"
        jobs = map(json.loads, site.estate.job_cache().splitlines()[earlier_count:])
        operations = [arguments["request"]["operation"] for _, arguments, _ in jobs if arguments]
        assert operations == ["batch", "converge"]

    def test_consent_for_a_vm_that_never_was_does_not_remove_a_host(self, site):
        del site.fra["w-9.fra"]
        site.proxmox_pillar["allow_delete"] = ["w-9"]
        plan = site.plan()
        assert list(plan.results["rancher:infra"]["approvals"]) == ["rancher:fra:node:w-9.fra"]
        assert list(actions_by_address(plan)) == ["rancher:fra:node:w-9.fra"]
        site.fra["w-9.fra"] = WORKER

    def test_a_vm_is_not_replaced_or_restarted_while_it_is_a_node_of_another_cluster(self, site):
        site.fra["w-2"] = site.nodes.pop("w-2")
        site.proxmox_pillar |= {"allow_replace": ["w-2"], "allow_restart": ["w-2"]}
        site.vms["w-2"] = {"template": "debian-next"}
        assert "w-2 is still the node w-2 of workers" in site.refusal()
        site.vms["w-2"] = {"cores": 2}
        assert "rancher:fra:restart:w-2" not in [
            change["address"] for change in listed(site.plan()) if not change.get("needs_consent")
        ]
        site.vms["w-2"] = {}
        site.nodes["w-2"] = site.fra.pop("w-2")

    def test_the_vm_of_another_managers_node_is_not_deleted(self, site):
        del site.estate.pillar["infra"]["rancher"]
        site.estate.add_minion("infra2", {"rancher": site.rancher_pillar})
        site.estate.pillar["master"] = {}
        site.drop_node("w-2")
        applied = site.estate.run("estate.apply", target="proxmox_vm:*")
        assert "w-2 is not deleted while it is a node of workers" in "".join(listed(applied, "notes"))
        site.estate.silent_minions.add("infra2")
        applied = site.estate.run("estate.apply", target="proxmox_vm:*")
        assert "could not list its nodes" in "".join(listed(applied, "notes")), comments(applied)
        assert site.vm("w-2").status == "running"
