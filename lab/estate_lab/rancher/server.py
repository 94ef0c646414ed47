"""A Rancher server on loopback: authentication, routing, and the state that tests inspect."""

from __future__ import annotations

import base64
import re
import threading
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote

from estate_lab.rancher.api import clusters, nodes, provisioning, registration_tokens, tokens
from estate_lab.rancher.programs import installer
from estate_lab.web import CertificateAuthority, Request, Response, Server

from . import rke
from .faults import RegistrationGate
from .store import Store
from .wire import ApiError, JsonObject, not_found_error, random_name

BAD_GATEWAY = Response(
    502, b"<html><body><center><h1>502 Bad Gateway</h1></center></body></html>", {"Content-Type": "text/html"}
)


def _read_setting(store: Store, request: Request, name: str) -> Response:
    if name not in store.settings:
        raise not_found_error("settings.management.cattle.io", name)
    return Response.json(200, {"type": "setting", "id": name, "name": name, "value": store.settings[name]})


def _list_releases(store: Store, request: Request, kind: str) -> Response:
    data = [{"id": version, "type": "release", "version": version} for version in store.releases[kind]]
    return Response.json(200, {"type": "collection", "data": data})


# Handlers by path pattern and method. Each gets the store, the request and the pattern's groups.
Routes = dict[str, dict[str, Callable[..., Response]]]
PUBLIC_ROUTES: Routes = {
    "/ping": {"GET": lambda *_: Response(200, b"pong")},
    "/cacerts": {"GET": lambda store, _: Response(200, f"{store.settings['cacerts']}\n".encode())},
    "/v3/settings/(cacerts)": {"GET": _read_setting},
    "/system-agent-install.sh": {"GET": lambda *_: Response(200, installer.render_script().encode())},
    "/v3/connect/register": {"GET": nodes.register_rke1},
    "/v3/connect/agent": {"GET": nodes.register_machine},
}
AUTHENTICATED_ROUTES: Routes = {
    "/v3/settings/([^/]+)": {"GET": _read_setting},
    "/v1-(rke2|k3s)-release/releases": {"GET": _list_releases},
    "/v3/clusters": {"GET": clusters.list_all, "POST": clusters.create},
    "/v3/clusters/([^/]+)": {
        "GET": clusters.read,
        "PUT": clusters.update,
        "DELETE": clusters.delete,
        "POST": clusters.run_action,
    },
    "/v3/clusterregistrationtokens": {
        "GET": registration_tokens.list_all,
        "POST": registration_tokens.create,
    },
    "/v3/clusterregistrationtokens/([^/]+)": {"GET": registration_tokens.read},
    "/v3/nodes": {"GET": nodes.list_all},
    "/v3/nodes/([^/]+)": {"GET": nodes.read, "PUT": nodes.update, "DELETE": nodes.delete},
    "/v3/tokens": {"GET": tokens.list_all},
    "/v3/tokens/([^/]+)": {"GET": tokens.read, "DELETE": tokens.delete},
    "/v1/provisioning.cattle.io.clusters?(?:/([^/]+))?": {
        "GET": provisioning.list_clusters,
        "POST": lambda store, request, _: provisioning.create_cluster(store, request),
    },
    "/v1/provisioning.cattle.io.clusters?/([^/]+/[^/]+)": {
        "GET": provisioning.read_cluster,
        "PUT": provisioning.update_cluster,
        "DELETE": provisioning.delete_cluster,
    },
    "/v1/cluster.x-k8s.io.machines?(?:/([^/]+))?": {"GET": provisioning.list_machines},
    "/v1/cluster.x-k8s.io.machines?/([^/]+/[^/]+)": {"GET": provisioning.read_machine},
}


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
        valid_headers = (
            f"Bearer {self._api_key}",
            f"Basic {base64.b64encode(self._api_key.encode()).decode()}",
        )
        is_authenticated = request.headers.get("Authorization") in valid_headers
        routes = PUBLIC_ROUTES | AUTHENTICATED_ROUTES if is_authenticated else PUBLIC_ROUTES
        for pattern, methods in routes.items():
            match = re.fullmatch(pattern, path, re.IGNORECASE)
            if match:
                if request.method not in methods:
                    raise ApiError(405, "MethodNotAllow", f"Method {request.method} not supported")
                return methods[request.method](self.store, request, *match.groups())
        if is_authenticated:
            raise ApiError(404, "NotFound", f"failed to find schema {path}")
        message = "Unauthorized 401: must authenticate"
        return Response.json(401, {"type": "error", "status": "401", "message": message})
