"""Errors in pillar, which are found before any request is sent."""

import pytest
from salt.exceptions import CommandExecutionError


def test_an_error_anywhere_in_pillar_stops_every_vm(minion, proxmox):
    minion.pillar["defaults"]["memroy"] = 1
    minion.pillar["vms"] |= {"my_db": {}, "db": {"disks": {"scsi0": "+8G"}, "cloud_init": {"ssh_keys": "x"}}}
    assert minion.run().comment.splitlines() == [
        "pillar proxmox_vm:defaults:memroy: unknown key. Did you mean memory?",
        "pillar proxmox_vm:vms:my_db:[key]: need a DNS name: letters, digits, hyphens and dots.",
        "pillar proxmox_vm:vms:db:disks:scsi0: need the whole size with its unit, such as 32G.",
        "pillar proxmox_vm:vms:db:cloud_init:ssh_keys:0: need a public key on one line.",
    ]
    minion.pillar |= {"defaults": {"vmid": 100}, "vms": {"web": {"template": 9000}, "db": {}}}
    minion.pillar["vms"]["db"] = {"settings": {"net0": "virtio"}, "storage": "ceph", "full": False}
    with pytest.raises(CommandExecutionError) as raised:
        minion.converge(names="web")
    places = [line.split()[1].removeprefix("proxmox_vm:vms:db:") for line in str(raised.value).splitlines()]
    assert (places, proxmox.requests) == (["template:", "storage:", "settings:net0:", "vmid:"], [])


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"cloud_init": {"ipconfig": {"ip": "192.0.2.10"}}}, "ipconfig:0: ip: need an address with a prefix"),
        ({"cloud_init": {"ipconfig": "ip=192.0.2.10/255.255.255.0"}}, "ip: need an address"),
        ({"cloud_init": {"ipconfig": "ip=192.0.2.010/24"}}, "ip: need an address"),
        ({"cloud_init": {"ipconfig": "ip=2001:db8::1/64"}}, "ip: need an address"),
        ({"cloud_init": {"ipconfig": "ip6=2001:db8::1"}}, "ip6: need an address"),
        ({"cloud_init": {"ipconfig": "ip=192.0.2.10/24,gw=192.0.2.1/24"}}, "gw: need an IPv4 address"),
        ({"cloud_init": {"ipconfig": "gw=192.0.2.1"}}, "gw needs a static ip"),
        ({"cloud_init": {"ipconfig": "ip=dhcp,gw=192.0.2.1"}}, "gw needs a static ip"),
        ({"cloud_init": {"ipconfig": "ip6=auto,gw6=2001:db8::1"}}, "gw6 needs a static ip6"),
        ({"cloud_init": {"ipconfig": "dhcp"}}, "need key=value"),
        ({"cloud_init": {"nameserver": "192.0.2.53:53"}}, "nameserver:0: need an IP address"),
        ({"cloud_init": {"custom": "vendor=minion.yaml"}}, "custom: vendor: need a volume"),
        ({"cloud_init": {"password": 712345}}, "password: YAML read this secret as a number"),
        ({"networks": [{"tag": 4095}]}, "net0: tag: need a whole number from 1 to 4094"),
        ({"networks": [{"brigde": "vmbr0"}]}, "Did you mean bridge?"),
        ({"networks": [{"bridge": True}]}, "bridge: got a boolean"),
        ({"networks": ["virtio=01:00:5E:00:00:01"]}, "need a unicast MAC"),
        ({"networks": ["vritio,bridge=vmbr0"]}, "model: need one of"),
        ({"networks": {"net32": "virtio"}}, "only net0 to net31"),
        ({"disks": {"sata6": "8G"}}, "only sata0 to sata5"),
        ({"node": "pve1.example.org"}, "node: need a node's name"),
        ({"storage": "1ceph"}, "storage: need a storage"),
        ({"tags": [True]}, "tags:0: got a boolean"),
        (
            {"settings": {"ostyep": "l26"}},
            "ostyep: Proxmox has no such option. Did you mean ostype?",
        ),
        ({"settings": {"bios": "uefi"}}, "settings:bios: need one of seabios, ovmf"),
        ({"settings": {"virtio1": "ceph:10,ssd=1"}}, "virtio has no property ssd"),
        ({"settings": {"scsi0": {"discard": False}}}, "discard: got a boolean"),
        ({"settings": {"boot": "scsi0"}}, "need a boot order"),
        ({"settings": {"balloon": 4096}, "memory": "2G"}, "balloon: need at most"),
    ],
)
def test_what_proxmox_would_refuse_is_refused_before_the_clone(minion, proxmox, keys, error):
    minion.web.update(keys)
    ret = minion.run()
    assert (ret.result, proxmox.requests) == (False, [])
    assert ret.comment.startswith("pillar proxmox_vm:vms:web:")
    assert error in ret.comment


def test_a_gateway_in_the_defaults_needs_no_address_there_or_for_an_absent_vm(minion, proxmox):
    minion.pillar["defaults"]["cloud_init"] = {"ipconfig": {"gw": "192.0.2.1"}}
    minion.pillar["vms"]["old"] = {"ensure": "absent"}
    minion.apply(cloud_init={"ipconfig": {"ip": "192.0.2.10/24"}})
    assert proxmox.vms[100].config["ipconfig0"] == "gw=192.0.2.1,ip=192.0.2.10/24"
    minion.apply(cloud_init={"ipconfig": {"ip": "dhcp", "gw": None}})
    assert proxmox.vms[100].config["ipconfig0"] == "ip=dhcp"
