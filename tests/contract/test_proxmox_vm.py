"""The contract for Proxmox VMs, and what a saved plan means for namesakes, passwords and dropped VMs."""

import copy
import itertools
import random
import re
import shutil
import uuid
from urllib.parse import parse_qs

import pytest

from estate_lab.proxmox.server import Proxmox
from tests.contract.contract import (
    ProviderContract,
    RemovalContract,
    Subject,
    actions_by_address,
    assert_converged,
    comments,
    leave_something_behind,
    listed,
    outside,
)

pytestmark = pytest.mark.xdist_group("contract of proxmox_vm")

SDB_PROFILE = {"store": {"driver": "env"}}


def vm_address(name):
    return f"proxmox_vm:{name}:vm:{name}"


def log_vm_writes(proxmox, addresses):
    """Have the stand-in append to ``addresses`` the VM of each request that is not a read."""

    def log_write(request):
        if request.path.endswith("/clone"):
            addresses.append(vm_address(parse_qs(request.body.decode())["name"][0]))
        elif request.method != "GET" and not request.path.endswith("/agent/ping"):
            vmid = int(re.search(r"/qemu/(\d+)", request.path)[1])
            name = proxmox.vms[vmid].name
            is_restart = request.path.endswith("/reboot")
            addresses.append(f"proxmox_vm:{name}:restart:{name}" if is_restart else vm_address(name))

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
        self.allow_delete = ["old"]
        settings = {"defaults": {"template": "debian"}, "allow_delete": self.allow_delete, "vms": self.vms}
        settings["allow_restart"] = ["web", "db"]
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

    def extend_pillar(self, rng):
        before = copy.deepcopy(self.vms)
        number = rng.randrange(2, 250)
        extras = {
            "memory": 1024 * rng.randint(3, 9),
            "tags": [f"t{number}"],
            "cloud_init": {"user": f"u{number}", "ipconfig": f"ip=192.0.2.{number}/24"},
            "settings": {"cpu": "host", "scsi0": "ssd=1", f"scsi{number % 30 + 1}": "shared:4"},
        }
        self.vms["db"] |= dict(rng.sample(sorted(extras.items()), rng.randint(2, 4)))
        self.vms["db"]["networks"] = {"net0": {"tag": number}, f"net{number % 31 + 1}": "bridge=vmbr1"}
        self.vms[f"new-{number}"] = {}
        self.allow_delete += [f"new-{number}", f"db:scsi{number % 30 + 1}"]

        def revert():
            self.vms.clear()
            self.vms |= before

        return revert

    def contents(self):
        return {
            vm.vmid: {option: value for option, value in (vm.config | vm.pending).items() if value}
            for vm in self.proxmox.vms.values()
        }

    def lose_record(self):
        (folder,) = (self.estate.folder / "infra").rglob("records/proxmox_vm")
        shutil.rmtree(folder)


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


class TestDroppedVms:
    """These run in order on one subject."""

    subject_class = Vms

    test_a_revert_is_undone = RemovalContract.test_a_revert_is_undone_by_a_saved_plan_and_by_nothing_else

    def test_a_renamed_vm_is_deleted_with_consent_before_its_address_is_reused(self, subject):
        subject.vms["db"]["cloud_init"] = {"ipconfig": "ip=198.51.100.7/24"}
        assert subject.apply_without_plan().status == "ok"
        subject.vms["sql"] = subject.vms.pop("db")
        plan = subject.plan()
        assert actions_by_address(plan) == {vm_address("db"): "delete"}
        assert "To keep that VM as sql" in plan.results["proxmox_vm:infra"]["comment"]
        writes_before = subject.writes()
        assert (subject.apply().status, subject.writes()) == ("pending", writes_before)
        subject.allow_delete.append("db")
        assert actions_by_address(subject.plan()) == {vm_address("db"): "delete", vm_address("sql"): "create"}
        assert subject.apply().status == "ok"
        assert list(dict.fromkeys(subject.writes()[len(writes_before) :])) == [
            vm_address("db"),
            vm_address("sql"),
        ]

    def test_a_node_an_adopted_vm_and_a_moved_one_are_not_deleted(self, subject):
        estate = subject.estate
        add_marked_vm(subject.proxmox, 600, "adopted")
        subject.vms["adopted"] = {"onboot": True}
        assert subject.apply_without_plan().status == "ok"
        subject.allow_delete += ["adopted", "sql", "web"]
        other_settings = {"defaults": {"template": "debian"}, "vms": {"sql": subject.vms["sql"]}}
        estate.add_minion("other", {"proxmox_vm": subject.proxmox.settings | other_settings})
        estate.add_minion("web", {"k8s_bringup": {"timezone": "UTC"}})
        subject.vms.clear()
        plan = subject.plan()
        changes = [(change["address"], change["action"]) for change in listed(plan)]
        assert changes == [
            (vm_address("adopted"), "update"),
            (vm_address("adopted"), "forget"),
            (vm_address("web"), "delete"),
        ], comments(plan)
        assert "k8s_bringup of web" in plan.results["proxmox_vm:infra"]["approvals"][vm_address("web")]
        assert subject.apply().status == "pending"
        assert {vm.name for vm in subject.proxmox.vms.values()} == {"debian", "web", "sql", "adopted"}
        assert "onboot" not in subject.proxmox.vms[600].config
        assert estate.run("estate.forget", address=[vm_address("sql"), vm_address("web")]).status == "ok"
        assert list(estate.folder.rglob("records/proxmox_vm/*")) == []


