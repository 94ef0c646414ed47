"""What a Rancher server stores, and what its controllers do to it."""

from __future__ import annotations

import hashlib
import heapq
import itertools
import re
import time
from collections.abc import Callable

from . import kubelet, releases, rke
from .faults import Faults
from .wire import Object, random_name, stamp

ROLES = {"etcd": "etcd-role", "controlPlane": "control-plane-role", "worker": "worker-role"}
STEP = 0.05  # seconds that a controller takes


class World:
    def __init__(self, version: str, url: str, ca: str) -> None:
        self.url, self.faults = url, Faults()
        self.ca_checksum = hashlib.sha256(ca.encode()).hexdigest()
        self.settings = {
            "server-version": version,
            "server-url": url,
            "cacerts": ca.rstrip("\n"),
            "k8s-version": "v1.32.5-rancher1-1",
            "k8s-versions-current": ",".join(rke.VERSIONS),
            "rke2-default-version": "1.32.5+rke2r1",
            "k3s-default-version": "1.32.5+k3s1",
            "kubeconfig-generate-token": "true",
            "kubeconfig-default-token-ttl-minutes": "43200",
        }
        self.releases = releases.listed()
        self.clusters: dict[str, Object] = {}  # as /v3 shows them, by id
        self.provisioned: dict[str, Object] = {}  # as /v1 shows them, by namespace/name
        self.nodes: dict[str, Object] = {}
        self.machines: dict[str, Object] = {}
        self.registration_tokens: dict[str, Object] = {}
        self.tokens: dict[str, Object] = {}
        self.issued: list[str] = []
        self._serial = itertools.count(1000)
        self._due: list[tuple[float, int, Callable[[], object]]] = []
        local = self.add_cluster("local", {"name": "local", "internal": True, "driver": "k3s"})
        self.mirror(local, "fleet-local")
        self.show(local, "active")

    @property
    def root(self) -> str:
        return self.faults.link_root or self.url

    @property
    def has_rke1(self) -> bool:
        found = re.match(r"v2\.(\d+)", self.settings["server-version"])
        return found is not None and int(found[1]) < 12

    def later(self, work: Callable[[], object], steps: int = 1) -> None:
        heapq.heappush(self._due, (time.monotonic() + steps * STEP, next(self._serial), work))

    def catch_up(self) -> None:
        while self._due and self._due[0][0] <= time.monotonic():
            heapq.heappop(self._due)[2]()

    def secret(self) -> str:
        self.issued.append(random_name(54))
        return self.issued[-1]

    def touch(self, stored: Object) -> None:
        stored["metadata"]["resourceVersion"] = str(next(self._serial))

    def add_cluster(self, cluster_id: str, fields: Object) -> Object:
        self.clusters[cluster_id] = {
            "description": "",
            "driver": "",
            "internal": False,
            "labels": {},
            "annotations": {},
            "dockerRootDir": "/var/lib/docker",
            "fleetWorkspaceName": "fleet-default",
            "enableNetworkPolicy": False,
            "windowsPreferedCluster": False,
            "localClusterAuthEndpoint": {"enabled": False},
            **fields,
            "id": cluster_id,
            "type": "cluster",
            "created": stamp(),
            "nodeCount": 0,
        }
        return self.clusters[cluster_id]

    def mirror(self, cluster: Object, namespace: str = "fleet-default") -> None:
        """Show a cluster of /v3 in /v1, where its name is its id."""
        self.provisioned[f"{namespace}/{cluster['id']}"] = stored = {
            "apiVersion": "provisioning.cattle.io/v1",
            "kind": "Cluster",
            "metadata": {"name": cluster["id"], "namespace": namespace, "generation": 1},
            "spec": {"localClusterAuthEndpoint": {}},
            "status": {"clusterName": cluster["id"], "observedGeneration": 1},
        }
        self.touch(stored)

    def twin(self, cluster_id: str) -> Object | None:
        # From the end, since the cluster in question is nearly always a recent one.
        listed = reversed(self.provisioned.values())
        return next((one for one in listed if one.get("status", {}).get("clusterName") == cluster_id), None)

    def show(self, cluster: Object, state: str, message: str = "") -> None:
        active = state == "active"
        status = "True" if active else "Unknown"
        conditions = [
            {"type": "Created", "status": "True"},
            *({"type": kind, "status": status, "message": message} for kind in ("Provisioned", "Updated")),
            {"type": "Ready", "status": "True" if state in ("active", "updating") else "False"},
            {"type": "Connected", "status": "True" if state in ("active", "updating") else "False"},
        ]
        cluster |= {
            "state": state,
            "transitioning": "no" if active else "yes",
            "transitioningMessage": message,
            "conditions": conditions,
        }
        if twin := self.twin(cluster["id"]):
            twin["status"] |= {"conditions": conditions, "observedGeneration": twin["metadata"]["generation"]}
            twin["status"] |= {"ready": True} if active else {}
            twin["metadata"]["state"] = {"name": state, "transitioning": not active, "message": message}
            self.touch(twin)

    def machines_of(self, cluster_id: str) -> list[Object]:
        owner = (self.twin(cluster_id) or {}).get("metadata", {})
        return [
            one
            for one in self.machines.values()
            if (one["metadata"]["namespace"], one["spec"]["clusterName"])
            == (owner.get("namespace"), owner.get("name"))
        ]

    def nodes_of(self, cluster_id: str) -> list[Object]:
        return [one for one in self.nodes.values() if one["clusterId"] == cluster_id]

    def reconcile(self, cluster_id: str) -> None:
        """Build the cluster, or bring it up to date, once it has every role."""
        cluster = self.clusters.get(cluster_id)
        if not cluster or cluster.get("removed"):
            return
        rke1 = "rancherKubernetesEngineConfig" in cluster
        labels = [one["metadata"]["labels"] for one in self.machines_of(cluster_id)]
        if not all(
            any(node[role] for node in self.nodes_of(cluster_id))
            or any(f"rke.cattle.io/{label}" in one for one in labels)
            for role, label in ROLES.items()
        ):
            wanted = (
                "etcd, controlplane and worker nodes"
                if rke1
                else "at least one control plane, etcd, and worker node"
            )
            self.show(cluster, "provisioning", f"waiting for {wanted} to be registered")
            return
        built = cluster.get("state") in ("active", "updating")
        self.show(cluster, "updating" if built else "provisioning", self.faults.stuck or "configuring nodes")
        self.later(lambda: self._finish(cluster_id), 2)

    def _finish(self, cluster_id: str) -> None:
        cluster = self.clusters.get(cluster_id)
        if not cluster or cluster.get("removed"):
            return
        if self.faults.stuck or not self._can_start(cluster_id):
            self.reconcile(cluster_id)
            return
        for machine in self.machines_of(cluster_id):
            self._start_machine(machine, cluster_id)
        nodes = self.nodes_of(cluster_id)
        for node in nodes:
            if node["state"] == "registering":
                start_node(node)
        if config := cluster.get("rancherKubernetesEngineConfig"):
            cluster |= {"driver": "rancherKubernetesEngine", "provider": "rke"}
            version = config["kubernetesVersion"].partition("-")[0]
        else:
            version = (self.twin(cluster_id) or {})["spec"]["kubernetesVersion"]
            cluster["provider"] = "k3s" if "k3s" in version else "rke2"
        for node in nodes:
            node["info"] = {"kubernetes": {"kubeletVersion": version}}
        cluster |= {"nodeCount": len(nodes), "version": {"gitVersion": version}}
        self.show(cluster, "active")

    def _can_start(self, cluster_id: str) -> bool:
        """Return whether the machines come up. The API takes any version and any label."""
        version = (self.twin(cluster_id) or {}).get("spec", {}).get("kubernetesVersion")
        if version and not any(version in listed for listed in self.releases.values()):
            return False
        requests = [machine["request"] for machine in self.machines_of(cluster_id) if "request" in machine]
        return all(kubelet.starts_with_labels(request["labels"]) for request in requests)

    def _start_machine(self, machine: Object, cluster_id: str) -> None:
        if "nodeRef" in machine["status"]:
            return
        labels, request = machine["metadata"]["labels"], machine.pop("request")
        node = self.add_node(f"{cluster_id}:machine-{random_name(5)}", request)
        node["annotations"]["cluster.x-k8s.io/machine"] = machine["metadata"]["name"]
        node |= {role: f"rke.cattle.io/{label}" in labels for role, label in ROLES.items()}
        machine["status"] = {"phase": "Running", "nodeRef": {"kind": "Node", "name": request["name"]}}
        machine["metadata"]["state"] = {"name": "running", "transitioning": False, "message": ""}
        self.touch(machine)

    def add_node(self, node_id: str, request: Object) -> Object:
        self.nodes[node_id] = {
            "id": node_id,
            "type": "node",
            "name": "",
            "clusterId": node_id.partition(":")[0],
            "requestedHostname": request["name"],
            "state": "registering",
            "transitioning": "yes",
            "transitioningMessage": "waiting to register with Kubernetes",
            "annotations": {},
            "customConfig": {
                "address": request["address"] or "192.0.2.1",
                "internalAddress": request["internal_address"],
                "label": request["labels"],
                "taints": request["taints"],
            },
        }
        return self.nodes[node_id]

    def remove(self, cluster: Object) -> None:
        if cluster.get("removed"):
            return
        cluster["removed"] = stamp()
        self.show(cluster, "removing", "waiting for its nodes to be deleted")
        if twin := self.twin(cluster["id"]):
            twin["metadata"]["deletionTimestamp"] = stamp()
        self.later(lambda: self._drop_twin(cluster["id"]), 2)
        self.later(lambda: self._drop(cluster["id"]), 3)

    def _drop_twin(self, cluster_id: str) -> None:
        for one in self.machines_of(cluster_id):
            del self.machines[key_of(one)]
        if twin := self.twin(cluster_id):
            del self.provisioned[key_of(twin)]

    def _drop(self, cluster_id: str) -> None:
        del self.clusters[cluster_id]
        for table in (self.nodes, self.registration_tokens):
            for key in [key for key, one in table.items() if one["clusterId"] == cluster_id]:
                del table[key]


