"""Cloning a VM exactly once, whatever goes wrong on the way."""

import logging
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import pytest

from estate_lab.proxmox.options import ApiError
from tests.support import eventually

from .helpers import PASSWORD, SSH_KEY, writes

VM_WITH_EVERY_KEY = {
    "node": "pve2",
    "storage": "ceph",
    "pool": "web",
    "cores": 4,
    "sockets": 1,
    "memory": "8G",
    "disks": {"scsi0": "32G", "scsi1": "10G"},
    "networks": [{"tag": 20}, "bridge=vmbr1"],
    "tags": ["Web", "a+b"],
    "onboot": False,
    "agent": True,
    "settings": {"cpu": "host", "scsi1": "ceph:10", "scsi0": {"discard": True, "ssd": True}},
    "cloud_init": {
        "user": "ops",
        "password": PASSWORD,
        "ssh_keys": f"# ours\r\n{SSH_KEY}\r\n",
        "nameserver": ["192.0.2.53", "192.0.2.54"],
        "searchdomain": "example.org",
        "ipconfig": {"ip": "192.0.2.10/24", "gw": "192.0.2.1"},
        "custom": "vendor=local:snippets/minion.yaml",
    },
}


def test_a_vm_is_cloned_and_set_up_before_its_first_start(minion, proxmox, caplog):
    caplog.set_level(logging.DEBUG)
    ret = minion.apply(**VM_WITH_EVERY_KEY)
    (vm,) = proxmox.vms_named("web")
    assert (vm.node, vm.pool, vm.status, vm.boot_configs) == ("pve2", "web", "running", [vm.config])
    assert unquote(vm.config["sshkeys"]) == SSH_KEY
    assert vm.config["cipassword"] == PASSWORD
    assert vm.config["scsi0"] == "ceph:vm-100-disk-0,discard=on,size=32G,ssd=1"
    assert vm.config["agent"] == "1,fstrim_cloned_disks=1"
    assert vm.config["net0"].endswith(",bridge=vmbr0,firewall=1,tag=20")
    assert ret.changes["memory"] == {"old": 2048, "new": 8192}
    assert writes(proxmox) == ["clone", "config", "resize", "start"]
    stored = "".join(file.read_text() for file in minion.loader.root.glob("cache/estate/proxmox_vm/*/*"))
    for secret in (PASSWORD, proxmox.settings["token_secret"]):
        assert secret not in f"{ret}{caplog.text}{stored}"


def test_a_dry_run_writes_nothing(minion, proxmox):
    minion.web.update(VM_WITH_EVERY_KEY)
    assert minion.run(test=True).result is None
    assert minion.converge(test=True)["vms"]["web"]["changes"]["vm"]["new"] == "clone of debian"
    assert writes(proxmox) == []
    assert not (minion.loader.root / "cache/estate/proxmox_vm").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"template": "debain"}, "There is no template debain. Did you mean debian?"),
        ({"template": 500}, "is not a template"),
        ({"template": "bare", "cloud_init": {"user": "ops"}}, "no cloud-init drive"),
        ({"disks": {"scsi0": "4G"}}, "shrinking"),
        ({"disks": {"virtio0": "40G"}}, "There is no disk virtio0"),
        ({"vmid": 500}, "another guest has the id 500"),
    ],
)
def test_a_vm_that_cannot_be_made_is_not_cloned(minion, proxmox, keys, message):
    proxmox.add_vm(500, "other")
    proxmox.add_vm(9001, "bare", template="1")
    minion.web.update(keys)
    ret = minion.run()
    assert (ret.result, writes(proxmox)) == (False, [])
    assert message in ret.comment


def test_a_vm_that_the_list_does_not_name_yet_is_found_without_the_record(minion, proxmox):
    minion.run()
    minion.clear_cache()
    assert (minion.run().changes, writes(proxmox).count("clone")) == ({}, 1)


