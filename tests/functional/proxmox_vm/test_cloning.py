"""The proxmox_vm functions, states and formula through Salt's real loader. The stand-in is the witness."""

import copy
import getpass
import json
import logging
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote

import pytest
from salt.exceptions import CommandExecutionError

from estate_lab.proxmox.options import Fault
from estate_lab.proxmox.server import Proxmox
from estate_lab.web import CertificateAuthority
from saltext_estate.core.runtime import pillar_loader
from saltext_estate.core.waiting import Deadline, retry
from tests.support import ROOT

SSH_KEY = "ssh-ed25519 AAAAC3Nza+C1lZDI1/NTE5AAAAIOe+7/x= Ann Lee 100% <ann@example.org>"
PUBLIC_KEY = "-----BEGIN PUBLIC KEY-----\nMIIB+jAN/gkq\n-----END PUBLIC KEY-----\n"
PASSWORD = "hush+hush 42"
WHOLE = {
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


class Minion:
    """``minion.converge()`` is ``proxmox_vm.converge``. ``pillar`` may be edited between calls."""

    def __init__(self, loader, server):
        self.loader, self.web = loader, {}
        self.other_systems = {}
        self.pillar = {**server.settings, "defaults": {"template": "debian"}, "vms": {"web": self.web}}

    def __getattr__(self, name):
        return self.loader.functions[f"proxmox_vm.{name}"]

    def whole_pillar(self):
        return copy.deepcopy({"proxmox_vm": self.pillar, **self.other_systems})

    def state(self, function, name="web", test=False):
        states = self.loader.states
        states.pack["__pillar__"], states.opts["test"] = self.whole_pillar(), test
        return SimpleNamespace(**{"warnings": [], **states[f"proxmox_vm.{function}"](name)})

    def run(self, function="present", name="web", test=False):
        checked = self.state("checked", test=test)
        return self.state(function, name, test) if checked.result else checked

    def apply(self, function="present", **keys):
        """Apply, check that a dry run foretold it and that a second run is idle, and return the result."""
        self.web.update(keys)
        dry, real, again = self.run(function, test=True), self.run(function), self.run(function)
        assert real.result is True, real.comment
        assert (dry.result, dry.changes) == (None, real.changes), dry.comment
        assert (again.result, again.changes) == (True, {}), again.comment
        return real

    def forget(self):
        shutil.rmtree(self.loader.root / "cache/estate/proxmox_vm", ignore_errors=True)


@pytest.fixture
def pve(tmp_path):
    with Proxmox(tmp_path) as server:
        server.task_seconds, server.name_delay_seconds = 0, 600
        yield server


@pytest.fixture
def minion(salt_loader, pve, monkeypatch):
    made = Minion(salt_loader, pve)
    made.forget()
    monkeypatch.setattr(pillar_loader, "render_pillar", lambda *_: made.whole_pillar())
    return made


def writes(pve, since=0):
    return [one.path.rpartition("/")[2] for one in pve.requests[since:] if one.method != "GET"]


def until(condition):
    def check():
        assert condition()

    retry(check, AssertionError, Deadline(10), longest_pause=0.05)


def test_a_vm_is_cloned_and_set_up_before_its_first_start(minion, pve, caplog):
    caplog.set_level(logging.DEBUG)
    ret = minion.apply(**WHOLE)
    (vm,) = pve.named("web")
    assert (vm.node, vm.pool, vm.status, vm.boots) == ("pve2", "web", "running", [vm.config])
    assert unquote(vm.config["sshkeys"]) == SSH_KEY
    assert vm.config["cipassword"] == PASSWORD
    assert vm.config["scsi0"] == "ceph:vm-100-disk-0,discard=on,size=32G,ssd=1"
    assert vm.config["agent"] == "1,fstrim_cloned_disks=1"
    assert vm.config["net0"].endswith(",bridge=vmbr0,firewall=1,tag=20")
    assert ret.changes["memory"] == {"old": 2048, "new": 8192}
    assert writes(pve) == ["clone", "config", "resize", "start"]
    stored = "".join(file.read_text() for file in minion.loader.root.glob("cache/estate/proxmox_vm/*/*"))
    for secret in (PASSWORD, pve.settings["token_secret"]):
        assert secret not in f"{ret}{caplog.text}{stored}"


def test_health_names_a_vm_that_is_not_as_declared(minion, pve):
    health = minion.loader.functions["estate.health"]
    assert health("proxmox_vm")["problems"] == ["VM web is missing."]
    pve.lag = 0
    minion.apply(started=False)
    assert (health("proxmox_vm")["problems"], len(health("proxmox_vm")["certificates"])) == ([], 1)
    minion.web["started"] = True
    assert health("proxmox_vm")["problems"] == ["VM web is stopped."]


def test_a_dry_run_writes_nothing(minion, pve):
    minion.web.update(WHOLE)
    assert minion.run(test=True).result is None
    assert minion.converge(test=True)["vms"]["web"]["changes"]["vm"]["new"] == "clone of debian"
    assert writes(pve) == []
    assert not (minion.loader.root / "cache/estate/proxmox_vm").exists()


def test_a_change_keeps_the_mac_address_and_what_is_not_declared(minion, pve):
    minion.apply(cloud_init={"ipconfig": "ip=192.0.2.10/24,gw=192.0.2.1"}, tags="a")
    config = pve.vms[100].config
    address, config["cores"] = config["net0"].split(",")[0], "3"
    ret = minion.apply(
        networks={"net0": {"bridge": "vmbr1", "firewall": ""}}, cloud_init={"ipconfig": "ip=dhcp"}, tags=[]
    )
    assert ret.changes["net0.bridge"] == {"old": "vmbr0", "new": "vmbr1"}
    assert (config["net0"], config["ipconfig0"]) == (f"{address},bridge=vmbr1", "ip=dhcp")
    assert (config["cores"], config.get("tags")) == ("3", None)


def test_a_pending_change_is_reported_and_restarts_nothing(minion, pve):
    minion.apply()
    assert minion.apply(cores=2).changes == {"cores": {"old": 1, "new": 2}}
    assert minion.run().comment.endswith("already as declared. Pending until its next start: cores.")
    assert (len(pve.vms[100].boots), pve.vms[100].pending) == (1, {"cores": "2"})
    minion.apply(started=False)
    assert "Pending" not in minion.apply(started=True).comment
    assert pve.vms[100].boots[-1]["cores"] == "2"


def test_a_new_password_is_written_once(minion, pve):
    minion.apply(cloud_init={"password": "first"})
    ret = minion.apply(cloud_init={"password": PASSWORD})
    assert ret.changes == {"cipassword": {"old": "********", "new": "********"}}
    assert pve.vms[100].config["cipassword"] == PASSWORD


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"template": "ubuntu"}, "It is a clone of debian, and one of ubuntu needs a rebuild"),
        ({"disks": {"scsi0": "4G"}}, "scsi0 has 8G, and shrinking it to 4G needs a rebuild"),
        ({"node": "pve2"}, "Being on pve2 needs a rebuild"),
        ({"vmid": 300}, "The id 300 needs a rebuild"),
        ({"full": True}, "A full clone needs a rebuild"),
        ({"storage": "ceph"}, "disks on ceph needs a rebuild"),
        ({"pool": "web"}, "pool web needs a rebuild"),
        ({"settings": {"scsi0": "ceph:20"}}, "which ceph:20 would replace"),
    ],
)
def test_a_change_that_needs_a_rebuild_fails_before_any_other(minion, pve, keys, why):
    minion.run()
    before = len(pve.requests)
    minion.web.update(keys, cores=2)
    for test in (True, False):
        ret = minion.run(test=test)
        assert (ret.result, ret.changes, writes(pve, before)) == (False, {}, [])
        assert why in ret.comment


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"template": "debain"}, "There is no template debain. Did you mean debian?"),
        ({"template": 500}, "is not a template"),
        ({"template": "bare", "cloud_init": {"user": "ops"}}, "no cloud-init drive"),
        ({"disks": {"scsi0": "4G"}}, "shrinking"),
        ({"disks": {"virtio0": "40G"}}, "There is no disk virtio0"),
        ({"vmid": 500}, "another guest has the id 500"),
    ],
)
def test_a_vm_that_cannot_be_made_is_not_cloned(minion, pve, keys, why):
    pve.add(500, "other")
    pve.add(9001, "bare", template="1")
    minion.web.update(keys)
    ret = minion.run()
    assert (ret.result, writes(pve)) == (False, [])
    assert why in ret.comment


