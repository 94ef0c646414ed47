"""Serves ``/v3/nodes``, and the endpoints at which agents register."""

from __future__ import annotations

import base64
import hashlib
import json
import uuid

from estate_lab.rancher.controllers import planner, removal
from estate_lab.rancher.rke import RKE_CONFIG
from estate_lab.rancher.store import ROLE_LABELS, Store
from estate_lab.rancher.wire import (
    ApiError,
    JsonObject,
    conflict_error,
    namespaced_name,
    not_found_error,
    parse_body,
    timestamp,
)
from estate_lab.web import Request, Response

from . import norman

RESOURCE_TYPE = "nodes.management.cattle.io"


def _find(store: Store, node_id: str) -> JsonObject:
    if node_id not in store.nodes:
        raise not_found_error(RESOURCE_TYPE, node_id.partition(":")[2])
    return store.nodes[node_id]


def list_all(store: Store, request: Request) -> Response:
    """Return one page of the nodes of all clusters."""
    return norman.collection_page(store, request, store.nodes.values())


def read(store: Store, request: Request, node_id: str) -> Response:
    """Return one node by its id."""
    return Response.json(200, _find(store, node_id))


def update(store: Store, request: Request, node_id: str) -> Response:
    """
    Accept new labels and taints, which a controller applies a little later.

    A body without labels keeps the current ones, but a body without taints removes them all.
    """
    node = _find(store, node_id)
    body = parse_body(request)
    if store.faults.consume("conflicts"):
        raise conflict_error(RESOURCE_TYPE, node_id)
    taints = [{key: value for key, value in taint.items() if value} for taint in body.get("taints") or ()]
    if len({(taint["key"], taint["effect"]) for taint in taints}) < len(taints):
        raise ApiError(422, "InvalidFormat", "invalid taints, duplicated key and effect")
    current = node.get("labels", {})
    # The server adds what differs from the current value, and a missing label reads as an empty one.
    labels = {key: value for key, value in (body.get("labels") or current).items() if value or key in current}
    if node.get("nodeName"):
        store.schedule(lambda: _apply_update(store, node, labels, taints))
    return Response.json(200, node)


def _apply_update(store: Store, node: JsonObject, labels: JsonObject, taints: list[JsonObject]) -> None:
    node.update(taints=taints, labels=labels)
    kube = store.kube_clusters.get(node["clusterId"])
    if kube and node["nodeName"] in kube.nodes:
        kube.nodes[node["nodeName"]]["metadata"]["labels"] = labels
        kube.nodes[node["nodeName"]]["spec"]["taints"] = taints


def delete(store: Store, request: Request, node_id: str) -> Response:
    """Mark a node as being removed, and drop it a little later."""
    node = _find(store, node_id)
    removal.delete_node(store, node)
    return Response.json(200, node)


def _authenticate_agent(store: Store, request: Request) -> tuple[JsonObject, JsonObject]:
    """Return the cluster that an agent's token belongs to, and the agent's description of its host."""
    secret = request.headers.get("Authorization", "").removeprefix("Bearer ")
    token = next((token for token in store.registration_tokens.values() if token["token"] == secret), None)
    if not token:
        raise ApiError(401, "Unauthorized", "cluster not found")
    return store.clusters[token["clusterId"]], json.loads(base64.b64decode(request.headers["X-Cattle-Node"]))


def register_rke1(store: Store, request: Request) -> Response:
    """Answer the agent of an RKE1 node."""
    cluster, host = _authenticate_agent(store, request)
    if RKE_CONFIG not in cluster:
        raise ApiError(400, "BadRequest", "not an RKE1 cluster")
    add_rke1_node(store, cluster, host)
    return Response.json(200, {})


def add_rke1_node(store: Store, cluster: JsonObject, host: JsonObject) -> None:
    """Register an RKE1 node. Only its name identifies it, so a second agent overwrites its roles."""
    node_id = f"{cluster['id']}:m-{hashlib.md5(host['name'].encode()).hexdigest()[:12]}"
    node = store.nodes.get(node_id) or store.add_node(node_id, host)
    node |= {role: role.lower() in host["roles"] for role in ROLE_LABELS}
    _note_running(store, cluster, host)


def register_machine(store: Store, request: Request) -> Response:
    """Answer the system agent of an RKE2 or K3s machine."""
    cluster, host = _authenticate_agent(store, request)
    add_machine(store, cluster, host)
    return Response.json(200, {"namespace": cluster["fleetWorkspaceName"], "token": store.new_secret()})


def add_machine(store: Store, cluster: JsonObject, host: JsonObject) -> None:
    """Register an RKE2 or K3s machine. Only its agent id identifies it, and a second run changes nothing."""
    v1_cluster = store.find_v1_cluster(cluster["id"])
    if not v1_cluster or "rkeConfig" not in v1_cluster["spec"]:
        raise ApiError(401, "Unauthorized", "not a custom cluster")
    machine = _build_machine(v1_cluster["metadata"], host)
    if namespaced_name(machine) not in store.machines:
        store.machines[namespaced_name(machine)] = machine
        store.bump_resource_version(machine)
        _note_running(store, cluster, host)


def _note_running(store: Store, cluster: JsonObject, host: JsonObject) -> None:
    """Have the planner start a host. It is on, even if one of its name was switched off before."""
    store.powered_off_hosts.discard(host["name"])
    planner.reconcile(store, cluster["id"])


def _build_machine(cluster_metadata: JsonObject, host: JsonObject) -> JsonObject:
    role_labels = [label for role, label in ROLE_LABELS.items() if role.lower() in host["roles"]]
    labels = {
        **host["labels"],
        **dict.fromkeys(role_labels, "true"),
        **({"rke.cattle.io/node-name": host["name"]} if host["named"] else {}),
        "rke.cattle.io/machine-id": host["id"],
        "rke.cattle.io/cluster-name": cluster_metadata["name"],
        "cluster.x-k8s.io/cluster-name": cluster_metadata["name"],
    }
    return {
        "apiVersion": "cluster.x-k8s.io/v1beta1",
        "kind": "Machine",
        "metadata": {
            "name": f"custom-{hashlib.sha256(host['id'].encode()).hexdigest()[:12]}",
            "namespace": cluster_metadata["namespace"],
            "uid": str(uuid.uuid4()),
            "creationTimestamp": timestamp(),
            "labels": labels,
            "state": {"name": "provisioning", "transitioning": True, "message": "waiting for a plan"},
        },
        "spec": {"clusterName": cluster_metadata["name"]},
        "status": {"phase": "Provisioning"},
        "host": host,  # kept until the machine starts, and never shown by the API
    }
