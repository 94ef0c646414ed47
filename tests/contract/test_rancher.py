"""The contract for Rancher clusters, with their nodes' VMs and keys, and the order of their deletions."""

import copy
import itertools
import random
import shutil
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from estate_lab.proxmox.server import Proxmox
from estate_lab.rancher import node_host
from estate_lab.rancher.rke import RKE_CONFIG
from estate_lab.rancher.server import Rancher
from estate_lab.rancher.store import CONTROLLER_STEP_SECONDS
from saltext_estate.core import cancellation
from tests.contract.contract import (
    ProviderContract,
    RemovalContract,
    Subject,
    actions_by_address,
    assert_apply_equals_plan,
    comments,
    leave_something_behind,
    listed,
)
from tests.contract.test_proxmox_vm import (
    SDB_PROFILE,
    KilledRemovals,
    add_marked_vm,
    log_vm_writes,
    remove_vm,
    vm_address,
)
from tests.support import eventually

pytestmark = pytest.mark.xdist_group("contract of rancher")

ROLES = ["etcd", "controlplane", "worker"]
CLUSTER = "rancher:workers:cluster:workers"
NODE = "rancher:workers:node:node-1"
KEY = "rancher:workers:key:node-1"
OLD_CLUSTER = "rancher:old:cluster:old"


def new_public_key():
    key = rsa.generate_private_key(65537, 2048).public_key()
    return key.public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    ).decode()


