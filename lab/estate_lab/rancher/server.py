"""A Rancher server on loopback: authentication, and the state that tests inspect and change."""

from __future__ import annotations

import base64
import re
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import unquote

from estate_lab.rancher.api import nodes, tokens
from estate_lab.web import CertificateAuthority, Request, Response, Server

from . import rke
from .downstream.kube import KubeCluster
from .faults import RegistrationGate
from .routes import AUTHENTICATED_ROUTES, PUBLIC_ROUTES
from .store import Store
from .wire import ApiError, JsonObject, StatusError, random_name

BAD_GATEWAY = Response(
    502, b"<html><body><center><h1>502 Bad Gateway</h1></center></body></html>", {"Content-Type": "text/html"}
)


class Rancher:
    """
    The server, which runs for the length of a ``with`` block.

    ``settings`` holds the pillar keys that reach it. The properties return live objects, so a test may
    also edit them.
    """

    def __init__(self, folder: Path, version: str = "v2.11.3") -> None:
        self.authority = CertificateAuthority("dynamiclistener-ca")
        self.server = Server(self._handle, self.authority)
        self._lock = threading.RLock()
        self._store = Store(version, self.server.url, self.authority.pem)
        self.url = self.server.url
        self.requests = self.server.requests
        self.ca_checksum = self._store.ca_checksum
        self.faults = self._store.faults
        self.gate = RegistrationGate()
        folder.mkdir(parents=True, exist_ok=True)
        ca_file = folder / "rancher-ca.pem"
        ca_file.write_text(self.authority.pem)
        self.settings = {
            "url": self.url,
            "access_key": f"token-{random_name(5)}",
            "secret_key": self._store.new_secret(),
            "ca_file": str(ca_file),
        }
        self._api_key = "{access_key}:{secret_key}".format_map(self.settings)

    def __enter__(self) -> Rancher:
        self.server.__enter__()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.gate.open()
        self.server.__exit__()

    @property
    def store(self) -> Store:
        """Return the server's state, after running the controllers that are due."""
        with self._lock:
            self._store.run_due_controllers()
        return self._store

    @property
    def clusters(self) -> dict[str, JsonObject]:
        """Return the clusters as ``/v3`` shows them, by name, without ``local``."""
        return {
            cluster["name"]: cluster
            for cluster in list(self.store.clusters.values())
            if cluster["id"] != "local"
        }

    @property
    def v1_clusters(self) -> dict[str, JsonObject]:
        """Return the clusters as ``/v1`` shows them, by name."""
        return {cluster["metadata"]["name"]: cluster for cluster in list(self.store.v1_clusters.values())}

    @property
    def nodes(self) -> list[JsonObject]:
        """Return the nodes of ``/v3``. An RKE2 or K3s machine has one only once its cluster is built."""
        return list(self.store.nodes.values())

    @property
    def machines(self) -> list[JsonObject]:
        """Return the machines of all RKE2 and K3s clusters."""
        return list(self.store.machines.values())

    @property
    def tokens(self) -> dict[str, JsonObject]:
        """Return the kubeconfig tokens that have not been revoked, by name."""
        return self.store.tokens

    @property
    def registration_tokens(self) -> dict[str, JsonObject]:
        """Return the registration tokens, by ``CLUSTER_ID:NAME``."""
        return self.store.registration_tokens

    @property
    def connections(self) -> int:
        """Return how many connections the server has accepted."""
        return self.server.connections

    @property
    def events(self) -> list[tuple[str, str, str]]:
        """
        Return what has happened in the built clusters, in order, as ``(cluster, what, name)``.

        The name is a node's for ``ready``, ``cordoned``, ``uncordoned``, ``removed``, ``upgraded`` and
        ``lost quorum``, a pod's for ``evicted``, and a snapshot's for ``snapshot`` and ``restored``.
        """
        return self.store.events

    def secrets(self) -> list[str]:
        """Return the API key's secret and every token issued so far, for tests that look for leaks."""
        return list(self._store.issued_secrets)

    def add_filler_clusters(self, count: int) -> None:
        """Add active RKE1 clusters whose ids sort before those of all others."""
        with self._lock:
            store = self._store
            config = rke.normalise_config({}, store.settings["k8s-version"])
            for number in range(len(store.clusters), len(store.clusters) + count):
                cluster = store.add_cluster(
                    f"c-{number:05}", {"name": f"other-{number}", rke.RKE_CONFIG: config}
                )
                store.mirror_to_v1(cluster)
                store.set_state(cluster, "active")

    def register_host(self, cluster: str, name: str, roles: Iterable[str]) -> None:
        """Register a new host, as its agent would. The roles are etcd, controlplane and worker."""
        host: JsonObject = {"id": random_name(63), "name": name, "named": True, "roles": list(roles)}
        host |= {"address": "", "internal_address": "", "labels": {}, "taints": []}
        with self._lock:
            v3_cluster = self.clusters[cluster]
            register = nodes.add_rke1_node if rke.RKE_CONFIG in v3_cluster else nodes.add_machine
            register(self._store, v3_cluster, host)

    def set_host_power(self, node_name: str, is_on: bool) -> None:
        """Switch the host of a node off or on. A name that no cluster has is ignored."""
        with self._lock:
            store = self.store
            if is_on:
                store.powered_off_hosts.discard(node_name)
            else:
                store.powered_off_hosts.add(node_name)
            for kube in store.kube_clusters.values():
                if node_name in kube.hosts:
                    kube.set_power(kube.hosts[node_name], is_on)

    def _kube(self, cluster: str) -> KubeCluster:
        return self._store.kube_clusters[self.clusters[cluster]["id"]]

    def kube_nodes(self, cluster: str) -> dict[str, JsonObject]:
        """Return the Kubernetes nodes of a built cluster, by name."""
        with self._lock:
            return dict(self._kube(cluster).nodes)

    def pods(self, cluster: str) -> list[JsonObject]:
        """Return the pods of a built cluster."""
        with self._lock:
            return list(self._kube(cluster).workloads.pods.values())

    def add_pod(
        self,
        cluster: str,
        node: str,
        name: str,
        *,
        namespace: str = "default",
        labels: Mapping[str, str] | None = None,
        owner_kind: str | None = "ReplicaSet",
    ) -> None:
        """Add a running pod. ``owner_kind`` may also be ``DaemonSet``, ``Node`` (a mirror pod) or None."""
        with self._lock:
            self._kube(cluster).workloads.add_pod(node, name, namespace, labels or {}, owner_kind)

    def add_disruption_budget(
        self,
        cluster: str,
        name: str,
        match_labels: Mapping[str, str],
        min_available: int,
        *,
        namespace: str = "default",
    ) -> None:
        """Add a PodDisruptionBudget to a built cluster."""
        with self._lock:
            self._kube(cluster).workloads.add_budget(name, namespace, match_labels, min_available)

    def remove_disruption_budget(self, cluster: str, name: str, *, namespace: str = "default") -> None:
        """Remove a PodDisruptionBudget."""
        with self._lock:
            del self._kube(cluster).workloads.budgets[f"{namespace}/{name}"]

    def snapshots(self, cluster: str) -> list[JsonObject]:
        """Return a cluster's ETCDSnapshot objects, or for RKE1 its backups in ``/v3``, oldest first."""
        with self._lock:
            cluster_id = self.clusters[cluster]["id"]
            backups = self._store.etcd_backups.values()
            snapshots = self._store.snapshots.values()
            return [
                *(backup for backup in backups if backup["clusterId"] == cluster_id),
                *(snapshot for snapshot in snapshots if snapshot["spec"]["clusterName"] == cluster),
            ]

    def _handle(self, request: Request) -> Response:
        if request.path.startswith("/v3/connect/"):
            self.gate.enter()
        with self._lock:
            if self.faults.consume("bad_gateway"):
                return BAD_GATEWAY
            try:
                response = self._route(request)
            except ApiError as error:
                return error.response
            if request.method != "GET" and self.faults.consume("lost_answers"):
                return BAD_GATEWAY
            return response

    def _route(self, request: Request) -> Response:
        path = unquote(request.path).rstrip("/")
        path = re.sub(r"^/k8s/clusters/local(?=/v1(/|$))", "", path)  # Steve also answers behind the proxy
        valid_headers = (
            f"Bearer {self._api_key}",
            f"Basic {base64.b64encode(self._api_key.encode()).decode()}",
        )
        authorization = request.headers.get("Authorization", "")
        is_authenticated = authorization in valid_headers or (
            path.startswith("/k8s/") and tokens.is_valid_bearer(self._store, authorization)
        )
        routes = PUBLIC_ROUTES | AUTHENTICATED_ROUTES if is_authenticated else PUBLIC_ROUTES
        for pattern, methods in routes.items():
            match = re.fullmatch(pattern, path, re.IGNORECASE)
            if match:
                if request.method not in methods:
                    raise ApiError(405, "MethodNotAllow", f"Method {request.method} not supported")
                return methods[request.method](self.store, request, *match.groups())
        if is_authenticated and path.startswith("/k8s/"):
            raise StatusError(404, "NotFound", "the server could not find the requested resource")
        if is_authenticated:
            raise ApiError(404, "NotFound", f"failed to find schema {path}")
        message = "Unauthorized 401: must authenticate"
        return Response.json(401, {"type": "error", "status": "401", "message": message})
