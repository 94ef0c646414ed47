"""proxmoxer, the usual Python client of Proxmox VE, works against the stand-in."""

import pytest

from estate_lab.proxmox.server import Proxmox
from tests.support import eventually

proxmoxer = pytest.importorskip("proxmoxer")  # the environments of older Salt versions lack it
tasks = pytest.importorskip("proxmoxer.tools.tasks")
pytestmark = [pytest.mark.system, pytest.mark.long]


@pytest.fixture
def proxmox(tmp_path):
    with Proxmox(tmp_path) as server:
        yield server


@pytest.fixture
def api(proxmox, monkeypatch):
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    user, _, token_name = proxmox.settings["token_id"].partition("!")
    return proxmoxer.ProxmoxAPI(
        proxmox.settings["url"].removeprefix("https://"),
        user=user,
        token_name=token_name,
        token_value=proxmox.settings["token_secret"],
        verify_ssl=proxmox.settings["ca_file"],
    )


def finish(api, upid):
    """Wait for a task as proxmoxer does, which takes the node from its id, and return its type."""
    status = tasks.Tasks.blocking_status(api, upid, timeout=30, polling_interval=0.02)
    assert (status["exitstatus"], status["upid"]) == ("OK", upid)
    assert status["type"] == tasks.Tasks.decode_upid(upid)["type"]
    return status["type"]


def pending_options(vm):
    return {row["key"]: row["pending"] for row in vm.pending.get() if "pending" in row}


def test_a_vm_s_whole_life(api, proxmox):
    assert {node["node"]: node["status"] for node in api.nodes.get()} == {"pve1": "online", "pve2": "online"}
    node = api.nodes("pve1")
    (template,) = node.qemu.get()
    assert [entry["name"] for entry in api.cluster.resources.get(type="vm")] == [template["name"]]

    vmid = api.cluster.nextid.get()
    assert finish(api, node.qemu(template["vmid"]).clone.post(newid=vmid, name="web", full=1)) == "qmclone"
    vm = node.qemu(vmid)
    assert vm.config.set(cores=2, ipconfig0="ip=192.0.2.10/24,gw=192.0.2.1") is None
    assert vm.config.get()["cores"] == 2
    finish(api, vm.status.start.post())

    finish(api, vm.config.post(cores=4, tags="shop"))
    assert pending_options(vm) == {"cores": 4}
    assert (vm.config.get()["cores"], vm.config.get(current=1)["cores"]) == (4, 2)
    assert finish(api, vm.status.reboot.post(timeout=60)) == "qmreboot"
    eventually(lambda: vm.status.current.get()["status"] == "running")
    assert pending_options(vm) == {}
    assert [config["cores"] for config in proxmox.vms[int(vmid)].boot_configs] == ["2", "4"]

    with pytest.raises(proxmoxer.ResourceException, match="is running - destroy failed"):
        vm.delete()
    finish(api, vm.status.stop.post())
    finish(api, vm.delete(purge=1))
    assert node.qemu.get() == [template]


def test_an_error_names_the_parameter(api):
    with pytest.raises(proxmoxer.ResourceException) as raised:
        api.nodes("pve1").qemu(9000).config.set(cores="many")
    assert (raised.value.status_code, list(raised.value.errors)) == (400, ["cores"])
