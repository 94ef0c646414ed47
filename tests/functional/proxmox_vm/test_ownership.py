"""Adopting and deleting VMs."""

import getpass
import json
import subprocess
import sys
from pathlib import Path

import pytest
from salt.exceptions import CommandExecutionError

from estate_lab.rancher.server import Rancher
from tests.support import ROOT

from .helpers import writes


def test_an_unmanaged_vm_of_the_same_name_is_left_alone_until_it_is_adopted(minion, proxmox):
    unmanaged_vm = proxmox.add_vm(500, "web", description="saltext-estate/1 name=web vmid=499")
    unmanaged_vm.name_listed_at = float("inf")
    minion.pillar["allow_delete"] = ["web"]
    refused = minion.run()
    assert refused.result is False
    assert minion.minion_key("web") == {"key": None, "comment": "There is no VM web that this pack made."}
    minion.web["ensure"] = "absent"
    assert "left alone" in minion.run("absent").comment
    assert writes(proxmox) == []
    unmanaged_vm.config["description"] += "\nsaltext-estate/1 name=web vmid=500"
    assert list(minion.apply(ensure="present").changes) == ["status"]


def test_deleting_needs_the_opt_in_and_removes_only_the_managed_vm(minion, proxmox):
    minion.apply()
    proxmox.add_vm(500, "web")
    assert "is declared present" in minion.run("absent").comment
    minion.web["ensure"] = "absent"
    assert "add it to proxmox_vm:allow_delete" in minion.run("absent").comment
    minion.pillar["allow_delete"] = "web"
    proxmox.vms[100].config["protection"] = "1"
    assert "is protected" in minion.run("absent").comment
    assert proxmox.vms[100].status == "running"
    del proxmox.vms[100].config["protection"]
    assert minion.apply("absent").changes["vm"] == {"old": "VM 100 on pve1", "new": None}
    assert set(proxmox.vms) == {500, 9000}


def test_the_vm_of_a_declared_node_is_not_deleted(minion, proxmox, tmp_path):
    minion.apply()
    before = len(proxmox.requests)
    cluster = {"type": "rke1", "nodes": {"web": ["etcd", "controlplane", "worker"]}}
    minion.other_systems["rancher"] = {"url": "https://rancher.example", "clusters": {"workers": cluster}}
    minion.pillar["allow_delete"] = ["web"]
    minion.web["ensure"] = "absent"
    error = "pillar rancher:clusters:workers:nodes:web still declares it"
    (reported,) = minion.loader.functions["estate.validate"]()["errors"]
    assert error in reported
    assert error in minion.state("checked").comment
    assert error in minion.state("absent").comment
    with pytest.raises(CommandExecutionError, match=error):
        minion.converge()
    minion.pillar["vms"] = {}
    assert error in minion.run("absent").comment
    assert writes(proxmox, before) == []

    cluster["ensure"] = "absent"
    assert error in minion.run("absent").comment
    minion.other_systems["rancher"]["allow_delete"] = ["workers"]
    with Rancher(tmp_path) as rancher:
        minion.other_systems["rancher"] |= rancher.settings
        assert "vm" in minion.apply("absent").changes


def test_the_formula_deletes_then_makes_over_one_connection(minion, proxmox, tmp_path):
    proxmox.add_vm(100, "old", description="saltext-estate/1 name=old vmid=100")
    minion.pillar["allow_delete"] = ["old"]
    minion.pillar["vms"]["old"] = {"ensure": "absent"}
    roots = {"file_roots": {"base": [str(ROOT / "states")]}, "pillar_roots": {"base": [str(tmp_path)]}}
    for name, content in {
        "minion": {"id": "infra", "root_dir": str(tmp_path), "user": getpass.getuser(), **roots},
        "top.sls": {"base": {"infra": ["vms"]}},
        "vms.sls": {"proxmox_vm": minion.pillar},
    }.items():
        (tmp_path / name).write_text(json.dumps(content))
    command = [Path(sys.executable).with_name("salt-call"), "-c", tmp_path, "--local", "--out=json"]
    process = subprocess.run([*command, "state.apply", "estate"], capture_output=True, text=True, timeout=60)
    assert process.returncode == 0, process.stdout + process.stderr
    assert writes(proxmox) == ["100", "clone", "start"]
    assert (proxmox.vms[100].name, proxmox.connections) == ("web", 1)
    assert proxmox.settings["token_secret"] not in process.stdout + process.stderr
