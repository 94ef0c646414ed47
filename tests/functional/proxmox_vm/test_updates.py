"""Changing a VM that exists."""

from urllib.parse import unquote

import pytest

from .helpers import PASSWORD, SSH_KEY, writes


def test_a_change_keeps_the_mac_address_and_what_is_not_declared(minion, proxmox):
    minion.apply(cloud_init={"ipconfig": "ip=192.0.2.10/24,gw=192.0.2.1"}, tags="a")
    config = proxmox.vms[100].config
    address = config["net0"].split(",")[0]
    config["cores"] = "3"
    ret = minion.apply(
        networks={"net0": {"bridge": "vmbr1", "firewall": ""}}, cloud_init={"ipconfig": "ip=dhcp"}, tags=[]
    )
    assert ret.changes["net0.bridge"] == {"old": "vmbr0", "new": "vmbr1"}
    assert (config["net0"], config["ipconfig0"]) == (f"{address},bridge=vmbr1", "ip=dhcp")
    assert (config["cores"], config.get("tags")) == ("3", None)


def test_a_pending_change_is_reported_and_restarts_nothing(minion, proxmox):
    minion.apply()
    assert minion.apply(cores=2).changes == {"cores": {"old": 1, "new": 2}}
    assert minion.run().comment.endswith("already as declared. Pending until its next start: cores.")
    assert (len(proxmox.vms[100].boot_configs), proxmox.vms[100].pending) == (1, {"cores": "2"})
    minion.apply(started=False)
    assert "Pending" not in minion.apply(started=True).comment
    assert proxmox.vms[100].boot_configs[-1]["cores"] == "2"


def test_a_new_password_is_written_once(minion, proxmox):
    minion.apply(cloud_init={"password": "first"})
    ret = minion.apply(cloud_init={"password": PASSWORD})
    assert ret.changes == {"cipassword": {"old": "********", "new": "********"}}
    assert proxmox.vms[100].config["cipassword"] == PASSWORD


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"template": "ubuntu"}, "web needs a new VM for its template"),
        ({"disks": {"scsi0": "4G"}}, "scsi0 has 8G, and shrinking it to 4G needs a rebuild"),
        ({"vmid": 300}, "needs a new VM for its vmid"),
        ({"full": True}, "add it to pillar proxmox_vm:allow_replace"),
        ({"storage": "ceph"}, "disks on ceph needs a move"),
        ({"pool": "web"}, "pool web needs a move"),
        ({"settings": {"scsi0": "ceph:20"}}, "which ceph:20 would replace"),
    ],
)
def test_a_change_that_needs_a_rebuild_fails_before_any_other(minion, proxmox, keys, message):
    minion.run()
    before = len(proxmox.requests)
    minion.web.update(keys, cores=2)
    for test in (True, False):
        ret = minion.run(test=test)
        assert (ret.result, ret.changes, writes(proxmox, before)) == (False, {}, [])
        assert message in ret.comment


@pytest.mark.parametrize("digest_error", ["checksum mismatch", "checksum missmatch"])
def test_another_writer_is_not_overwritten(minion, proxmox, digest_error):
    proxmox.digest_error = digest_error
    minion.run()
    config = proxmox.vms[100].config

    def write_first(request):
        if request.method == "POST" and "mtu" not in config["net0"]:
            config["net0"] += ",mtu=9000"

    proxmox.before_request = write_first
    minion.apply(networks=["tag=7"])
    assert config["net0"].endswith("mtu=9000,tag=7")


def test_a_lock_stops_only_a_change(minion, proxmox):
    minion.run()
    proxmox.vms[100].config["lock"] = "backup"
    minion.pillar["timeouts"] = {"lock": 0.05}
    assert minion.run().result is True
    minion.web["onboot"] = True
    assert "still locked (backup)" in minion.run().comment


def test_the_ipconfig_list_is_replaced_as_a_whole(minion, proxmox):
    minion.apply(cloud_init={"ipconfig": ["ip=dhcp", {"ip": "192.0.2.10/24", "ip6": "auto"}]})
    assert minion.apply(cloud_init={"ipconfig": "ip=dhcp"}).changes == {
        "ipconfig1.ip": {"old": "192.0.2.10/24", "new": None},
        "ipconfig1.ip6": {"old": "auto", "new": None},
    }
    minion.web["cloud_init"] = {}
    assert minion.run().changes == {}
    assert list(minion.apply(cloud_init={"ipconfig": []}).changes) == ["ipconfig0.ip"]
    assert not [option for option in proxmox.vms[100].config if option.startswith("ipconfig")]


def test_tags_and_keys_are_replaced_as_a_whole(minion, proxmox):
    other_key = SSH_KEY.replace("Nza", "Nzb")
    minion.apply(tags=["007", "web"], cloud_init={"ssh_keys": [SSH_KEY, other_key]})
    assert minion.apply(tags=["007"], cloud_init={"ssh_keys": [SSH_KEY]}).changes == {
        "tags": {"old": ["007", "web"], "new": ["007"]},
        "sshkeys": {"old": [SSH_KEY, other_key], "new": [SSH_KEY]},
    }
    assert (proxmox.vms[100].config["tags"], unquote(proxmox.vms[100].config["sshkeys"])) == ("007", SSH_KEY)


def test_a_switch_is_sent_as_proxmox_stores_it(minion, proxmox):
    minion.apply(settings={"numa": "true", "protection": True, "scsi0": "ssd=on"}, networks=["firewall=no"])
    config = proxmox.vms[100].config
    assert (config["numa"], config["protection"]) == ("1", "1")
    assert config["scsi0"].endswith(",ssd=1")
    assert config["net0"].endswith(",firewall=0")


def test_a_password_in_an_option_is_masked(minion, proxmox):
    ret = minion.apply(settings={"args": "-fw_cfg name=opt/proxy,string=http://me:hush@proxy.example"})
    assert "hush" in proxmox.vms[100].config["args"]
    assert ret.changes["args"]["new"].endswith("http://me:********@proxy.example")
