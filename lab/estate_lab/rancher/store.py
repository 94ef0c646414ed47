"""The objects that the stand-in Rancher stores, and the background controllers that change them."""

from __future__ import annotations

import hashlib
import heapq
import itertools
import re
import time
from collections.abc import Callable

from . import distributions, rke
from .faults import Faults
from .rke import RKE_CONFIG
from .wire import JsonObject, random_name, timestamp

# For each role: its field on a /v3 node, and its label on a machine.
ROLE_LABELS = {
    "etcd": "rke.cattle.io/etcd-role",
    "controlPlane": "rke.cattle.io/control-plane-role",
    "worker": "rke.cattle.io/worker-role",
}
CONTROLLER_STEP_SECONDS = 0.05


class Store:
    """All state of one server. A cluster appears twice: in ``clusters`` and in ``v1_clusters``."""

    def __init__(self, version: str, url: str, ca_pem: str) -> None:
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
        self.issued_secrets: list[str] = []
        self._serial_numbers = itertools.count(1000)
        self._scheduled: list[tuple[float, int, Callable[[], object]]] = []  # a heap, by due time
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

    def schedule(self, action: Callable[[], object], steps: int = 1) -> None:
        """Have a controller run ``action`` after this many steps."""
        due_at = time.monotonic() + steps * CONTROLLER_STEP_SECONDS
        heapq.heappush(self._scheduled, (due_at, next(self._serial_numbers), action))

    def run_due_controllers(self) -> None:
        """Run the scheduled actions that are due. There is no thread: this is called on each access."""
        while self._scheduled and self._scheduled[0][0] <= time.monotonic():
            _, _, action = heapq.heappop(self._scheduled)
            action()

    def new_secret(self) -> str:
        """Return a new random secret, and add it to ``issued_secrets``."""
        self.issued_secrets.append(random_name(54))
        return self.issued_secrets[-1]

    def bump_resource_version(self, resource: JsonObject) -> None:
        """Mark an object of ``/v1`` as changed, so that an update based on an earlier read conflicts."""
        resource["metadata"]["resourceVersion"] = str(next(self._serial_numbers))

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

    def _machines_of(self, cluster_id: str) -> list[JsonObject]:
        metadata = (self.find_v1_cluster(cluster_id) or {}).get("metadata", {})
        return [
            machine
            for machine in self.machines.values()
            if machine["metadata"]["namespace"] == metadata.get("namespace")
            and machine["spec"]["clusterName"] == metadata.get("name")
        ]

    def _nodes_of(self, cluster_id: str) -> list[JsonObject]:
        return [node for node in self.nodes.values() if node["clusterId"] == cluster_id]

    def _has_every_role(self, cluster_id: str) -> bool:
        nodes = self._nodes_of(cluster_id)
        machines = self._machines_of(cluster_id)
        return all(
            any(node[role] for node in nodes)
            or any(label in machine["metadata"]["labels"] for machine in machines)
            for role, label in ROLE_LABELS.items()
        )

    def reconcile(self, cluster_id: str) -> None:
        """Start to build the cluster, or to update it, once it has a node for every role."""
        cluster = self.clusters.get(cluster_id)
        if not cluster or cluster.get("removed"):
            return
        if not self._has_every_role(cluster_id):
            if RKE_CONFIG in cluster:
                required = "etcd, controlplane and worker nodes"
            else:
                required = "at least one control plane, etcd, and worker node"
            self.set_state(cluster, "provisioning", f"waiting for {required} to be registered")
            return
        state = "updating" if cluster.get("state") in ("active", "updating") else "provisioning"
        self.set_state(cluster, state, self.faults.stuck_message or "configuring nodes")
        self.schedule(lambda: self._finish_provisioning(cluster_id), 2)

    def _finish_provisioning(self, cluster_id: str) -> None:
        """Start the nodes and make the cluster active. If they cannot start, try again later."""
        cluster = self.clusters.get(cluster_id)
        if not cluster or cluster.get("removed"):
            return
        if self.faults.stuck_message or not self._can_start(cluster_id):
            self.reconcile(cluster_id)
            return
        for machine in self._machines_of(cluster_id):
            self._start_machine(machine, cluster_id)
        nodes = self._nodes_of(cluster_id)
        for node in nodes:
            if node["state"] == "registering":
                _start_node(node)
        if cluster.get(RKE_CONFIG):
            cluster |= {"driver": "rancherKubernetesEngine", "provider": "rke"}
            version = cluster[RKE_CONFIG]["kubernetesVersion"].partition("-")[0]
        else:
            version = (self.find_v1_cluster(cluster_id) or {})["spec"]["kubernetesVersion"]
            cluster["provider"] = "k3s" if "k3s" in version else "rke2"
        for node in nodes:
            node["info"] = {"kubernetes": {"kubeletVersion": version}}
        cluster |= {"nodeCount": len(nodes), "version": {"gitVersion": version}}
        self.set_state(cluster, "active")

    def _can_start(self, cluster_id: str) -> bool:
        """Return whether the machines come up. The API itself accepts any version and any label."""
        version = (self.find_v1_cluster(cluster_id) or {}).get("spec", {}).get("kubernetesVersion")
        if version and not any(version in versions for versions in self.releases.values()):
            return False
        new_hosts = [machine["host"] for machine in self._machines_of(cluster_id) if "host" in machine]
        return all(distributions.kubelet_accepts_labels(host["labels"]) for host in new_hosts)

    def _start_machine(self, machine: JsonObject, cluster_id: str) -> None:
        """Give a machine its node in ``/v3``, unless it has one."""
        if "nodeRef" in machine["status"]:
            return
        host = machine.pop("host")
        node = self.add_node(f"{cluster_id}:machine-{random_name(5)}", host)
        node["annotations"]["cluster.x-k8s.io/machine"] = machine["metadata"]["name"]
        node |= {role: label in machine["metadata"]["labels"] for role, label in ROLE_LABELS.items()}
        machine["status"] = {"phase": "Running", "nodeRef": {"kind": "Node", "name": host["name"]}}
        machine["metadata"]["state"] = {"name": "running", "transitioning": False, "message": ""}
        self.bump_resource_version(machine)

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
        for machine in self._machines_of(cluster_id):
            del self.machines[namespaced_name(machine)]
        v1_cluster = self.find_v1_cluster(cluster_id)
        if v1_cluster:
            del self.v1_clusters[namespaced_name(v1_cluster)]

    def _drop_from_v3(self, cluster_id: str) -> None:
        del self.clusters[cluster_id]
        for table in (self.nodes, self.registration_tokens):
            for key in [key for key, resource in table.items() if resource["clusterId"] == cluster_id]:
                del table[key]