class Clusters(Subject):
    """The cluster ``workers``, whose only node has a VM, and the cluster ``old``, which is to be absent."""

    system = "rancher"
    actions = ("create", "update", "delete")
    rounds = 1

    def __init__(self, estate, proxmox, rancher):
        self.estate = estate
        self.proxmox = proxmox
        self.rancher = rancher
        self.plan_path = estate.folder / "plan.json"
        self.host_folder = estate.folder / "host"
        self.kubeconfig = estate.folder / "workers.yaml"
        self.vm_writes = []
        self._writes = []
        self._request_count = 0
        self._old_ids = (f"c-old{number:02}" for number in itertools.count())
        labels = {"zone": "a", "node-role.kubernetes.io/ingress": "yes"}
        self.workers = {
            "kubernetes_version": "v1.32.5+rke2r1",
            "network_plugin": "canal",
            "kubeconfig": str(self.kubeconfig),
            "nodes": {"node-1": {"roles": ROLES, "labels": labels}},
        }
        self.clusters = {"workers": self.workers, "old": {"ensure": "absent"}}
        self.vms = {"node-1": {"template": "debian"}}
        timeouts = dict.fromkeys(("api", "minions", "join", "active"), 30)
        pillar = {
            "proxmox_vm": proxmox.settings | {"vms": self.vms, "allow_delete": ["old-1", "Old-1"]},
            "rancher": rancher.settings
            | {"clusters": self.clusters, "allow_delete": ["old"], "timeouts": timeouts},
        }
        estate.pillar["master"] = {"estate": {"stages": {"rancher": {"accept_keys": True}}}}
        estate.add_minion("infra", pillar, **SDB_PROFILE)
        estate.add_minion("node-1", {})
        self._connect_vm_to_minion()

    def _connect_vm_to_minion(self):
        """Have the node's minion send its key when its VM starts."""
        public_key = new_public_key()
        pki_dir = Path(self.estate.opts["pki_dir"])
        (pki_dir / "minions_pre").mkdir(exist_ok=True)
        self._accepted_key = pki_dir / "minions/node-1"
        self._accepted_key.unlink()
        self._has_key = False
        log_vm_writes(self.proxmox, self.vm_writes)
        self.proxmox.on_start = lambda name: (pki_dir / "minions_pre" / name).write_text(public_key)
        self.proxmox.read_guest_file = lambda name, path: public_key

    def _address_of(self, request):
        if request.path.startswith(("/v3/connect/", "/v3/nodes", "/v3/clusterregistrationtokens")):
            return NODE
        if request.path.startswith("/v3/tokens") or "action" in request.query:
            return f"rancher:workers:kubeconfig:{self.kubeconfig}"
        if "/new-" in request.path:
            name = request.path.rpartition("/")[2]
            return f"rancher:{name}:cluster:{name}"
        return OLD_CLUSTER if "/c-old" in request.path else CLUSTER

    def writes(self):
        requests = self.rancher.requests[self._request_count :]
        self._request_count += len(requests)
        self._writes += [
            self._address_of(request)
            for request in requests
            if request.method != "GET" or "/connect/" in request.path
        ]
        self._writes += self.vm_writes
        self.vm_writes.clear()
        if self._accepted_key.exists() and not self._has_key:
            self._writes.append(KEY)
        self._has_key = self._accepted_key.exists()
        return list(self._writes)

    def remove_cluster(self, name):
        if name in self.rancher.clusters:
            self.rancher.store.remove_cluster(self.rancher.clusters[name])
            eventually(lambda: name not in self.rancher.clusters)

    def make_old_cluster(self):
        """Make ``old`` by hand, with a node that pillar does not declare."""
        self.remove_cluster("old")
        store = self.rancher.store
        cluster = store.add_cluster(next(self._old_ids), {"name": "old", RKE_CONFIG: {}})
        host = {
            "name": "old-1.example.com",
            "address": "",
            "internal_address": "",
            "labels": {},
            "taints": [],
        }
        store.add_node(f"{cluster['id']}:m-1", host)

    def drift(self, action):
        if action == "create":
            self.kubeconfig.unlink(missing_ok=True)
        elif action == "update":
            node = next(node for node in self.rancher.nodes if node["requestedHostname"] == "node-1")
            node["labels"]["zone"] = "by-hand"
        else:
            self.make_old_cluster()

    def edit_pillar(self, rng):
        self.workers["description"] = f"text {rng.random()}"

    def add_vm_stage(self):
        self.estate.pillar["master"]["estate"]["stages"] = {
            "proxmox_vm": {},
            "rancher": {"accept_keys": True, "after": ["proxmox_vm"]},
        }

    def wipe_node(self):
        self.remove_cluster("workers")
        for folder in (self.host_folder / "etc", self.host_folder / "var"):
            shutil.rmtree(folder, ignore_errors=True)
        for record in (self.estate.folder / "node-1").rglob("join.json"):
            record.unlink()

    def start_again(self):
        self.wipe_node()
        remove_vm(self.proxmox, "node-1")
        self._accepted_key.unlink()
        self.make_old_cluster()

    def kill_points(self):
        return (6,)

    def extend_pillar(self, rng):
        before = copy.deepcopy(self.workers)
        number = rng.randrange(10**6)
        node = self.workers["nodes"]["node-1"]
        node["labels"] |= {"zone": f"z{number}", f"rack-{number}": ""}
        node["taints"] = [f"bad-{number}=true:NoExecute"]
        self.workers["description"] = f"text {number}"
        self.workers["settings"] = {"rkeConfig": {"chartValues": {f"chart-{number}": {"enabled": False}}}}
        self.clusters[f"new-{number}"] = {"kubernetes_version": "v1.32.5+k3s1"}
        self.estate.pillar["infra"]["rancher"]["allow_delete"].append(f"new-{number}")

        def revert():
            self.workers.clear()
            self.workers |= before
            del self.clusters[f"new-{number}"]

        return revert

    def contents(self):
        clusters = {
            name: [cluster["spec"], cluster["metadata"].get("annotations")]
            for name, cluster in self.rancher.v1_clusters.items()
        }
        return copy.deepcopy(
            [clusters, [[node["labels"], node.get("taints") or []] for node in self.rancher.nodes]]
        )

    def lose_record(self):
        (folder,) = (self.estate.folder / "infra").rglob("records/rancher")
        shutil.rmtree(folder)


class EveryKillPoint(Clusters):
    rounds = 6

    def kill_points(self):
        return itertools.count(1)


@pytest.fixture(scope="class")
def subject(request, class_estate):
    folder = class_estate.folder
    real_sleep = cancellation.sleep
    with pytest.MonkeyPatch.context() as monkeypatch, Proxmox(folder) as proxmox, Rancher(folder) as rancher:
        monkeypatch.setattr(
            cancellation, "sleep", lambda seconds: real_sleep(min(seconds, CONTROLLER_STEP_SECONDS))
        )
        for name, value in node_host.environment(folder / "host").items():
            monkeypatch.setenv(name, value)
        yield request.cls.subject_class(class_estate, proxmox, rancher)


