"""Adopting, renaming and migrating VMs, and VMs under HA."""

import pytest

from .helpers import PASSWORD, writes

NETWORK = "virtio=BC:24:11:00:00:07,bridge=vmbr0,tag=20"


def converge(minion):
    """Run proxmox_vm.converge and return its changes, which a dry run must predict and a rerun not repeat."""
    dry_run, real_run, rerun = (minion.converge(test=test)["vms"] for test in (True, False, False))
    assert [row["comment"] for row in real_run.values() if not row["result"]] == []
    changes = {name: row["changes"] for name, row in real_run.items() if row["changes"]}
    assert {name: row["changes"] for name, row in dry_run.items() if row["changes"]} == changes
    assert [row["changes"] for row in rerun.values() if row["changes"]] == []
    return changes


def test_adopt_takes_a_vm_and_keeps_its_notes(minion, proxmox):
    vm = proxmox.add_vm(500, "web", description="Ask Ann first.")
    assert "set adopt: true" in minion.run().comment
    assert minion.apply(adopt=True, started=False).changes == {"managed": {"old": False, "new": True}}
    assert vm.config["description"] == "Ask Ann first.\n\nsaltext-estate/1 name=web vmid=500"
    assert writes(proxmox) == ["config"]


@pytest.mark.parametrize(
    ("configs", "keys", "message"),
    [
        ([{}, {}], {}, "Declare its vmid"),
        ([{"template": "1"}], {}, "is a template"),
        ([{"description": "saltext-estate/1 name=db vmid=500"}], {}, "is managed as db"),
        ([{}], {"vmid": 501}, "was not made by this pack"),
        ([{}], {"disks": {"scsi3": "8G"}}, "There is no disk scsi3"),
        ([], {"template": None}, "There is no VM web to adopt"),
    ],
)
def test_a_vm_that_is_in_doubt_is_not_adopted(minion, proxmox, configs, keys, message):
    for vmid, config in enumerate(configs, 500):
        proxmox.add_vm(vmid, "web", **config)
    minion.web.update(keys, adopt=True)
    for test in (True, False):
        assert message in minion.converge(test=test)["vms"]["web"]["comment"]
    assert writes(proxmox) == []


def test_the_pillar_for_unmanaged_vms_only_imports_them_whatever_the_defaults(minion, proxmox):
    minion.pillar["defaults"] |= {"cores": 8, "disks": {"scsi0": "64G"}, "cloud_init": {"user": "ops"}}
    minion.pillar["vms"] = {}
    proxmox.add_vm(
        500, "db", "pve2", memory="4096", net0=NETWORK, tags="a;b", scsi0="shared:vm-500-disk-0,size=9G"
    )
    proxmox.vms[500].config["efidisk0"] = "shared:vm-500-disk-1,size=4M"
    shared_network = NETWORK.replace(":07", ":08")
    proxmox.add_vm(504, "mail-copy", net0=shared_network)
    proxmox.add_vm(501, "mail", net0=shared_network).status = "running"
    for vmid in (502, 503):
        proxmox.add_vm(vmid, "twin")
    described = minion.unmanaged()
    assert list(described["left"]) == ["VM 502", "VM 503"]
    assert {"memory": 4096, "networks": {"net0": NETWORK}, "node": "pve2"}.items() <= described["vms"][
        "db"
    ].items()
    minion.pillar["vms"] = described["vms"]
    assert converge(minion) == {
        name: {"managed": {"old": False, "new": True}} for name in ("db", "mail", "mail-copy")
    }


def test_a_renamed_vm_keeps_its_id_its_password_and_its_record(minion, proxmox):
    keys = {"cloud_init": {"password": PASSWORD, "ipconfig": "ip=192.0.2.7/24"}}
    minion.apply(**keys, onboot=True)
    minion.pillar["vms"] = {"www": keys | {"renamed_from": "web"}}
    assert converge(minion) == {"www": {"name": {"old": "web", "new": "www"}}}
    assert (sorted(proxmox.vms), proxmox.vms[100].name) == ([100, 9000], "www")
    assert "name=www vmid=100 template=debian" in proxmox.vms[100].config["description"]
    assert [path.name for path in minion.records.iterdir()] == ["www.json"]
    assert "(onboot) has left pillar" in minion.converge()["vms"]["www"]["comment"]


def test_a_renamed_vm_keeps_its_address_from_a_new_one(minion, proxmox):
    keys = {"cloud_init": {"ipconfig": "ip=192.0.2.7/24"}}
    minion.apply(**keys)
    minion.pillar["vms"] = {"www": {"renamed_from": "web"}, "db": keys}
    for test in (True, False):
        assert "db cannot have 192.0.2.7" in minion.converge(test=test)["vms"]["db"]["comment"]
    assert sorted(proxmox.vms) == [100, 9000]


