"""Options, devices and VMs that leave pillar, and addresses that two VMs would share."""

import pytest

from estate_lab.proxmox.options import ApiError
from tests.functional.saved_plan import plan_and_apply

from .helpers import PASSWORD, SSH_KEY, writes

MAC = "BC:24:11:00:00:0A"


def test_what_was_set_at_creation_goes_back_to_the_template_only_through_a_plan(minion, proxmox):
    minion.apply(
        cores=4,
        memory="4G",
        tags="a",
        networks={"net0": {"tag": 20, "firewall": ""}, "net1": "e1000,bridge=vmbr1"},
        settings={"scsi0": "ssd=1", "cpu": "host"},
        cloud_init={"ssh_keys": SSH_KEY, "password": PASSWORD, "ipconfig": "ip=192.0.2.10/24"},
    )
    vm = proxmox.vms[100]
    mac = vm.config["net0"].split(",")[0]
    minion.web.clear()
    request_count = len(proxmox.requests)
    for test in (True, False):
        ret = minion.run(test=test)
        assert (ret.result, ret.changes, writes(proxmox, request_count)) == (True, {}, [])
        assert "estate.forget proxmox_vm:web:vm:web" in ret.warnings[0]
    assert plan_and_apply(minion.run).changes["net0.tag"] == {"old": "20", "new": None}
    assert vm.config["net0"] == f"{mac},bridge=vmbr0,firewall=1"
    disk = "shared:vm-100-disk-0,discard=on,size=8G"
    assert vm.pending == {"cores": "", "cpu": "", "memory": "2048", "scsi0": disk}
    assert not {"tags", "net1", "sshkeys", "cipassword", "ipconfig0"} & set(vm.config)
    assert plan_and_apply(minion.run).changes == {}


def test_a_property_of_an_added_device_leaves_alone(minion, proxmox):
    minion.apply(networks={"net1": {"bridge": "vmbr1", "tag": 7, "model": "e1000"}})
    minion.web["networks"] = {"net1": {"bridge": "vmbr1"}}
    assert set(plan_and_apply(minion.run).changes) == {"net1", "net1.tag"}
    assert proxmox.vms[100].config["net1"].startswith("virtio=")
    assert proxmox.vms[100].config["net1"].endswith(",bridge=vmbr1")


def test_a_grown_disk_and_an_earlier_secret_stay_and_the_plan_says_so(minion, proxmox):
    minion.apply(started=False)
    config = proxmox.vms[100].config
    config |= {"cipassword": "hush-1", "args": "-x http://me:hush-2@proxy.example"}
    minion.apply(disks={"scsi0": "16G"}, cloud_init={"password": PASSWORD}, settings={"args": "-y"})
    assert "hush" not in "".join(path.read_text() for path in minion.records.glob("*.json"))
    minion.pillar["vms"]["web"] = {"started": False}
    before = dict(config)
    (change,) = plan_and_apply(minion.run).typed.changes
    assert (change.action, set(change.attributes)) == ("forget", {"scsi0.size", "cipassword", "args"})
    assert (config, plan_and_apply(minion.run).changes) == (before, {})


def test_a_disk_is_deleted_only_if_allow_delete_names_that_disk(minion, proxmox):
    minion.apply()
    minion.web["settings"] = {"scsi1": "ceph:10", "scsi2": "ceph:vm-100-disk-77", "scsi3": "ceph:10"}
    assert minion.run().result is True
    config = proxmox.vms[100].config
    config["scsi3"] = "ceph:vm-100-disk-88,size=10G"
    minion.web.clear()
    minion.pillar["allow_delete"] = ["web", "web:scsi3"]
    consents = {
        change.address.name: change.needs_consent for change in plan_and_apply(minion.run).typed.changes
    }
    assert consents == {
        "scsi1": 'To delete the disk and its data, add "web:scsi1" to pillar proxmox_vm:allow_delete.',
        "scsi2": 'To detach the disk, add "web:scsi2" to pillar proxmox_vm:allow_delete.',
        "scsi3": "",
    }
    assert {"scsi1", "scsi2", "scsi3"} <= set(config)
    minion.pillar["allow_delete"] += ["web:scsi1", "web:scsi2"]
    plan_and_apply(minion.run)
    drives = {option: value for option, value in config.items() if option.startswith(("scsi", "unused"))}
    assert (set(drives), drives["unused0"]) == ({"scsi0", "scsi3", "unused0"}, "ceph:vm-100-disk-77")


def test_a_volume_that_pillar_declares_under_another_option_is_not_destroyed(minion, proxmox):
    minion.web["settings"] = {"scsi1": "ceph:10"}
    assert minion.run().result is True
    config = proxmox.vms[100].config
    volume = config["scsi1"].partition(",")[0]
    minion.web["settings"] = {"virtio1": volume}
    minion.pillar["allow_delete"] = ["web:scsi1"]
    plan_and_apply(minion.run)
    assert ("scsi1" in config, config["virtio1"]) == (False, volume)
    assert not [request for request in proxmox.requests if b"force=1" in request.body]


