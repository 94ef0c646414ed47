"""A Rancher server on loopback: its login, its routes, and what a test may look at."""

from __future__ import annotations

import base64
import re
import threading
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote

from estate_lab.web import CertificateAuthority, Request, Response, Server

from . import rke
from .api import clusters, nodes, provisioning, registration_tokens, tokens
from .faults import Gate
from .programs import installer
from .store import World
from .wire import Object, Refusal, missing, random_name

BAD_GATEWAY = Response(
    502, b"<html><body><center><h1>502 Bad Gateway</h1></center></body></html>", {"Content-Type": "text/html"}
)


def _setting(world: World, request: Request, name: str) -> Response:
    if name not in world.settings:
        raise missing("settings.management.cattle.io", name)
    return Response.json(200, {"type": "setting", "id": name, "name": name, "value": world.settings[name]})


def _releases(world: World, request: Request, kind: str) -> Response:
    data = [{"id": version, "type": "release", "version": version} for version in world.releases[kind]]
    return Response.json(200, {"type": "collection", "data": data})


Routes = dict[str, dict[str, Callable[..., Response]]]
PUBLIC: Routes = {
    "/ping": {"GET": lambda *_: Response(200, b"pong")},
    "/cacerts": {"GET": lambda world, _: Response(200, f"{world.settings['cacerts']}\n".encode())},
    "/v3/settings/(cacerts)": {"GET": _setting},
    "/system-agent-install.sh": {"GET": lambda *_: Response(200, installer.script().encode())},
    "/v3/connect/register": {"GET": nodes.register_rke1},
    "/v3/connect/agent": {"GET": nodes.register_machine},
}
PRIVATE: Routes = {
    "/v3/settings/([^/]+)": {"GET": _setting},
    "/v1-(rke2|k3s)-release/releases": {"GET": _releases},
    "/v3/clusters": {"GET": clusters.listing, "POST": clusters.create},
    "/v3/clusters/([^/]+)": {
        "GET": clusters.read,
        "PUT": clusters.update,
        "DELETE": clusters.delete,
        "POST": clusters.act,
    },
    "/v3/clusterregistrationtokens": {"GET": registration_tokens.listing, "POST": registration_tokens.create},
    "/v3/clusterregistrationtokens/([^/]+)": {"GET": registration_tokens.read},
    "/v3/nodes": {"GET": nodes.listing},
    "/v3/nodes/([^/]+)": {"GET": nodes.read, "PUT": nodes.update, "DELETE": nodes.delete},
    "/v3/tokens": {"GET": tokens.listing},
    "/v3/tokens/([^/]+)": {"GET": tokens.read, "DELETE": tokens.delete},
    "/v1/provisioning.cattle.io.clusters?(?:/([^/]+))?": {
        "GET": provisioning.listing,
        "POST": lambda world, request, _: provisioning.create(world, request),
    },
    "/v1/provisioning.cattle.io.clusters?/([^/]+/[^/]+)": {
        "GET": provisioning.read,
        "PUT": provisioning.update,
        "DELETE": provisioning.delete,
    },
    "/v1/cluster.x-k8s.io.machines?(?:/([^/]+))?": {"GET": provisioning.machines},
    "/v1/cluster.x-k8s.io.machines?/([^/]+/[^/]+)": {"GET": provisioning.machine},
}


class Rancher:
    """``settings`` is the pillar that reaches it. The tables are live, so a test may also edit them."""

    def __init__(self, folder: Path, version: str = "v2.11.3") -> None:
        self.authority = CertificateAuthority("dynamiclistener-ca")
        self.server = Server(self._answer, self.authority)
        self._lock = threading.RLock()
        self._world = World(version, self.server.url, self.authority.pem)
        self.url, self.requests = self.server.url, self.server.requests
        self.ca_checksum, self.faults, self.gate = self._world.ca_checksum, self._world.faults, Gate()
        folder.mkdir(parents=True, exist_ok=True)
        (ca_file := folder / "rancher-ca.pem").write_text(self.authority.pem)
        self.settings = {
            "url": self.url,
            "access_key": f"token-{random_name(5)}",
            "secret_key": self._world.secret(),
            "ca_file": str(ca_file),
        }
        self._key = "{access_key}:{secret_key}".format_map(self.settings)

    def __enter__(self) -> Rancher:
        self.server.__enter__()
        return self

    def __exit__(self, *exc: object) -> None:
        self.gate.open()
        self.server.__exit__()

    @property
    def world(self) -> World:
        with self._lock:
            self._world.catch_up()
        return self._world

    @property
    def clusters(self) -> dict[str, Object]:
        """As /v3 shows them, by name, without ``local``."""
        return {one["name"]: one for one in list(self.world.clusters.values()) if one["id"] != "local"}

    @property
    def provisioned(self) -> dict[str, Object]:
        """As /v1 shows them, by name."""
        return {one["metadata"]["name"]: one for one in list(self.world.provisioned.values())}

    @property
    def nodes(self) -> list[Object]:
        """The rows of /v3/nodes. A machine has one only once its cluster is built."""
        return list(self.world.nodes.values())

    @property
    def machines(self) -> list[Object]:
        return list(self.world.machines.values())

    @property
    def tokens(self) -> dict[str, Object]:
        """The kubeconfig tokens that have not been revoked, by name."""
        return self.world.tokens

    @property
    def registration_tokens(self) -> dict[str, Object]:
        return self.world.registration_tokens

    @property
    def connections(self) -> int:
        return self.server.connections

    def secrets(self) -> list[str]:
        """The API secret, and every token issued since."""
        return list(self._world.issued)

    def populate(self, count: int) -> None:
        """Add active RKE1 clusters whose ids sort before those of all others."""
        with self._lock:
            world = self._world
            config = rke.rewritten({}, world.settings["k8s-version"])
            for at in range(len(world.clusters), len(world.clusters) + count):
                cluster = world.add_cluster(f"c-{at:05}", {"name": f"other-{at}", clusters.RKE: config})
                world.mirror(cluster)
                world.show(cluster, "active")

    def _answer(self, request: Request) -> Response:
        if request.path.startswith("/v3/connect/"):
            self.gate.enter()
        with self._lock:
            if self.faults.meets("bad_gateway"):
                return BAD_GATEWAY
            try:
                response = self._route(request)
            except Refusal as refusal:
                return refusal.response
            return BAD_GATEWAY if request.method != "GET" and self.faults.meets("lost_answers") else response

    def _route(self, request: Request) -> Response:
        path = unquote(request.path).rstrip("/")
        logins = (f"Bearer {self._key}", f"Basic {base64.b64encode(self._key.encode()).decode()}")
        known = request.headers.get("Authorization") in logins
        for pattern, methods in (PUBLIC | PRIVATE if known else PUBLIC).items():
            if found := re.fullmatch(pattern, path, re.IGNORECASE):
                if request.method not in methods:
                    raise Refusal(405, "MethodNotAllow", f"Method {request.method} not supported")
                return methods[request.method](self.world, request, *found.groups())
        if known:
            raise Refusal(404, "NotFound", f"failed to find schema {path}")
        message = "Unauthorized 401: must authenticate"
        return Response.json(401, {"type": "error", "status": "401", "message": message})
