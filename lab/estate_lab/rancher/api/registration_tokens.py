"""Serves ``/v3/clusterregistrationtokens``, including each token's node command."""

from __future__ import annotations

from estate_lab.rancher.rke import RKE_CONFIG
from estate_lab.rancher.store import Store
from estate_lab.rancher.wire import ApiError, JsonObject, not_found_error, parse_body, random_name, timestamp
from estate_lab.web import Request, Response

from . import norman

RESOURCE_TYPE = "clusterregistrationtokens.management.cattle.io"
DOCKER_COMMAND = (
    "sudo docker run -d --privileged --restart=unless-stopped --net=host "
    "-v /etc/kubernetes:/etc/kubernetes -v /var/run:/var/run {variables} "
    "rancher/rancher-agent:{version} --server {url} --token {token}{checksum}"
)
INSTALLER_COMMAND = (
    "{variables} curl {insecure}-fL {url}/system-agent-install.sh | sudo {variables} sh -s - "
    "--server {url} --label 'cattle.io/os=linux' --token {token}{checksum}"
)


def _get_or_add(store: Store, cluster_id: str, name: str) -> JsonObject:
    token_id = f"{cluster_id}:{name}"
    if token_id not in store.registration_tokens:
        store.registration_tokens[token_id] = {
            "id": token_id,
            "type": "clusterRegistrationToken",
            "name": name,
            "clusterId": cluster_id,
            "state": "active",
            "created": timestamp(),
            "token": store.new_secret(),
        }
    return store.registration_tokens[token_id]


def _run_controller(store: Store, cluster_id: str) -> None:
    """Create a cluster's default token, as Rancher's controller does in the background."""
    if cluster_id in store.clusters and not store.faults.consume("token_missing"):
        _get_or_add(store, cluster_id, "default-token")


def _render_without_commands(token: JsonObject) -> JsonObject:
    return token | dict.fromkeys(("token", "nodeCommand", "insecureNodeCommand", "command"), "")


def _render(store: Store, token: JsonObject) -> JsonObject:
    url = store.settings["server-url"]
    cluster = store.clusters[token["clusterId"]]
    if not url or store.faults.consume("token_empty"):
        return _render_without_commands(token)
    secret = "{token}" if store.faults.consume("token_placeholder") else token["token"]
    assignments = ['{name}="{value}"'.format_map(variable) for variable in cluster.get("agentEnvVars") or ()]
    values = {"url": url, "token": secret, "checksum": f" --ca-checksum {store.ca_checksum}"}
    if RKE_CONFIG in cluster:
        variables = " ".join(f"-e {assignment}" for assignment in assignments)
        command = DOCKER_COMMAND.format(
            variables=variables, version=store.settings["server-version"], **values
        )
        insecure_command = ""
    else:
        variables = " ".join(assignments)
        command = INSTALLER_COMMAND.format(variables=variables, insecure="", **values)
        insecure_command = INSTALLER_COMMAND.format(variables=variables, insecure="--insecure ", **values)
    if store.faults.node_command is not None:
        command = store.faults.node_command.replace("{token}", secret).replace("{url}", url)
    manifest_url = f"{url}/v3/import/{secret}_{cluster['id']}.yaml"
    return token | {
        "nodeCommand": command,
        "insecureNodeCommand": insecure_command,
        "manifestUrl": manifest_url,
        "command": f"kubectl apply -f {manifest_url}",
    }


def list_all(store: Store, request: Request) -> Response:
    """Return one page of the registration tokens."""
    _run_controller(store, request.query.get("clusterId", ""))
    return norman.collection_page(
        store, request, store.registration_tokens.values(), lambda token: _render(store, token)
    )


def read(store: Store, request: Request, token_id: str) -> Response:
    """Return one token by its id, which is ``CLUSTER_ID:NAME``."""
    cluster_id, _, name = token_id.partition(":")
    if token_id not in store.registration_tokens:
        _run_controller(store, cluster_id)
    if token_id not in store.registration_tokens:
        raise not_found_error(RESOURCE_TYPE, name)
    return Response.json(200, _render(store, store.registration_tokens[token_id]))


def create(store: Store, request: Request) -> Response:
    """Create a token. As in Rancher, the response does not have its commands yet."""
    body = parse_body(request)
    cluster_id = body.get("clusterId")
    name = body.get("name") or f"crt-{random_name(5)}"
    if not cluster_id:
        raise ApiError(422, "MissingRequired", field="clusterId")
    if cluster_id not in store.clusters:
        raise not_found_error("namespaces", cluster_id)
    if store.faults.token_conflict:
        _get_or_add(store, cluster_id, "default-token")
    if f"{cluster_id}:{name}" in store.registration_tokens:
        raise ApiError(409, "AlreadyExists", f'{RESOURCE_TYPE} "{name}" already exists')
    return Response.json(201, _render_without_commands(_get_or_add(store, cluster_id, name)))