def test_a_disk_that_a_failed_run_added_is_removed(minion, proxmox):
    def refuse_to_start(name):
        raise ApiError("start failed")

    minion.apply(started=False)
    minion.web |= {"started": True, "settings": {"scsi1": "ceph:10"}}
    proxmox.on_start = refuse_to_start
    assert "start failed" in minion.run().comment
    del minion.web["settings"]
    minion.pillar["allow_delete"] = ["web:scsi1"]
    plan_and_apply(minion.run)
    assert "scsi1" not in proxmox.vms[100].config


def test_without_a_record_one_starts_from_what_the_vm_has(minion, proxmox):
    minion.apply(networks=[{"tag": 20}])
    minion.clear_cache()
    assert minion.run().changes == {}
    minion.apply(onboot=True)
    minion.web.clear()
    assert list(plan_and_apply(minion.run).changes) == ["onboot"]
    assert proxmox.vms[100].config["net0"].endswith("tag=20")


def test_the_record_is_void_for_a_namesake(minion, proxmox):
    minion.apply(onboot=True)
    proxmox.vms[100].config["smbios1"] = "uuid=another"
    minion.web.clear()
    assert plan_and_apply(minion.run).changes == {}


def test_highstate_and_converge_note_a_dropped_vm_until_it_is_gone(minion, proxmox):
    minion.apply()
    minion.pillar |= {"vms": {}, "allow_delete": ["web"]}
    ret = minion.state("checked")
    assert (ret.result, ret.changes) == (True, {})
    assert "proxmox_vm:web:vm:web has left pillar, and stays" in ret.warnings[0]
    assert minion.converge()["vms"]["web"]["comment"] == ret.warnings[0]
    proxmox.offline_nodes.add("pve1")
    assert "web has left pillar" in minion.state("checked").warnings[0]
    proxmox.offline_nodes.clear()
    del proxmox.vms[100]
    assert (minion.state("checked").warnings, list(minion.records.iterdir())) == ([], [])


@pytest.mark.parametrize(
    "keys", [{"networks": [f"virtio={MAC}"]}, {"cloud_init": {"ipconfig": "ip=192.0.2.7/24"}}]
)
def test_a_renamed_vm_is_not_cloned_again_and_can_be_kept(minion, proxmox, keys):
    minion.web.update(keys)
    assert minion.run().result is True
    minion.clear_cache()
    minion.pillar["vms"] = {"www": minion.web}
    request_count = len(proxmox.requests)
    for test in (True, False):
        assert "set renamed_from: web" in minion.converge(test=test)["vms"]["www"]["comment"]
    assert writes(proxmox, request_count) == []
    config = proxmox.vms[100].config
    config |= {"name": "www", "description": config["description"].replace("name=web", "name=www")}
    ret = minion.run(name="www")
    assert (ret.result, ret.changes) == (True, {})


def test_an_address_and_an_id_are_free_once_their_vm_is_deleted_in_the_same_run(minion, proxmox):
    minion.apply(vmid=100, cloud_init={"ipconfig": "ip=192.0.2.7/24"})
    minion.pillar["vms"] = {"www": dict(minion.web), "web": minion.web | {"ensure": "absent"}}
    assert "which web (VM 100 on pve1) still has" in minion.converge()["vms"]["www"]["comment"]
    minion.pillar["allow_delete"] = ["web"]
    assert (minion.converge(test=True)["result"], minion.converge()["result"]) == (True, True)
    assert {vm.name for vm in proxmox.vms.values()} == {"debian", "www"}


@pytest.mark.parametrize(
    ("first", "second", "address"),
    [
        ("ip=192.0.2.7/24", "ip=192.0.2.7/25", "192.0.2.7"),
        ("ip6=2001:DB8:0::7/64", "ip=dhcp,ip6=2001:db8::7/48", "2001:db8::7"),
        (f"virtio={MAC}", f"e1000,macaddr={MAC.lower()}", MAC),
        ("ip=dhcp,ip6=auto", "ip=dhcp,ip6=auto", None),
        ("ip=192.0.2.7/24,gw=192.0.2.1", "ip=192.0.2.8/24,gw=192.0.2.1", None),
    ],
)
def test_two_vms_with_one_address_are_an_error(minion, first, second, address):
    minion.pillar["vms"] = {
        name: {"cloud_init": {"ipconfig": value}} if value.startswith("ip") else {"networks": [value]}
        for name, value in (("web", first), ("db", second))
    }
    ret = minion.state("checked")
    assert ret.result is (address is None)
    if address:
        assert ret.comment.startswith("pillar proxmox_vm:vms:db:")
        assert ret.comment.endswith(f"web has the address {address} too.")