def test_a_rename_waits_for_an_interrupted_clone_and_accepts_one_made_in_proxmox(minion, proxmox):
    proxmox.hold_clones.set()
    minion.pillar["timeouts"] = {"task": 0.05}
    assert minion.run().result is False
    minion.pillar |= {"timeouts": {}, "vms": {"www": {"renamed_from": "web"}}}
    assert "is still being cloned" in minion.converge()["vms"]["www"]["comment"]
    proxmox.hold_clones.clear()
    minion.converge(names="www", test=True)  # any request lets the clone end
    proxmox.vms[100].config["name"] = "www"
    minion.clear_cache()
    assert converge(minion)["www"]["name"] == {"old": "web", "new": "www"}
    assert sorted(proxmox.vms) == [100, 9000]


def test_a_rename_that_could_lose_a_vm_is_refused(minion, proxmox):
    proxmox.add_vm(500, "old")
    minion.web["renamed_from"] = "old"
    assert "To take it over, set adopt: true" in minion.run().comment
    minion.pillar["allow_delete"] = ["old"]
    assert "old is in allow_delete" in minion.run().comment
    minion.web["ensure"] = "absent"
    assert "an absent VM is not renamed" in minion.run("absent").comment
    assert writes(proxmox) == []


@pytest.mark.parametrize(
    ("keys", "is_under_ha"),
    [
        ({}, False),
        ({}, True),
        ({"started": False}, False),
        ({"storage": "local-lvm"}, False),
        ({"storage": "local-lvm"}, True),
    ],
)
def test_a_changed_node_migrates_but_never_in_a_state(minion, proxmox, keys, is_under_ha):
    minion.apply(**keys)
    vm = proxmox.vms[100]
    vm.is_under_ha = is_under_ha
    boots = len(vm.boot_configs)
    minion.web.update(node="pve2")
    ret = minion.run()
    assert (ret.result, vm.node, "never migrates" in ret.warnings[0]) == (True, "pve1", True)
    vm.config["lock"] = "backup"
    assert list(minion.converge(test=True)["vms"]["web"]["changes"]) == ["node"]
    del vm.config["lock"]
    minion.web.update(onboot=True)
    assert converge(minion)["web"]["node"] == {"old": "pve1", "new": "pve2"}
    assert (vm.node, vm.config["onboot"], len(vm.boot_configs)) == ("pve2", "1", boots)


@pytest.mark.parametrize(
    ("node", "config", "message"),
    [
        ("pve3", {}, "Did you mean pve2?"),
        ("pve2", {"usb0": "host=1-2"}, "usb0"),
        ("pve2", {"ide0": "local:iso/a.iso,media=cdrom"}, "Eject"),
    ],
)
def test_a_migration_that_proxmox_would_refuse_fails_the_dry_run(minion, proxmox, node, config, message):
    minion.apply()
    proxmox.vms[100].config |= config
    minion.web["node"] = node
    row = minion.converge(test=True)["vms"]["web"]
    assert (row["result"], message in row["comment"]) == (False, True)


def test_under_ha_a_shutdown_needs_consent_and_each_request_is_waited_for(minion, proxmox):
    minion.apply()
    vm = proxmox.vms[100]
    vm.is_under_ha = True
    minion.web.update(started=False, onboot=True)
    assert "add it to proxmox_vm:allow_restart" in minion.run().comment
    assert (vm.status, "onboot" in vm.config) == ("running", False)
    minion.pillar["allow_restart"] = ["web"]
    assert (minion.run().result, vm.status) == (True, "stopped")
    minion.web["started"] = True
    assert (minion.run().result, vm.status) == (True, "running")
    minion.web["ensure"] = "absent"
    minion.pillar["allow_delete"] = ["web"]
    assert (minion.run("absent").result, list(proxmox.vms)) == (True, [9000])


@pytest.mark.parametrize("parallel_clones", [1, 3])
def test_clones_that_time_out_on_a_lock_are_repeated(minion, proxmox, parallel_clones):
    proxmox.clone_lock_timeouts = 2
    minion.pillar |= {"parallel_clones": parallel_clones, "vms": {name: {} for name in "abc"}}
    assert minion.converge()["result"] is True
    assert sorted(vm.name for vm in proxmox.vms.values()) == ["a", "b", "c", "debian"]
    assert writes(proxmox).index("start") == (3 if parallel_clones == 1 else 4)