@pytest.mark.system
class TestClusters(ProviderContract):
    subject_class = Clusters

    def test_a_namesake_is_safe_and_so_are_its_vms_which_otherwise_go_after_it(self, subject):
        run = subject.estate.run
        path = str(subject.plan_path)
        subject.add_vm_stage()
        subject.vms["Old-1"] = {"ensure": "absent"}  # its node is old-1.example.com
        add_marked_vm(subject.proxmox, 500, "Old-1")
        subject.make_old_cluster()
        plan = run("estate.plan", save=path, target="?ld*")
        assert actions_by_address(plan) == {vm_address("Old-1"): "delete", OLD_CLUSTER: "delete"}, comments(
            plan
        )
        subject.make_old_cluster()
        writes_before = subject.writes()
        refused = run("estate.apply", plan=path)
        assert actions_by_address(refused, "unplanned") == {OLD_CLUSTER: "delete"}, comments(refused)
        assert subject.writes() == writes_before

        run("estate.plan", save=path, target="?ld*")
        had_cluster = []
        log_write = subject.proxmox.before_request
        subject.proxmox.before_request = lambda request: (
            request.method != "GET" and had_cluster.append("old" in subject.rancher.clusters)
        )
        applied = run("estate.apply", plan=path)
        subject.proxmox.before_request = log_write
        assert (applied.status, had_cluster) == ("ok", [False, False]), comments(applied)


class TestSavedPlans:
    """These run in order on one subject."""

    subject_class = Clusters

    def test_a_plan_from_empty_is_applied(self, subject):
        assert assert_apply_equals_plan(subject).status == "changes"

    def test_an_empty_plan_does_not_delete_a_cluster_made_since(self, subject):
        assert subject.plan().status == "ok"
        subject.make_old_cluster()
        refused = subject.apply()
        assert (refused.retcode, actions_by_address(refused, "unplanned")) == (1, {OLD_CLUSTER: "delete"})
        assert not subject.rancher.clusters["old"].get("removed")
        subject.remove_cluster("old")

    def test_a_secret_that_has_changed_since_the_plan_is_refused(self, subject, monkeypatch):
        subject.workers["settings"] = {"agentEnvVars": [{"name": "NOTE", "value": "sdb://store/NOTE"}]}
        subject.estate.opts.update(SDB_PROFILE)
        monkeypatch.setenv("NOTE", "hush-planned")
        subject.plan()
        monkeypatch.setenv("NOTE", "hush-later")
        writes_before = subject.writes()
        assert actions_by_address(subject.apply(), "unplanned") == {CLUSTER: "update"}
        assert subject.writes() == writes_before
        assert "hush" not in subject.estate.job_cache() + subject.plan_path.read_text()
        del subject.workers["settings"]

    def test_a_node_whose_vm_is_deleted_is_not_shown_as_joining(self, subject):
        subject.workers["nodes"]["old-1"] = {"roles": ["worker"], "minion": "moved"}
        subject.vms |= {"old-1": {"ensure": "absent"}, "moved": {"template": "debian"}}
        add_marked_vm(subject.proxmox, 500, "old-1")
        plan = subject.plan()
        assert actions_by_address(plan) == {vm_address("old-1"): "delete"}, comments(plan)
        assert plan.results["rancher:infra"]["destructive"] == ["old-1: vm"]
        del subject.workers["nodes"]["old-1"], subject.vms["old-1"], subject.vms["moved"]

    def test_a_new_cluster_shows_what_it_will_be_and_each_vm_once(self, subject):
        subject.add_vm_stage()
        subject.start_again()
        plan = subject.estate.run("estate.plan")
        changes = plan.results["rancher:infra"]["changes"]
        assert {
            "workers: spec.kubernetesVersion": "v1.32.5+rke2r1",
            "workers: spec.rkeConfig.machineGlobalConfig.cni": "canal",
            "node-1: node": "etcd, controlplane, worker",
            "node-1: minion key": "accepted",
        }.items() <= {key: values["new"] for key, values in changes.items()}.items()
        assert [change["address"] for change in listed(plan)].count(vm_address("node-1")) == 1
        assert "node-1: vm" not in changes
        excluding = subject.estate.run("estate.plan", exclude="proxmox_vm:*")
        assert vm_address("node-1") not in actions_by_address(excluding)

    def test_a_planned_key_is_not_accepted_unless_it_is_the_one_in_the_vm(self, subject):
        subject.estate.pillar["infra"]["rancher"]["timeouts"]["minions"] = 1
        other_key = new_public_key()
        subject.proxmox.read_guest_file = lambda name, path: other_key
        assert KEY in actions_by_address(subject.plan())
        write_count = len(subject.writes())
        assert "NOT the one in its VM" in "\n".join(comments(subject.apply()))
        assert set(subject.writes()[write_count:]) & {KEY, CLUSTER, NODE} == set()


