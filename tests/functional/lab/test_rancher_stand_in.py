"""The Rancher stand-in is as strict in day-2 operations as Rancher, Cluster API and Kubernetes."""

import base64
import gzip
import json
import time

import pytest
import requests

from estate_lab.rancher.clock import CONTROLLER_STEP_SECONDS
from estate_lab.rancher.controllers.removal import EXCLUDE_DRAINING_ANNOTATION
from estate_lab.rancher.rke import RKE_CONFIG
from estate_lab.rancher.server import Rancher
from tests.support import eventually

V1_CLUSTERS = "/v1/provisioning.cattle.io.clusters"
CONTROL_PLANE = "/v1/rke.cattle.io.rkecontrolplanes/fleet-default/shop"
OLD_VERSIONS = {"rke1": "v1.31.9-rancher1-1", "rke2": "v1.31.9+rke2r1", "k3s": "v1.31.9+k3s1"}
NODES = {"w1": ["worker"], "w2": ["worker"], "c1": ["controlplane"], "e1": ["etcd"]}
THREE_MEMBERS = {name: ["etcd", "controlplane", "worker"] for name in ("n1", "n2", "n3")}
WEB = {"app": "web"}


class Shop:
    """The cluster ``shop``, reached by plain HTTP requests."""

    def __init__(self, rancher):
        self.rancher = rancher

    def request(self, method, path, body=None, content_type="application/json"):
        settings = self.rancher.settings
        return requests.request(
            method,
            self.rancher.url + path,
            json=body,
            headers={"Content-Type": content_type},
            auth=(settings["access_key"], settings["secret_key"]),
            verify=settings["ca_file"],
            timeout=10,
        )

    def build(self, kind="rke2", nodes=NODES):
        if kind == "rke1":
            body = {"name": "shop", RKE_CONFIG: {"kubernetesVersion": OLD_VERSIONS[kind]}}
            self.request("POST", "/v3/clusters", body)
        else:
            spec = {"kubernetesVersion": OLD_VERSIONS[kind], "rkeConfig": {}}
            metadata = {"name": "shop", "namespace": "fleet-default"}
            self.request("POST", V1_CLUSTERS, {"metadata": metadata, "spec": spec})
        eventually(lambda: "shop" in self.rancher.clusters)
        for name, roles in nodes.items():
            self.rancher.register_host("shop", name, roles)
        self.wait_for("active")
        self.path = f"/v3/clusters/{self.cluster['id']}"
        self.proxy = f"/k8s/clusters/{self.cluster['id']}"

    @property
    def cluster(self):
        return self.rancher.clusters["shop"]

    def wait_for(self, state):
        eventually(lambda: self.cluster["state"] == state)

    def events(self, what):
        return [name for _, event, name in self.rancher.events if event == what]

    def row(self, name):
        return next(node for node in self.rancher.nodes if node["requestedHostname"] == name)

    def machine_path(self, name):
        machine = self.row(name)["annotations"]["cluster.x-k8s.io/machine"]
        return f"/v1/cluster.x-k8s.io.machines/fleet-default/{machine}"

    def update(self, path, edit):
        """Read an object, edit it and write it back, until no controller writes in between."""
        status = 409
        while status == 409:
            body = self.request("GET", path).json()
            edit(body)
            status = self.request("PUT", path, body).status_code
        assert status == 200

    def configure(self, version=None, **rke_config):
        def edit(body):
            body["spec"]["rkeConfig"] |= rke_config
            body["spec"] |= {"kubernetesVersion": version} if version else {}

        self.update(f"{V1_CLUSTERS}/fleet-default/shop", edit)

    def cordon(self, name, content_type="application/merge-patch+json"):
        patch = {"spec": {"unschedulable": True}}
        return self.request("PATCH", f"{self.proxy}/api/v1/nodes/{name}", patch, content_type)

    def evict(self, name, **fields):
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}, **fields}
        return self.request("POST", f"{self.proxy}/api/v1/namespaces/default/pods/{name}/eviction", body)

    def add_guarded_pod(self):
        self.rancher.add_pod("shop", "w1", "web", labels=WEB)
        self.rancher.add_disruption_budget("shop", "web", WEB, 1)

    def pod_names(self):
        return [pod["metadata"]["name"] for pod in self.rancher.pods("shop")]

    def versions(self):
        return {node["info"]["kubernetes"]["kubeletVersion"] for node in self.rancher.nodes}

    def phase(self, key):
        return self.request("GET", CONTROL_PLANE).json()["status"].get(f"{key}Phase")