def test_a_vm_on_a_node_that_is_down_gets_no_duplicate(minion, proxmox):
    minion.apply(node="pve2")
    proxmox.offline_nodes.add("pve2")
    assert "595" in minion.run().comment
    minion.clear_cache()
    assert "may already exist as VM 100" in minion.run().comment
    assert writes(proxmox).count("clone") == 1


@pytest.mark.parametrize("answered", [True, False])
def test_a_rerun_during_a_clone_makes_no_duplicate(minion, proxmox, answered):
    proxmox.hold_clones.set()
    proxmox.lost_answers += [] if answered else ["/clone"]
    minion.pillar["timeouts"] = {"task": 0.05}
    for _ in range(2):
        assert "Run again later" in minion.run().comment
    assert minion.run(test=True).result is None
    proxmox.hold_clones.clear()
    assert set(minion.run().changes) == {"vm", "status"}
    assert (set(proxmox.vms), writes(proxmox)) == ({100, 9000}, ["clone", "start"])


def test_two_jobs_at_once_make_one_vm(minion, proxmox):
    proxmox.hold_clones.set()
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(minion.converge) for _ in range(2)]
        eventually(lambda: proxmox.connections == 2 and proxmox.tasks)
        proxmox.hold_clones.clear()
    assert [job.result()["result"] for job in jobs] == [True, True]
    assert writes(proxmox) == ["clone", "start"]


@pytest.mark.parametrize("when", ["post", "task"])
def test_a_clone_that_loses_its_id_takes_another(minion, proxmox, when):
    proxmox.vmid_races.append(when)
    minion.apply(cores=2)
    assert (proxmox.vms[100].config, proxmox.vms[101].name) == ({"name": "rival-100"}, "web")


def test_a_clone_with_warnings_succeeds_and_one_with_an_error_does_not(minion, proxmox):
    proxmox.clone_exit_status = "clone failed: no space left"
    assert minion.converge()["vms"]["web"] == {
        "result": False,
        "changes": {},
        "comment": "The qmclone task on pve1 failed: clone failed: no space left.",
    }
    proxmox.clone_exit_status = "WARNINGS: 2"
    assert minion.apply().warnings == ["The qmclone task ended with WARNINGS: 2. Its log is on pve1."]
    assert writes(proxmox) == ["clone", "clone", "start"]


def test_a_clone_that_the_token_cannot_see_is_not_repeated(minion, proxmox):
    proxmox.before_request = lambda request: (
        100 in proxmox.vms and setattr(proxmox.vms[100], "visible", False)
    )
    for _ in range(2):
        assert "which the token cannot see" in minion.run().comment
    assert writes(proxmox) == ["clone"]


def test_a_refused_option_leaves_the_clone_stopped_and_shows_no_password(minion, proxmox):
    def refuse(request):
        if request.path.endswith("/config"):
            raise ApiError("Parameter verification failed.", 400, {"cipassword": f"bad: {PASSWORD}"})

    proxmox.before_request = refuse
    minion.web["cloud_init"] = {"password": PASSWORD}
    ret = minion.run()
    assert (ret.result, list(ret.changes), proxmox.vms[100].boot_configs) == (False, ["vm"], [])
    assert ret.comment.endswith("Parameter verification failed. cipassword: bad: ********.")


def test_converge_clones_several_at_once_and_skips_what_is_not_declared(minion, proxmox):
    minion.pillar["vms"] = {"a": None, "b": {"vmid": 100}, "c": {}, "bad": {"template": "none"}, "d": {}}
    proxmox.hold_clones.set()
    proxmox.before_request = lambda request: len(proxmox.tasks) == 3 and proxmox.hold_clones.clear()
    minion.pillar["timeouts"] = {"task": 5}
    answer = minion.converge(names=["a", "b", "c", "bad", "metal"], test=False)
    results = {name: vm["result"] for name, vm in answer["vms"].items()}
    assert (answer["result"], results) == (False, {"a": True, "b": True, "c": True, "bad": False})
    assert {vm.vmid: vm.name for vm in proxmox.vms.values() if vm.boot_configs} == {
        100: "b",
        101: "a",
        102: "c",
    }
    assert minion.converge(names=[]) == {"result": True, "vms": {}}
