"""/v3/clusterregistrationtokens."""

from __future__ import annotations

from estate_lab.rancher.store import World
from estate_lab.rancher.wire import Object, Refusal, body_of, missing, random_name, stamp
from estate_lab.web import Request, Response

from . import norman

RESOURCE = "clusterregistrationtokens.management.cattle.io"
DOCKER = (
    "sudo docker run -d --privileged --restart=unless-stopped --net=host "
    "-v /etc/kubernetes:/etc/kubernetes -v /var/run:/var/run {variables} "
    "rancher/rancher-agent:{version} --server {url} --token {token}{checksum}"
)
SCRIPT = (
    "{variables} curl {insecure}-fL {url}/system-agent-install.sh | sudo {variables} sh -s - "
    "--server {url} --label 'cattle.io/os=linux' --token {token}{checksum}"
)


def _add(world: World, cluster_id: str, name: str) -> Object:
    key = f"{cluster_id}:{name}"
    if key not in world.registration_tokens:
        world.registration_tokens[key] = {
            "id": key,
            "type": "clusterRegistrationToken",
            "name": name,
            "clusterId": cluster_id,
            "state": "active",
            "created": stamp(),
            "token": world.secret(),
        }
    return world.registration_tokens[key]


def _run_controller(world: World, cluster_id: str) -> None:
    if cluster_id in world.clusters and not world.faults.meets("token_missing"):
        _add(world, cluster_id, "default-token")


def _empty(stored: Object) -> Object:
    return stored | dict.fromkeys(("token", "nodeCommand", "insecureNodeCommand", "command"), "")


def _view(world: World, stored: Object) -> Object:
    url, cluster = world.settings["server-url"], world.clusters[stored["clusterId"]]
    if not url or world.faults.meets("token_empty"):
        return _empty(stored)
    token = "{token}" if world.faults.meets("token_placeholder") else stored["token"]
    pairs = ['{name}="{value}"'.format_map(one) for one in cluster.get("agentEnvVars") or ()]
    values = {"url": url, "token": token, "checksum": f" --ca-checksum {world.ca_checksum}"}
    if "rancherKubernetesEngineConfig" in cluster:
        variables = " ".join(f"-e {pair}" for pair in pairs)
        command = DOCKER.format(variables=variables, version=world.settings["server-version"], **values)
        insecure = ""
    else:
        command, insecure = (
            SCRIPT.format(variables=" ".join(pairs), insecure=flag, **values) for flag in ("", "--insecure ")
        )
    if world.faults.node_command is not None:
        command = world.faults.node_command.replace("{token}", token).replace("{url}", url)
    manifest = f"{url}/v3/import/{token}_{cluster['id']}.yaml"
    return stored | {
        "nodeCommand": command,
        "insecureNodeCommand": insecure,
        "manifestUrl": manifest,
        "command": f"kubectl apply -f {manifest}",
    }


def listing(world: World, request: Request) -> Response:
    _run_controller(world, request.query.get("clusterId", ""))
    return norman.collection(world, request, world.registration_tokens.values(), lambda t: _view(world, t))


def read(world: World, request: Request, key: str) -> Response:
    if key not in world.registration_tokens:
        _run_controller(world, key.partition(":")[0])
    if key not in world.registration_tokens:
        raise missing(RESOURCE, key.partition(":")[2])
    return Response.json(200, _view(world, world.registration_tokens[key]))


def create(world: World, request: Request) -> Response:
    body = body_of(request)
    cluster_id, name = body.get("clusterId"), body.get("name") or f"crt-{random_name(5)}"
    if not cluster_id:
        raise Refusal(422, "MissingRequired", field="clusterId")
    if cluster_id not in world.clusters:
        raise missing("namespaces", cluster_id)
    if world.faults.token_conflict:
        _add(world, cluster_id, "default-token")
    if f"{cluster_id}:{name}" in world.registration_tokens:
        raise Refusal(409, "AlreadyExists", f'{RESOURCE} "{name}" already exists')
    return Response.json(201, _empty(_add(world, cluster_id, name)))