def key_of(stored: Object) -> str:
    return "{namespace}/{name}".format_map(stored["metadata"])


def taint_of(text: str) -> Object:
    pair, _, effect = text.rpartition(":")
    key, _, value = pair.partition("=")
    return {"key": key, "effect": effect} | ({"value": value} if value else {})


def start_node(node: Object) -> None:
    """Labels and taints are those of the Kubernetes node, so they show only once that exists."""
    name, asked = node["requestedHostname"], node["customConfig"]
    roles = {f"node-role.kubernetes.io/{role.lower()}": "true" for role in ROLES if node[role]}
    taints = [taint_of(one) for one in asked["taints"] if one.count("=") == 1]  # others are dropped
    if node["etcd"] and not node["worker"]:
        taints.append(taint_of("node-role.kubernetes.io/etcd=true:NoExecute"))
    if node["controlPlane"] and not node["worker"]:
        taints.append(taint_of("node-role.kubernetes.io/controlplane=true:NoSchedule"))
    node |= {
        "state": "active",
        "transitioning": "no",
        "transitioningMessage": "",
        "nodeName": name,
        "hostname": name,
        "ipAddress": asked["internalAddress"] or asked["address"],
        "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", **roles, **asked["label"]},
    } | ({"taints": taints} if taints else {})
