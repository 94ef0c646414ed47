"""The objects that the stand-in Rancher stores."""

from __future__ import annotations

import hashlib
import re

from . import distributions, rke
from .clock import CONTROLLER_STEP_SECONDS, Clock
from .downstream.kube import EtcdContents, KubeCluster
from .faults import Faults
from .rke import RKE_CONFIG
from .wire import JsonObject, namespaced_name, random_name, timestamp

__all__ = ["CONTROLLER_STEP_SECONDS", "ROLE_LABELS", "Store"]

# For each role: its field on a /v3 node, and its label on a machine.
ROLE_LABELS = {
    "etcd": "rke.cattle.io/etcd-role",
    "controlPlane": "rke.cattle.io/control-plane-role",
    "worker": "rke.cattle.io/worker-role",
}


class Store(Clock):
    """All state of one server. A cluster appears twice: in ``clusters`` and in ``v1_clusters``."""

    def __init__(self, version: str, url: str, ca_pem: str) -> None:
        super().__init__()
        self.url = url
        self.faults = Faults()
        self.ca_checksum = hashlib.sha256(ca_pem.encode()).hexdigest()
        self.settings = {
            "server-version": version,
            "server-url": url,
            "cacerts": ca_pem.rstrip("\n"),
            "k8s-version": "v1.32.5-rancher1-1",
            "k8s-versions-current": ",".join(rke.VERSIONS),
            "rke2-default-version": "1.32.5+rke2r1",
            "k3s-default-version": "1.32.5+k3s1",
            "kubeconfig-generate-token": "true",
            "kubeconfig-default-token-ttl-minutes": "43200",
        }
        self.releases = distributions.list_releases()
        self.clusters: dict[str, JsonObject] = {}  # as /v3 shows them, by id
        self.v1_clusters: dict[str, JsonObject] = {}  # as /v1 shows them, by namespace/name
        self.nodes: dict[str, JsonObject] = {}
        self.machines: dict[str, JsonObject] = {}
        self.registration_tokens: dict[str, JsonObject] = {}
        self.tokens: dict[str, JsonObject] = {}
        self.token_secrets: dict[str, str] = {}  # by the name of a token
        self.issued_secrets: list[str] = []
        self.kube_clusters: dict[str, KubeCluster] = {}  # the clusters that are built, by id
        self.planner_delays: dict[str, int] = {}  # for each cluster that is worked on: steps to sit out
        self.powered_off_hosts: set[str] = set()
        self.control_plane_statuses: dict[str, JsonObject] = {}  # snapshot and restore phases, by cluster id
        self.snapshots: dict[str, JsonObject] = {}  # of RKE2 and K3s, by namespace/name
        self.etcd_backups: dict[str, JsonObject] = {}  # of RKE1, by id
        self.etcd_contents: dict[str, EtcdContents] = {}  # by the key of a snapshot or a backup
        self.last_snapshot_time = 0
        self.events: list[tuple[str, str, str]] = []
        local = self.add_cluster("local", {"name": "local", "internal": True, "driver": "k3s"})
        self.mirror_to_v1(local, "fleet-local")
        self.set_state(local, "active")

    @property
    def link_root(self) -> str:
        """Return the scheme and host that the links in responses start with."""
        return self.faults.link_root or self.url

    @property
    def supports_rke1(self) -> bool:
        """Return whether the server's version is below 2.12, which removed RKE1."""
        match = re.match(r"v2\.(\d+)", self.settings["server-version"])
        return match is not None and int(match[1]) < 12

    def new_secret(self) -> str:
        """Return a new random secret, and add it to ``issued_secrets``."""
        self.issued_secrets.append(random_name(54))
        return self.issued_secrets[-1]

    def bump_resource_version(self, resource: JsonObject) -> None:
        """Mark an object of ``/v1`` as changed, so that an update based on an earlier read conflicts."""
        resource["metadata"]["resourceVersion"] = str(self.next_serial_number())

    def add_cluster(self, cluster_id: str, fields: JsonObject) -> JsonObject:
        """Add a cluster to ``/v3``, with defaults for the fields that are missing, and return it."""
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
            "created": timestamp(),
            "nodeCount": 0,
        }
        return self.clusters[cluster_id]

    def mirror_to_v1(self, cluster: JsonObject, namespace: str = "fleet-default") -> None:
        """Show a cluster of ``/v3`` in ``/v1`` too, where its name is its id."""
        v1_cluster = {
            "apiVersion": "provisioning.cattle.io/v1",
            "kind": "Cluster",
            "metadata": {"name": cluster["id"], "namespace": namespace, "generation": 1},
            "spec": {"localClusterAuthEndpoint": {}},
            "status": {"clusterName": cluster["id"], "observedGeneration": 1},
        }
        self.v1_clusters[namespaced_name(v1_cluster)] = v1_cluster
        self.bump_resource_version(v1_cluster)

    def find_v1_cluster(self, cluster_id: str) -> JsonObject | None:
        """Return the ``/v1`` counterpart of a cluster of ``/v3``, or None."""
        for v1_cluster in reversed(self.v1_clusters.values()):  # it is nearly always a recent one
            if v1_cluster.get("status", {}).get("clusterName") == cluster_id:
                return v1_cluster
        return None

    def set_state(self, cluster: JsonObject, state: str, message: str = "") -> None:
        """Set a cluster's state, and the conditions that go with it, in both APIs."""
        is_active = state == "active"
        update_status = "True" if is_active else "Unknown"
        ready_status = "True" if state in ("active", "updating") else "False"
        conditions = [
            {"type": "Created", "status": "True"},
            {"type": "Provisioned", "status": update_status, "message": message},
            {"type": "Updated", "status": update_status, "message": message},
            {"type": "Ready", "status": ready_status},
            {"type": "Connected", "status": ready_status},
        ]
        cluster |= {
            "state": state,
            "transitioning": "no" if is_active else "yes",
            "transitioningMessage": message,
            "conditions": conditions,
        }
        v1_cluster = self.find_v1_cluster(cluster["id"])
        if v1_cluster:
            metadata = v1_cluster["metadata"]
            v1_cluster["status"] |= {"conditions": conditions, "observedGeneration": metadata["generation"]}
            if is_active:
                v1_cluster["status"]["ready"] = True
            metadata["state"] = {"name": state, "transitioning": not is_active, "message": message}
            self.bump_resource_version(v1_cluster)

    def machines_of(self, cluster_id: str) -> list[JsonObject]:
        """Return a cluster's machines."""
        metadata = (self.find_v1_cluster(cluster_id) or {}).get("metadata", {})
        return [
            machine
            for machine in self.machines.values()
            if machine["metadata"]["namespace"] == metadata.get("namespace")
            and machine["spec"]["clusterName"] == metadata.get("name")
        ]

    def nodes_of(self, cluster_id: str) -> list[JsonObject]:
        """Return a cluster's nodes in ``/v3``."""
        return [node for node in self.nodes.values() if node["clusterId"] == cluster_id]

    def spec_of(self, cluster_id: str) -> JsonObject:
        """Return the ``/v1`` spec of a cluster of ``/v3``."""
        spec: JsonObject = (self.find_v1_cluster(cluster_id) or {}).get("spec", {})
        return spec

    def desired_version(self, cluster: JsonObject) -> str:
        """Return the version that a cluster's kubelets should report."""
        if RKE_CONFIG in cluster:
            return str(cluster[RKE_CONFIG].get("kubernetesVersion", "")).partition("-")[0]
        return str(self.spec_of(cluster["id"]).get("kubernetesVersion", ""))

    def add_node(self, node_id: str, host: JsonObject) -> JsonObject:
        """Add a node that is still registering, and return it. ``host`` is what its agent sent."""
        self.nodes[node_id] = {
            "id": node_id,
            "type": "node",
            "name": "",
            "clusterId": node_id.partition(":")[0],
            "requestedHostname": host["name"],
            "state": "registering",
            "transitioning": "yes",
            "transitioningMessage": "waiting to register with Kubernetes",
            "annotations": {},
            "customConfig": {
                "address": host["address"] or "192.0.2.1",
                "internalAddress": host["internal_address"],
                "label": host["labels"],
                "taints": host["taints"],
            },
        }
        return self.nodes[node_id]

    def remove_cluster(self, cluster: JsonObject) -> None:
        """Mark a cluster as being removed. It disappears first from ``/v1``, and then from ``/v3``."""
        if cluster.get("removed"):
            return
        cluster["removed"] = timestamp()
        self.set_state(cluster, "removing", "waiting for its nodes to be deleted")
        v1_cluster = self.find_v1_cluster(cluster["id"])
        if v1_cluster:
            v1_cluster["metadata"]["deletionTimestamp"] = timestamp()
        self.schedule(lambda: self._drop_from_v1(cluster["id"]), 2)
        self.schedule(lambda: self._drop_from_v3(cluster["id"]), 3)

    def _drop_from_v1(self, cluster_id: str) -> None:
        for machine in self.machines_of(cluster_id):
            del self.machines[namespaced_name(machine)]
        v1_cluster = self.find_v1_cluster(cluster_id)
        if v1_cluster:
            del self.v1_clusters[namespaced_name(v1_cluster)]
            for key, snapshot in list(self.snapshots.items()):
                if snapshot["spec"]["clusterName"] == v1_cluster["metadata"]["name"]:
                    del self.snapshots[key]

    def _drop_from_v3(self, cluster_id: str) -> None:
        del self.clusters[cluster_id]
        self.control_plane_statuses.pop(cluster_id, None)
        if cluster_id in self.kube_clusters:
            self.kube_clusters.pop(cluster_id).hosts.clear()  # which ends the controllers that wait for one
        for table in (self.nodes, self.registration_tokens, self.etcd_backups):
            for key in [key for key, resource in table.items() if resource["clusterId"] == cluster_id]:
                del table[key]
