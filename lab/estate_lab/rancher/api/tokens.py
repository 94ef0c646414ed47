"""Serves ``/v3/tokens``, and generates the kubeconfigs that create those tokens."""

from __future__ import annotations

import base64
import textwrap

from estate_lab.rancher.store import Store
from estate_lab.rancher.wire import JsonObject, not_found_error, random_name, timestamp
from estate_lab.web import Request, Response

from . import norman

KUBECONFIG_TEMPLATE = """\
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
EXEC_LOGIN = "exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: rancher, args: [token]}"


def generate_kubeconfig(store: Store, cluster: JsonObject) -> str:
    """Return a kubeconfig for the cluster. It gets a new token, unless a setting turns tokens off."""
    login = EXEC_LOGIN
    if store.settings["kubeconfig-generate-token"] == "true":
        name = f"kubeconfig-u-lab{random_name(5)}"
        ttl_minutes = float(store.settings["kubeconfig-default-token-ttl-minutes"])
        is_cluster_scoped = cluster["localClusterAuthEndpoint"].get("enabled")
        store.tokens[name] = {
            "id": name,
            "name": name,
            "type": "token",
            "description": "Kubeconfig token",
            "labels": {"authn.management.cattle.io/kind": "kubeconfig"},
            "userId": "u-lab",
            "clusterId": cluster["id"] if is_cluster_scoped else None,
            "isDerived": True,
            "current": False,
            "enabled": True,
            "created": timestamp(),
            "ttl": int(ttl_minutes * 60000),
            "expiresAt": timestamp(ttl_minutes) if ttl_minutes else "",
        }
        store.token_secrets[name] = store.new_secret()
        login = f'token: "{name}:{store.token_secrets[name]}"'
    ca = "\\\n      ".join(textwrap.wrap(base64.b64encode(store.settings["cacerts"].encode()).decode(), 60))
    url = store.settings["server-url"] or store.url
    return KUBECONFIG_TEMPLATE.format(name=cluster["name"], id=cluster["id"], url=url, ca=ca, login=login)


def is_valid_bearer(store: Store, authorization: str) -> bool:
    """Return whether an Authorization header holds a kubeconfig token that is neither revoked nor expired."""
    name, _, secret = authorization.removeprefix("Bearer ").partition(":")
    token = store.tokens.get(name)
    return token is not None and secret == store.token_secrets.get(name) and not _render(token)["expired"]


def _render(token: JsonObject) -> JsonObject:
    return token | {"expired": "" < token["expiresAt"] <= timestamp()}


def _find(store: Store, name: str) -> JsonObject:
    if name not in store.tokens:
        raise not_found_error("tokens.management.cattle.io", name)
    return store.tokens[name]


def list_all(store: Store, request: Request) -> Response:
    """Return one page of the tokens, without their secrets."""
    return norman.collection_page(store, request, store.tokens.values(), _render)


def read(store: Store, request: Request, name: str) -> Response:
    """Return one token by its name, without its secret."""
    return Response.json(200, _render(_find(store, name)))


def delete(store: Store, request: Request, name: str) -> Response:
    """Revoke a token."""
    del store.tokens[_find(store, name)["id"]]
    return Response(204)