@pytest.fixture
def rancher(tmp_path):
    with Rancher(tmp_path) as server:
        yield server


@pytest.fixture
def shop(rancher):
    return Shop(rancher)


def let_controllers_work():
    time.sleep(12 * CONTROLLER_STEP_SECONDS)


@pytest.mark.parametrize("kind", OLD_VERSIONS)
def test_an_evicted_pod_moves_once_its_budget_allows(shop, rancher, kind):
    shop.build(kind)
    shop.add_guarded_pod()
    assert shop.cordon("w1", "application/json").status_code == 415
    assert shop.cordon("w1").json()["spec"]["unschedulable"]
    eventually(lambda: shop.row("w1")["state"] == "cordoned")
    (budget,) = shop.request("GET", f"{shop.proxy}/apis/policy/v1/poddisruptionbudgets").json()["items"]
    refusal = shop.evict("web").json()
    assert (budget["status"]["disruptionsAllowed"], refusal["kind"], refusal["code"]) == (0, "Status", 429)

    rancher.remove_disruption_budget("shop", "web")
    assert shop.evict("other").status_code == 404
    assert shop.evict("web", deleteOptions={"preconditions": {"uid": "other"}}).status_code == 409
    assert shop.evict("web").status_code == 201
    eventually(lambda: "web" not in shop.pod_names())
    assert [pod["spec"]["nodeName"] for pod in rancher.pods("shop")] == ["w2"]


def test_pods_are_selected_and_paged(shop, rancher):
    shop.build()
    for node, name in (("w1", "a"), ("w2", "b"), ("w1", "c")):
        rancher.add_pod("shop", node, name)
    path = f"{shop.proxy}/api/v1/pods?fieldSelector=spec.nodeName%3Dw1&limit=1"
    first = shop.request("GET", path).json()
    last = shop.request("GET", f"{path}&continue={first['metadata']['continue']}").json()
    assert [pod["metadata"]["name"] for pod in first["items"] + last["items"]] == ["a", "c"]
    assert "continue" not in last["metadata"]


def test_a_dead_worker_blocks_its_own_removal_but_no_new_node(shop, rancher):
    shop.build()
    rancher.add_pod("shop", "w1", "web")
    rancher.set_host_power("w1", False)
    eventually(lambda: shop.row("w1")["state"] == "unavailable")
    rancher.register_host("shop", "w1", ["worker"])
    rancher.register_host("shop", "w3", ["worker"])
    path = shop.machine_path("w1")
    shop.request("DELETE", path)
    let_controllers_work()
    assert (shop.events("ready")[4:], shop.events("removed")) == (["w3"], [])
    assert shop.cluster["state"] == "updating"

    shop.update(path, lambda body: body["metadata"].update(annotations={EXCLUDE_DRAINING_ANNOTATION: ""}))
    shop.wait_for("active")
    assert (shop.events("removed"), shop.request("GET", path).status_code) == (["w1"], 404)


def test_a_restart_shows_as_a_new_boot_id(shop, rancher):
    shop.build()
    node = rancher.kube_nodes("shop")["c1"]
    boot_id = node["status"]["nodeInfo"]["bootID"]
    rancher.set_host_power("c1", False)
    assert shop.request("GET", f"{shop.proxy}/api/v1/nodes").status_code == 503
    shop.wait_for("unavailable")
    rancher.set_host_power("c1", True)
    eventually(lambda: shop.events("ready").count("c1") == 2)
    shop.wait_for("active")
    assert node["status"]["nodeInfo"]["bootID"] != boot_id


@pytest.mark.parametrize("kind", ["rke1", "rke2"])
def test_an_etcd_member_leaves_only_with_quorum(shop, rancher, kind):
    shop.build(kind, THREE_MEMBERS)
    rancher.set_host_power("n2", False)
    rancher.set_host_power("n3", False)
    shop.request("DELETE", f"/v3/nodes/{shop.row('n3')['id']}" if kind == "rke1" else shop.machine_path("n3"))
    let_controllers_work()
    assert (shop.events("lost quorum"), shop.events("removed")) == (["n3"], [])
    rancher.set_host_power("n2", True)
    eventually(lambda: len(rancher.nodes) == 2)
    shop.wait_for("active")


