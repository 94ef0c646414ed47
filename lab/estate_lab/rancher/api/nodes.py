"""/v3/nodes, and the addresses at which agents register."""

from __future__ import annotations

import base64
import hashlib
import json

from estate_lab.rancher.store import ROLES, World, key_of
from estate_lab.rancher.wire import Object, Refusal, body_of, missing, stale, stamp
from estate_lab.web import Request, Response

from . import norman

RESOURCE = "nodes.management.cattle.io"


def _find(world: World, node_id: str) -> Object:
    if node_id not in world.nodes:
        raise missing(RESOURCE, node_id.partition(":")[2])
    return world.nodes[node_id]


def listing(world: World, request: Request) -> Response:
    return norman.collection(world, request, world.nodes.values())


def read(world: World, request: Request, node_id: str) -> Response:
    return Response.json(200, _find(world, node_id))


def update(world: World, request: Request, node_id: str) -> Response:
    """A controller replaces labels and taints later. Labels left out are kept, but taints are removed."""
    node, body = _find(world, node_id), body_of(request)
    if world.faults.meets("conflicts"):
        raise stale(RESOURCE, node_id)
    taints = [{k: v for k, v in one.items() if v} for one in body.get("taints") or ()]
    if len({(one["key"], one["effect"]) for one in taints}) < len(taints):
        raise Refusal(422, "InvalidFormat", "invalid taints, duplicated key and effect")
    current = node.get("labels", {})
    # The server adds what differs from the current value, and a missing label reads as an empty one.
    labels = {key: value for key, value in (body.get("labels") or current).items() if value or key in current}
    wanted = {"taints": taints, "labels": labels}
    if node.get("nodeName"):
        world.later(lambda: node.update(wanted))
    return Response.json(200, node)


def delete(world: World, request: Request, node_id: str) -> Response:
    node = _find(world, node_id)
    node |= {"state": "removing", "transitioning": "yes", "removed": stamp()}
    world.later(lambda: world.nodes.pop(node_id, None))
    return Response.json(200, node)


def _asked(world: World, request: Request) -> tuple[Object, Object]:
    token = request.headers.get("Authorization", "").removeprefix("Bearer ")
    owner = next((one for one in world.registration_tokens.values() if one["token"] == token), None)
    if not owner:
        raise Refusal(401, "Unauthorized", "cluster not found")
    return world.clusters[owner["clusterId"]], json.loads(base64.b64decode(request.headers["X-Cattle-Node"]))


def register_rke1(world: World, request: Request) -> Response:
    """A node is known by its name alone, and a second agent rewrites its roles."""
    cluster, asked = _asked(world, request)
    if "rancherKubernetesEngineConfig" not in cluster:
        raise Refusal(400, "BadRequest", "not an RKE1 cluster")
    node_id = f"{cluster['id']}:m-{hashlib.md5(asked['name'].encode()).hexdigest()[:12]}"
    node = world.nodes.get(node_id) or world.add_node(node_id, asked)
    node |= {role: role.lower() in asked["roles"] for role in ROLES}
    world.reconcile(cluster["id"])
    return Response.json(200, {})


def register_machine(world: World, request: Request) -> Response:
    """A machine is known by its id alone, and a second run changes nothing."""
    cluster, asked = _asked(world, request)
    twin = world.twin(cluster["id"])
    if not twin or "rkeConfig" not in twin["spec"]:
        raise Refusal(401, "Unauthorized", "not a custom cluster")
    machine = _machine(twin["metadata"], asked)
    if key_of(machine) not in world.machines:
        world.machines[key_of(machine)] = machine
        world.touch(machine)
        world.reconcile(cluster["id"])
    return Response.json(200, {"namespace": twin["metadata"]["namespace"], "token": world.secret()})


def _machine(owner: Object, asked: Object) -> Object:
    labels = {
        **asked["labels"],
        **{f"rke.cattle.io/{ROLES[role]}": "true" for role in ROLES if role.lower() in asked["roles"]},
        **({"rke.cattle.io/node-name": asked["name"]} if asked["named"] else {}),
        "rke.cattle.io/machine-id": asked["id"],
        "rke.cattle.io/cluster-name": owner["name"],
        "cluster.x-k8s.io/cluster-name": owner["name"],
    }
    return {
        "apiVersion": "cluster.x-k8s.io/v1beta1",
        "kind": "Machine",
        "metadata": {
            "name": f"custom-{hashlib.sha256(asked['id'].encode()).hexdigest()[:12]}",
            "namespace": owner["namespace"],
            "creationTimestamp": stamp(),
            "labels": labels,
            "state": {"name": "provisioning", "transitioning": True, "message": "waiting for a plan"},
        },
        "spec": {"clusterName": owner["name"]},
        "status": {"phase": "Provisioning"},
        "request": asked,  # what the host itself knows; the API leaves it out
    }