def test_a_namesake_is_left_alone_until_it_is_adopted(minion, pve):
    stranger = pve.add(500, "web", description="saltext-estate/1 name=web vmid=499")
    stranger.named_at, minion.pillar["allow_delete"] = float("inf"), ["web"]
    refused = minion.run()
    assert refused.result is False
    assert minion.minion_key("web") == {"key": None, "comment": "There is no VM web that this pack made."}
    minion.web["ensure"] = "absent"
    assert "left alone" in minion.run("absent").comment
    assert writes(pve) == []
    stranger.config["description"] += "\n" + refused.comment.partition("notes: ")[2]
    assert list(minion.apply(ensure="present").changes) == ["status"]


def test_deleting_needs_the_opt_in_and_takes_only_our_vm(minion, pve):
    minion.apply()
    pve.add(500, "web")
    assert "is declared present" in minion.run("absent").comment
    minion.web["ensure"] = "absent"
    assert "add it to proxmox_vm:allow_delete" in minion.run("absent").comment
    minion.pillar["allow_delete"], pve.vms[100].config["protection"] = "web", "1"
    assert "is protected" in minion.run("absent").comment
    assert pve.vms[100].status == "running"
    del pve.vms[100].config["protection"]
    assert minion.apply("absent").changes["vm"] == {"old": "VM 100 on pve1", "new": None}
    assert set(pve.vms) == {500, 9000}


