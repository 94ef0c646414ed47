"""The contract for Proxmox VMs, and what a saved plan means for namesakes, clones and passwords."""

import itertools
import re
import uuid
from urllib.parse import parse_qs

import pytest

from estate_lab.proxmox.server import Proxmox
from tests.contract.contract import ProviderContract, Subject, actions_by_address, comments

pytestmark = pytest.mark.xdist_group("contract of proxmox_vm")

SDB_PROFILE = {"store": {"driver": "env"}}


def vm_address(name):
    return f"proxmox_vm:{name}:vm:{name}"


def log_vm_writes(proxmox, addresses):
    """Have the stand-in append to ``addresses`` the VM of each request that is not a read."""

    def log_write(request):
        if request.path.endswith("/clone"):
            addresses.append(vm_address(parse_qs(request.body.decode())["name"][0]))
        elif request.method != "GET":
            vmid = int(re.search(r"/qemu/(\d+)", request.path)[1])
            addresses.append(vm_address(proxmox.vms[vmid].name))

    proxmox.task_seconds = 0
    proxmox.name_delay_seconds = 0
    proxmox.before_request = log_write


def remove_vm(proxmox, name):
    for vm in proxmox.vms_named(name):
        del proxmox.vms[vm.vmid]


def add_marked_vm(proxmox, vmid, name):
    """Add a running VM that passes for the pack's own, with a new UUID."""
    mark = f"saltext-estate/1 name={name} vmid={vmid}"
    proxmox.add_vm(vmid, name, description=mark, smbios1=f"uuid={uuid.uuid4()}").status = "running"


class Vms(Subject):
    system = "proxmox_vm"
    actions = ("create", "update", "delete")
    rounds = 1

    def __init__(self, estate, proxmox):
        self.estate = estate
        self.proxmox = proxmox
        self.plan_path = estate.folder / "plan.json"
        self._writes = []
        log_vm_writes(proxmox, self._writes)
        self.vms = {
            "web": {"cores": 2, "disks": {"scsi0": "16G"}, "cloud_init": {"password": "hush-first"}},
            "db": {},
            "old": {"ensure": "absent"},
        }
        settings = {"defaults": {"template": "debian"}, "allow_delete": ["old"], "vms": self.vms}
        estate.add_minion("infra", {"proxmox_vm": proxmox.settings | settings}, **SDB_PROFILE)

    def writes(self):
        return list(self._writes)

    def drift(self, action):
        if action == "create":
            remove_vm(self.proxmox, "db")
        elif action == "update":
            self.proxmox.vms_named("web")[0].config["cores"] = "7"
            self.proxmox.vms_named("web")[0].pending.pop("cores", None)
        else:
            add_marked_vm(self.proxmox, 500, "old")

    def edit_pillar(self, rng):
        self.vms["web"]["tags"] = [f"t{rng.randrange(10**9)}"]

    def start_again(self):
        remove_vm(self.proxmox, "web")
        self.drift("create")
        self.drift("delete")

    def kill_points(self):
        return (3,)


class EveryKillPoint(Vms):
    rounds = 10

    def kill_points(self):
        return itertools.count(1)


@pytest.fixture(scope="class")
def subject(request, class_estate):
    with Proxmox(class_estate.folder / "proxmox") as proxmox:
        yield request.cls.subject_class(class_estate, proxmox)


class TestVms(ProviderContract):
    subject_class = Vms

    def test_a_namesake_with_the_same_id_is_not_even_stopped(self, subject):
        subject.drift("delete")
        assert subject.plan().results["proxmox_vm:infra"]["destructive"] == ["old: vm"]
        subject.drift("delete")
        writes_before = subject.writes()
        assert actions_by_address(subject.apply(), "unplanned") == {vm_address("old"): "delete"}
        assert subject.writes() == writes_before
        remove_vm(subject.proxmox, "old")

    def test_no_clone_starts_early_if_its_password_has_changed_since_the_plan(self, subject, monkeypatch):
        subject.vms["new"] = {"cloud_init": {"password": "sdb://store/VM_PASSWORD"}}
        subject.estate.opts.update(SDB_PROFILE)
        monkeypatch.setenv("VM_PASSWORD", "hush-planned")
        plan = subject.plan()
        assert list(actions_by_address(plan)) == [vm_address("new")], comments(plan)
        monkeypatch.setenv("VM_PASSWORD", "hush-later")
        writes_before = subject.writes()
        assert list(actions_by_address(subject.apply(), "unplanned")) == [vm_address("new")]
        assert subject.writes() == writes_before
        assert "hush" not in subject.estate.job_cache() + subject.plan_path.read_text()
        del subject.vms["new"]

    def test_an_edit_to_another_vm_does_not_void_a_plan(self, subject):
        path = str(subject.plan_path)
        subject.vms["db"]["onboot"] = True
        subject.estate.run("estate.plan", target="proxmox_vm:db", save=path)
        subject.vms["web"]["cores"] = 3
        write_count = len(subject.writes())
        assert subject.apply().status == "ok"
        assert subject.writes()[write_count:] == [vm_address("db")]


@pytest.mark.long
class TestEveryKillPoint(ProviderContract):
    subject_class = EveryKillPoint
