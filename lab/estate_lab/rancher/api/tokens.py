"""/v3/tokens, and the kubeconfigs that add to them."""

from __future__ import annotations

import base64
import textwrap

from estate_lab.rancher.store import World
from estate_lab.rancher.wire import Object, missing, random_name, stamp
from estate_lab.web import Request, Response

from . import norman

KUBECONFIG = """\
apiVersion: v1
kind: Config
clusters:
- name: "{name}"
  cluster:
    server: "{url}/k8s/clusters/{id}"
    certificate-authority-data: "{ca}"

users:
- name: "{name}"
  user:
    {login}

contexts:
- name: "{name}"
  context:
    user: "{name}"
    cluster: "{name}"

current-context: "{name}"
"""
EXEC = "exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: rancher, args: [token]}"


def kubeconfig(world: World, cluster: Object) -> str:
    login = EXEC
    if world.settings["kubeconfig-generate-token"] == "true":
        name = f"kubeconfig-u-lab{random_name(5)}"
        minutes = float(world.settings["kubeconfig-default-token-ttl-minutes"])
        scoped = cluster["localClusterAuthEndpoint"].get("enabled")
        world.tokens[name] = {
            "id": name,
            "name": name,
            "type": "token",
            "description": "Kubeconfig token",
            "labels": {"authn.management.cattle.io/kind": "kubeconfig"},
            "userId": "u-lab",
            "clusterId": cluster["id"] if scoped else None,
            "isDerived": True,
            "current": False,
            "enabled": True,
            "created": stamp(),
            "ttl": int(minutes * 60000),
            "expiresAt": stamp(minutes) if minutes else "",
        }
        login = f'token: "{name}:{world.secret()}"'
    ca = "\\\n      ".join(textwrap.wrap(base64.b64encode(world.settings["cacerts"].encode()).decode(), 60))
    url = world.settings["server-url"] or world.url
    return KUBECONFIG.format(name=cluster["name"], id=cluster["id"], url=url, ca=ca, login=login)


def _view(token: Object) -> Object:
    return token | {"expired": "" < token["expiresAt"] <= stamp()}


def _find(world: World, name: str) -> Object:
    if name not in world.tokens:
        raise missing("tokens.management.cattle.io", name)
    return world.tokens[name]


def listing(world: World, request: Request) -> Response:
    return norman.collection(world, request, world.tokens.values(), _view)


def read(world: World, request: Request, name: str) -> Response:
    return Response.json(200, _view(_find(world, name)))


def delete(world: World, request: Request, name: str) -> Response:
    del world.tokens[_find(world, name)["id"]]
    return Response(204)