@pytest.mark.long
class TestEveryKillPoint(ProviderContract):
    subject_class = EveryKillPoint


class KilledRemovals:
    def test_after_a_kill_at_each_removal_a_rerun_finishes_the_revert(self, subject):
        for write_number in itertools.count(1):
            contents = leave_something_behind(subject, random.Random(f"kill {write_number}"))
            plan = subject.plan()
            write_count = len(subject.writes())
            was_killed = subject.apply_killed(write_number)
            rerun = subject.apply()
            assert rerun.status == "ok", (write_number, comments(rerun))
            assert (outside(subject.writes()[write_count:], plan), subject.contents()) == ([], contents)
            assert_converged(subject)
            if not was_killed:
                break
        assert write_number > 1


@pytest.mark.long
class TestKilledRemovals(KilledRemovals):
    subject_class = Vms


@pytest.mark.long
class TestRemovals(RemovalContract):
    subject_class = EveryKillPoint


class TestRestartsAndReplacements:
    """These run in order on one subject."""

    subject_class = Vms

    def test_a_restart_needs_consent_and_waits_for_the_guest_agent(self, subject):
        settings = subject.estate.pillar["infra"]["proxmox_vm"]
        assert subject.apply_without_plan().status == "ok"
        settings["allow_restart"] = ["db"]
        settings["timeouts"] = {"boot": 1}
        subject.vms["web"]["cores"] = subject.vms["db"]["cores"] = 3
        assert list(subject.plan().results["proxmox_vm:infra"]["approvals"]) == ["proxmox_vm:web:restart:web"]
        assert subject.apply().status == "pending"
        web, db = (subject.proxmox.vms_named(name)[0] for name in ("web", "db"))
        assert (web.pending, db.pending, db.boot_configs[-1]["cores"]) == ({"cores": "3"}, {}, "3")

        settings["allow_restart"].append("web")
        subject.vms["db"]["cores"] = 4
        subject.proxmox.on_start = lambda name: setattr(web, "agent_answers", False)
        failures = "".join(comments(subject.apply_without_plan()))
        assert "its agent is silent" in failures
        assert ("because the restart of web failed" in failures, db.pending) == (True, {"cores": "4"})
        assert subject.apply_without_plan().status == "ok"

    def test_a_node_that_this_minion_cannot_drain_is_neither_restarted_nor_replaced(self, subject):
        subject.estate.pillar["db"] = {"k8s_bringup": {"role": "worker"}}
        subject.estate.add_minion("db", subject.estate.pillar["db"])
        subject.vms["db"]["cores"] = 5
        (reason,) = subject.plan().results["proxmox_vm:infra"]["approvals"].values()
        assert "pillar k8s_bringup of db, which this minion cannot drain" in reason
        subject.vms["db"]["vmid"] = 300
        subject.estate.pillar["infra"]["proxmox_vm"]["allow_replace"] = ["db"]
        assert "cannot drain" in "".join(comments(subject.plan()))
        subject.estate.pillar["db"] = {}

    def test_only_a_saved_plan_replaces_a_vm_and_it_resumes(self, subject):
        writes_before = subject.writes()
        assert "save a plan" in listed(subject.apply_without_plan(), "notes")[0]
        assert subject.writes() == writes_before
        (change,) = listed(subject.plan())
        assert (change["action"], change["attributes"]["vmid"]["new"]) == ("replace", 300)
        assert subject.apply_killed(1)
        assert (subject.proxmox.vms_named("db"), subject.apply().status) == ([], "ok")
        assert [(vm.vmid, vm.status) for vm in subject.proxmox.vms_named("db")] == [(300, "running")]
        assert_converged(subject)