@pytest.mark.system
class TestDroppedClusters:
    """These run in order on one subject."""

    subject_class = Clusters

    test_a_revert_is_undone = RemovalContract.test_a_revert_is_undone_by_a_saved_plan_and_by_nothing_else

    def test_the_last_cluster_goes_with_consent_and_before_its_vm(self, subject):
        run = subject.estate.run
        path = str(subject.plan_path)
        pillar = subject.estate.pillar["infra"]
        subject.add_vm_stage()
        subject.clusters.clear()
        subject.vms.clear()
        pillar["proxmox_vm"]["allow_delete"].append("node-1")
        writes_before = subject.writes()
        plan = run("estate.plan", save=path)
        assert actions_by_address(plan) == {vm_address("node-1"): "delete", CLUSTER: "delete"}, comments(plan)
        assert run("estate.apply", plan=path).status == "pending"
        run("estate.plan", save=path, target="proxmox_vm:*")
        run("estate.stage", stage="proxmox_vm", plan=path)
        assert subject.writes() == writes_before

        pillar["rancher"]["allow_delete"].append("workers")
        had_cluster = []
        subject.proxmox.before_request = lambda request: (
            request.method != "GET" and had_cluster.append("workers" in subject.rancher.clusters)
        )
        run("estate.plan", save=path)
        applied = run("estate.apply", plan=path)
        assert (applied.status, had_cluster) == ("ok", [False, False]), comments(applied)
        assert (subject.kubeconfig.exists(), run("estate.plan").status) == (False, "ok")


@pytest.mark.long
class TestKilledRemovals(KilledRemovals):
    subject_class = Clusters

    def test_provision_only_notes_what_has_left(self, subject):
        leave_something_behind(subject, random.Random("provision"))
        assert subject.apply_without_plan().status == "ok"
        writes_before = subject.writes()
        for test in (True, False):
            report = subject.estate.run("rancher.provision", manager="infra", test=test)
            assert (report.status, subject.writes()) == ("ok", writes_before), comments(report)
            assert "estate.forget rancher:new-" in report.summary
            comment = report.results["cluster workers"]["comment"]
            assert f"estate.forget {CLUSTER}" in comment
            assert f"estate.forget {NODE}" in comment


@pytest.mark.long
class TestRemovals(RemovalContract):
    subject_class = EveryKillPoint

    def test_a_cluster_that_was_built_without_a_record_is_only_forgotten(self, subject):
        subject.lose_record()
        assert subject.apply_without_plan().status == "ok"
        contents = subject.contents()
        subject.clusters.clear()
        subject.estate.pillar["infra"]["rancher"]["allow_delete"].append("workers")
        assert set(actions_by_address(assert_apply_equals_plan(subject)).values()) == {"forget"}
        assert (subject.contents(), subject.kubeconfig.exists(), subject.plan().status) == (
            contents,
            True,
            "ok",
        )


@pytest.mark.long
class TestEveryKillPoint(ProviderContract):
    subject_class = EveryKillPoint

    def test_docker_is_installed_only_if_the_plan_shows_it(self, subject):
        stopped = subject.host_folder / "docker/stopped"
        (subject.estate.files / "rancher").mkdir()
        (subject.estate.files / "rancher/docker.sls").write_text(f"start: {{file.absent: [name: {stopped}]}}")
        subject.wipe_node()
        subject.clusters["workers"] = {"type": "rke1", "install_docker": True, "nodes": {"node-1": ROLES}}
        subject.plan()
        node_host.stop_docker(subject.host_folder)
        writes_before = subject.writes()
        assert list(actions_by_address(subject.apply(), "unplanned")) == ["rancher:workers:file:start/node-1"]
        assert (subject.writes(), stopped.exists()) == (writes_before, True)
        assert_apply_equals_plan(subject)