def test_the_last_etcd_node_is_not_protected(shop):
    shop.build()
    shop.request("DELETE", shop.machine_path("e1"))
    eventually(lambda: "waiting for at least one" in shop.cluster["transitioningMessage"])
    assert shop.events("lost quorum") == ["e1"]


@pytest.mark.parametrize("kind", ["rke1", "rke2"])
def test_an_upgrade_goes_by_tiers_and_waits_for_a_budget(shop, rancher, kind):
    shop.build(kind)
    shop.add_guarded_pod()
    if kind == "rke1":
        config = {"kubernetesVersion": "1.32.x", "upgradeStrategy": {"drain": True}}
        shop.request("PUT", shop.path, {"name": "shop", RKE_CONFIG: config})
    else:
        shop.configure("v1.32.5+rke2r1", upgradeStrategy={"workerDrainOptions": {"enabled": True}})
    eventually(lambda: "disruption budget" in shop.cluster["transitioningMessage"])
    assert shop.events("upgraded") == ["e1", "c1"]
    rancher.remove_disruption_budget("shop", "web")
    shop.wait_for("active")
    assert shop.events("upgraded") == ["e1", "c1", "w1", "w2"]
    assert shop.events("cordoned") == shop.events("uncordoned") != []
    assert {version[:7] for version in shop.versions()} == {"v1.32.5"}


def test_a_restore_brings_back_the_version_and_the_pods(shop, rancher):
    shop.build("rke2", THREE_MEMBERS)
    rancher.add_pod("shop", "n1", "before")
    shop.configure(etcdSnapshotCreate={"generation": 1})
    eventually(lambda: len(rancher.snapshots("shop")) == 3)
    assert shop.phase("etcdSnapshotCreate") == "Finished"
    snapshot = shop.request("GET", "/v1/rke.cattle.io.etcdsnapshots/fleet-default").json()["data"][0]
    compressed = json.loads(base64.b64decode(snapshot["snapshotFile"]["metadata"]))
    spec = json.loads(gzip.decompress(base64.b64decode(compressed["provisioning-cluster-spec"])))
    assert spec["kubernetesVersion"] == OLD_VERSIONS["rke2"]

    rancher.add_pod("shop", "n1", "after")
    shop.configure("v1.32.5+rke2r1")
    eventually(lambda: shop.versions() == {"v1.32.5+rke2r1"})
    trigger = {"name": snapshot["metadata"]["name"], "generation": 1, "restoreRKEConfig": "kubernetesVersion"}
    shop.configure(etcdSnapshotRestore=trigger)
    eventually(lambda: shop.phase("etcdSnapshotRestore") == "Finished")
    shop.wait_for("active")
    assert rancher.v1_clusters["shop"]["spec"]["kubernetesVersion"] == OLD_VERSIONS["rke2"]
    assert (shop.versions(), shop.pod_names()) == ({OLD_VERSIONS["rke2"]}, ["before"])


def test_a_snapshot_can_fail(shop, rancher):
    shop.build()
    rancher.faults.snapshot_error = "no space left on device"
    shop.configure(etcdSnapshotCreate={"generation": 1})
    eventually(lambda: rancher.snapshots("shop"))
    assert (shop.phase("etcdSnapshotCreate"), shop.events("snapshot")) == ("Failed", [])


def test_an_rke1_backup_is_restored(shop, rancher):
    shop.build("rke1")
    name = shop.request("POST", f"{shop.path}?action=backupEtcd").json()["metadata"]["name"]
    eventually(lambda: shop.events("snapshot") == [name])
    shop.request("PUT", shop.path, {"name": "shop", RKE_CONFIG: {"kubernetesVersion": "1.32.x"}})
    shop.wait_for("active")
    (backup,) = shop.request("GET", "/v3/etcdbackups").json()["data"]
    body = {"etcdBackupId": backup["id"], "restoreRkeConfig": "kubernetesVersion"}
    assert shop.request("POST", f"{shop.path}?action=restoreFromEtcdBackup", body).status_code == 201
    shop.wait_for("active")
    assert (shop.events("restored"), shop.versions()) == ([name], {"v1.31.9"})