def namespaced_name(resource: JsonObject) -> str:
    """Return ``NAMESPACE/NAME``, which is the id of an object in ``/v1``."""
    return "{namespace}/{name}".format_map(resource["metadata"])


def _parse_taint(text: str) -> JsonObject:
    key_and_value, _, effect = text.rpartition(":")
    key, _, value = key_and_value.partition("=")
    return {"key": key, "effect": effect} | ({"value": value} if value else {})


def _start_node(node: JsonObject) -> None:
    """Make a node active. Its labels and taints belong to the Kubernetes node, so they appear only now."""
    name = node["requestedHostname"]
    config = node["customConfig"]
    role_labels = {f"node-role.kubernetes.io/{role.lower()}": "true" for role in ROLE_LABELS if node[role]}
    # Rancher drops a taint that does not have exactly one equals sign.
    taints = [_parse_taint(taint) for taint in config["taints"] if taint.count("=") == 1]
    if node["etcd"] and not node["worker"]:
        taints.append(_parse_taint("node-role.kubernetes.io/etcd=true:NoExecute"))
    if node["controlPlane"] and not node["worker"]:
        taints.append(_parse_taint("node-role.kubernetes.io/controlplane=true:NoSchedule"))
    node |= {
        "state": "active",
        "transitioning": "no",
        "transitioningMessage": "",
        "nodeName": name,
        "hostname": name,
        "ipAddress": config["internalAddress"] or config["address"],
        "labels": {
            "kubernetes.io/hostname": name,
            "kubernetes.io/os": "linux",
            **role_labels,
            **config["label"],
        },
    }
    if taints:
        node["taints"] = taints