def test_a_vm_that_the_list_does_not_name_yet_is_found_without_the_record(minion, pve):
    minion.run()
    minion.forget()
    assert (minion.run().changes, writes(pve).count("clone")) == ({}, 1)


def test_a_vm_on_a_node_that_is_down_gets_no_twin(minion, pve):
    minion.apply(node="pve2")
    pve.offline.add("pve2")
    assert "595" in minion.run().comment
    minion.forget()
    assert "may already exist as VM 100" in minion.run().comment
    assert writes(pve).count("clone") == 1


@pytest.mark.parametrize("answered", [True, False])
def test_a_rerun_during_a_clone_makes_no_twin(minion, pve, answered):
    pve.hold_clones.set()
    pve.lost_answers += [] if answered else ["/clone"]
    minion.pillar["timeouts"] = {"task": 0.05}
    for _ in range(2):
        assert "Run again later" in minion.run().comment
    assert minion.run(test=True).result is None
    pve.hold_clones.clear()
    assert set(minion.run().changes) == {"vm", "status"}
    assert (set(pve.vms), writes(pve)) == ({100, 9000}, ["clone", "start"])


def test_two_jobs_at_once_make_one_vm(minion, pve):
    pve.hold_clones.set()
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(minion.converge) for _ in range(2)]
        until(lambda: pve.connections == 2 and pve.tasks)
        pve.hold_clones.clear()
    assert [job.result()["result"] for job in jobs] == [True, True]
    assert writes(pve) == ["clone", "start"]


@pytest.mark.parametrize("when", ["post", "task"])
def test_a_clone_that_loses_its_id_takes_another(minion, pve, when):
    pve.rivals.append(when)
    minion.apply(cores=2)
    assert (pve.vms[100].config, pve.vms[101].name) == ({"name": "rival-100"}, "web")


def test_a_clone_with_warnings_succeeds_and_one_with_an_error_does_not(minion, pve):
    pve.clone_exit = "clone failed: no space left"
    assert minion.converge()["vms"]["web"] == {
        "result": False,
        "changes": {},
        "comment": "The qmclone task on pve1 failed: clone failed: no space left.",
    }
    pve.clone_exit = "WARNINGS: 2"
    assert minion.apply().warnings == ["The qmclone task ended with WARNINGS: 2. Its log is on pve1."]
    assert writes(pve) == ["clone", "clone", "start"]


def test_a_clone_that_the_token_cannot_see_is_not_repeated(minion, pve):
    pve.before = lambda request: 100 in pve.vms and setattr(pve.vms[100], "visible", False)
    for _ in range(2):
        assert "which the token cannot see" in minion.run().comment
    assert writes(pve) == ["clone"]


def test_another_writer_is_not_overwritten(minion, pve):
    minion.run()
    config = pve.vms[100].config

    def meddle(request):
        if request.method == "POST" and "mtu" not in config["net0"]:
            config["net0"] += ",mtu=9000"

    pve.before = meddle
    minion.apply(networks=["tag=7"])
    assert config["net0"].endswith("mtu=9000,tag=7")


def test_a_lock_stops_only_a_change(minion, pve):
    minion.run()
    pve.vms[100].config["lock"], minion.pillar["timeouts"] = "backup", {"lock": 0.05}
    assert minion.run().result is True
    minion.web["onboot"] = True
    assert "still locked (backup)" in minion.run().comment


