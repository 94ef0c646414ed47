"""The Proxmox stand-in reboots and hot-plugs as qemu-server does."""

import pytest
import requests

from estate_lab.proxmox import hotplug
from estate_lab.proxmox.server import Proxmox
from tests.support import eventually

NIC = "virtio=BC:24:11:00:00:01,bridge=vmbr0"


@pytest.fixture
def proxmox(tmp_path):
    with Proxmox(tmp_path) as server:
        server.add_vm(100, "web", cores="2").status = "running"
        yield server


def request(proxmox, method, path):
    return requests.request(
        method,
        f"{proxmox.settings['url']}/api2/json/nodes/pve1/{path}",
        headers={"Authorization": "PVEAPIToken={token_id}={token_secret}".format_map(proxmox.settings)},
        verify=proxmox.settings["ca_file"],
        timeout=10,
    )


def run_task(proxmox, action):
    path = f"tasks/{request(proxmox, 'POST', f'qemu/100/status/{action}').json()['data']}/status"
    eventually(lambda: request(proxmox, "GET", path).json()["data"]["status"] == "stopped")
    return request(proxmox, "GET", path).json()["data"]["exitstatus"]


def test_a_reboot_s_task_ends_while_the_vm_is_down(proxmox):
    proxmox.reboot_seconds = 600
    assert (run_task(proxmox, "reboot"), proxmox.vms[100].status) == ("OK", "stopped")
    assert request(proxmox, "POST", "qemu/100/status/reboot").reason == "VM 100 not running"


def test_a_reboot_applies_pending_options(proxmox):
    calls = []
    proxmox.on_stop = lambda name: calls.append("stop")
    proxmox.on_start = lambda name: calls.append("start")
    vm = proxmox.vms[100]
    vm.set_options({"cores": "4"})
    run_task(proxmox, "reboot")
    eventually(
        lambda: request(proxmox, "GET", "qemu/100/status/current").json()["data"]["status"] == "running"
    )
    assert (calls, vm.config["cores"], vm.pending) == (["stop", "start"], "4", {})


@pytest.mark.parametrize("action", ["shutdown", "reboot"])
def test_a_guest_that_ignores_the_power_button_ends_only_by_force(proxmox, action):
    vm = proxmox.vms[100]
    vm.ignores_shutdown = True
    assert (run_task(proxmox, action), vm.status) == ("VM quit/powerdown failed - got timeout", "running")
    assert (run_task(proxmox, "stop"), vm.status) == ("OK", "stopped")


@pytest.mark.parametrize(
    ("config", "key", "value", "is_live"),
    [
        ({"hotplug": "cpu,memory"}, "cores", "4", False),
        ({"hotplug": "cpu,memory"}, "memory", "4096", True),
        ({}, "memory", "4096", False),
        ({}, "hotplug", "memory", False),
        ({}, "net1", NIC, True),
        ({"hotplug": "0"}, "net1", NIC, False),
        ({"hotplug": "0", "net0": NIC}, "net0", f"{NIC},tag=7", True),
        ({}, "scsi1", "shared:vm-100-disk-1,size=8G", True),
        ({"sata1": "shared:vm-100-disk-1,size=8G"}, "sata1", "", False),
        ({}, "balloon", "1024", True),
        ({}, "balloon", "0", False),
        ({}, "agent", "1", False),
        ({"agent": "1"}, "agent", "enabled=1,fstrim_cloned_disks=1", True),
    ],
)
def test_what_a_running_vm_takes_at_once(config, key, value, is_live):
    assert hotplug.applies_at_once(config, key, value) is is_live