def test_a_refused_option_leaves_the_clone_stopped_and_shows_no_password(minion, pve):
    def refuse(request):
        if request.path.endswith("/config"):
            raise Fault("Parameter verification failed.", 400, {"cipassword": f"bad: {PASSWORD}"})

    pve.before, minion.web["cloud_init"] = refuse, {"password": PASSWORD}
    ret = minion.run()
    assert (ret.result, list(ret.changes), pve.vms[100].boots) == (False, ["vm"], [])
    assert ret.comment.endswith("Parameter verification failed. cipassword: bad: ********.")


def test_converge_clones_several_at_once_and_skips_what_is_not_declared(minion, pve):
    minion.pillar["vms"] = {"a": None, "b": {"vmid": 100}, "c": {}, "bad": {"template": "none"}, "d": {}}
    pve.hold_clones.set()
    pve.before = lambda request: len(pve.tasks) == 3 and pve.hold_clones.clear()
    minion.pillar["timeouts"] = {"task": 5}
    answer = minion.converge(names=["a", "b", "c", "bad", "metal"], test=False)
    results = {name: one["result"] for name, one in answer["vms"].items()}
    assert (answer["result"], results) == (False, {"a": True, "b": True, "c": True, "bad": False})
    assert {vm.vmid: vm.name for vm in pve.vms.values() if vm.boots} == {100: "b", 101: "a", 102: "c"}
    assert minion.converge(names=[]) == {"result": True, "vms": {}}


def test_an_unchanged_run_makes_two_requests_for_each_vm_over_one_connection(minion, pve):
    names = [f"vm-{number}" for number in range(12)]
    pve.lag, minion.pillar["vms"] = 0, dict.fromkeys(names)
    assert minion.converge()["result"] is True

    def states():
        return [minion.state("checked").changes, *(minion.state("present", name).changes for name in names)]

    for run in (states, lambda: [one["changes"] for one in minion.converge()["vms"].values()]):
        requests, connections = len(pve.requests), pve.connections
        assert not any(run())
        assert (len(pve.requests) - requests, pve.connections - connections) == (1 + 2 * len(names), 1)


def test_the_guest_agent_gives_the_minions_key(minion, pve):
    minion.apply(started=False)
    assert "VM 100 is not running" in minion.minion_key("web")["comment"]
    minion.apply(started=True)
    assert "No such file" in minion.minion_key("web")["comment"]
    pve.read_guest_file = lambda name, path: PUBLIC_KEY[:40]
    assert minion.minion_key("web")["key"] is None
    pve.read_guest_file = lambda *asked: {("web", "/etc/salt/pki/minion/minion.pub"): PUBLIC_KEY}.get(asked)
    assert minion.minion_key(name="web")["key"] == PUBLIC_KEY


@pytest.mark.parametrize("suffix", ["", "/", "/api2/json", "/api2/json/", "/#v1:0:18"])
def test_list_with_any_form_of_the_url(minion, pve, suffix, monkeypatch):
    monkeypatch.setenv("PVE_TOKEN", pve.settings["token_secret"])
    minion.pillar |= {"url": pve.settings["url"] + suffix, "token_secret": "sdb://store/PVE_TOKEN"}
    minion.run()
    assert [(one["vmid"], one["name"], one["template"], one["managed"]) for one in minion.list()] == [
        (100, "web", False, True),
        (9000, "debian", True, False),
    ]


def test_tls_is_verified_unless_that_is_turned_off(minion, pve, tmp_path):
    (tmp_path / "other.pem").write_text(CertificateAuthority().pem)
    minion.pillar["ca_file"] = str(tmp_path / "other.pem")
    assert "TLS failed" in minion.run().comment
    assert pve.requests == []
    minion.pillar |= {"ca_file": None, "insecure": True, "token_secret": "wrong"}
    assert minion.run().comment.endswith("401: invalid token value. Check token_id and token_secret.")


def test_an_error_anywhere_in_pillar_stops_every_vm(minion, pve):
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
    assert (places, pve.requests) == (["template:", "storage:", "settings:net0:", "vmid:"], [])


def test_the_formula_deletes_then_makes_over_one_connection(minion, pve, tmp_path):
    pve.add(100, "old", description="saltext-estate/1 name=old vmid=100")
    minion.pillar["allow_delete"], minion.pillar["vms"]["old"] = ["old"], {"ensure": "absent"}
    roots = {"file_roots": {"base": [str(ROOT / "states")]}, "pillar_roots": {"base": [str(tmp_path)]}}
    for name, content in {
        "minion": {"id": "infra", "root_dir": str(tmp_path), "user": getpass.getuser(), **roots},
        "top.sls": {"base": {"infra": ["vms"]}},
        "vms.sls": {"proxmox_vm": minion.pillar},
    }.items():
        (tmp_path / name).write_text(json.dumps(content))
    command = [Path(sys.executable).with_name("salt-call"), "-c", tmp_path, "--local", "--out=json"]
    done = subprocess.run([*command, "state.apply", "estate"], capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr
    assert writes(pve) == ["100", "clone", "start"]
    assert (pve.vms[100].name, pve.connections) == ("web", 1)
    assert pve.settings["token_secret"] not in done.stdout + done.stderr


def test_the_ipconfig_list_is_replaced_whole(minion, pve):
    minion.apply(cloud_init={"ipconfig": ["ip=dhcp", {"ip": "192.0.2.10/24", "ip6": "auto"}]})
    assert minion.apply(cloud_init={"ipconfig": "ip=dhcp"}).changes == {
        "ipconfig1.ip": {"old": "192.0.2.10/24", "new": None},
        "ipconfig1.ip6": {"old": "auto", "new": None},
    }
    minion.web["cloud_init"] = {}
    assert minion.run().changes == {}
    assert list(minion.apply(cloud_init={"ipconfig": []}).changes) == ["ipconfig0.ip"]
    assert not [option for option in pve.vms[100].config if option.startswith("ipconfig")]


def test_tags_and_keys_are_replaced_whole(minion, pve):
    other_key = SSH_KEY.replace("Nza", "Nzb")
    minion.apply(tags=["007", "web"], cloud_init={"ssh_keys": [SSH_KEY, other_key]})
    assert minion.apply(tags=["007"], cloud_init={"ssh_keys": [SSH_KEY]}).changes == {
        "tags": {"old": ["007", "web"], "new": ["007"]},
        "sshkeys": {"old": [SSH_KEY, other_key], "new": [SSH_KEY]},
    }
    assert (pve.vms[100].config["tags"], unquote(pve.vms[100].config["sshkeys"])) == ("007", SSH_KEY)


def test_a_switch_is_sent_as_proxmox_stores_it(minion, pve):
    minion.apply(settings={"numa": "true", "protection": True, "scsi0": "ssd=on"}, networks=["firewall=no"])
    config = pve.vms[100].config
    assert (config["numa"], config["protection"]) == ("1", "1")
    assert config["scsi0"].endswith(",ssd=1")
    assert config["net0"].endswith(",firewall=0")


def test_a_password_in_an_option_is_masked(minion, pve):
    ret = minion.apply(settings={"args": "-fw_cfg name=opt/proxy,string=http://me:hush@proxy.example"})
    assert "hush" in pve.vms[100].config["args"]
    assert ret.changes["args"]["new"].endswith("http://me:********@proxy.example")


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
def test_what_proxmox_would_refuse_is_refused_before_the_clone(minion, pve, keys, error):
    minion.web.update(keys)
    ret = minion.run()
    assert (ret.result, pve.requests) == (False, [])
    assert ret.comment.startswith("pillar proxmox_vm:vms:web:")
    assert error in ret.comment


def test_a_gateway_in_the_defaults_needs_no_address_there_or_for_an_absent_vm(minion, pve):
    minion.pillar["defaults"]["cloud_init"] = {"ipconfig": {"gw": "192.0.2.1"}}
    minion.pillar["vms"]["old"] = {"ensure": "absent"}
    minion.apply(cloud_init={"ipconfig": {"ip": "192.0.2.10/24"}})
    assert pve.vms[100].config["ipconfig0"] == "gw=192.0.2.1,ip=192.0.2.10/24"
    minion.apply(cloud_init={"ipconfig": {"ip": "dhcp", "gw": None}})
    assert pve.vms[100].config["ipconfig0"] == "ip=dhcp"


def test_the_vm_of_a_declared_node_is_not_deleted(minion, pve):
    minion.apply()
    before = len(pve.requests)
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
    assert writes(pve, before) == []

    cluster["ensure"] = "absent"
    assert error in minion.run("absent").comment
    minion.other_systems["rancher"]["allow_delete"] = ["workers"]
    assert "vm" in minion.apply("absent").changes
