"""Serves the few parts of Kubernetes' API that a drain needs, below ``/k8s/clusters/CLUSTER_ID``."""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping

from estate_lab.rancher.downstream.kube import KubeCluster
from estate_lab.rancher.store import Store
from estate_lab.rancher.wire import JsonObject, StatusError
from estate_lab.web import Request, Response

PATCH_TYPES = ("application/merge-patch+json", "application/strategic-merge-patch+json")
NODE_FIELDS = ("metadata.name",)
POD_FIELDS = ("metadata.name", "metadata.namespace", "spec.nodeName", "status.phase")


def _find_cluster(store: Store, cluster_id: str) -> KubeCluster:
    if cluster_id not in store.clusters:
        raise _not_found_error("clusters.management.cattle.io", cluster_id)
    kube = store.kube_clusters.get(cluster_id)
    if not kube or not kube.is_available:
        raise StatusError(503, "ServiceUnavailable", "the server is currently unable to handle the request")
    return kube


def _not_found_error(kind: str, name: str) -> StatusError:
    return StatusError(404, "NotFound", f'{kind} "{name}" not found', {"name": name, "kind": kind})


def _parse_body(request: Request, content_types: tuple[str, ...]) -> JsonObject:
    if request.headers.get_content_type() not in content_types:
        message = "the body of the request was in an unknown format - accepted media types include: "
        raise StatusError(415, "UnsupportedMediaType", message + ", ".join(content_types))
    try:
        body = json.loads(request.body)
    except ValueError as error:
        raise StatusError(400, "BadRequest", f"error decoding the body: {error}") from error
    if not isinstance(body, dict):
        raise StatusError(400, "BadRequest", "error decoding the body: not an object")
    return body


def _matches_selector(resource: JsonObject, selector: str, fields: tuple[str, ...]) -> bool:
    for term in filter(None, selector.split(",")):
        path, _, value = term.replace("==", "=").partition("=")
        if path.removesuffix("!") not in fields:
            raise StatusError(400, "BadRequest", f"field label not supported: {path}")
        section, _, key = path.removesuffix("!").partition(".")
        if (resource[section].get(key, "") == value) == path.endswith("!"):
            return False
    return True


def _list_page(
    request: Request, kind: str, resources: Mapping[str, JsonObject], fields: tuple[str, ...]
) -> Response:
    """Return one page of a list. ``kind`` is ``API_VERSION/KIND``, which the items do not repeat."""
    try:
        last_key = base64.urlsafe_b64decode(request.query.get("continue", "")).decode()
        limit = int(request.query.get("limit", 0)) or len(resources)
    except ValueError as error:
        raise StatusError(400, "BadRequest", f"invalid limit or continue token: {error}") from error
    selector = request.query.get("fieldSelector", "")
    keys = [
        key
        for key in sorted(resources)
        if key > last_key and _matches_selector(resources[key], selector, fields)
    ]
    metadata = {}
    if len(keys) > limit:
        metadata["continue"] = base64.urlsafe_b64encode(keys[limit - 1].encode()).decode()
    api_version, _, name = kind.rpartition("/")
    items = [resources[key] for key in keys[:limit]]
    return Response.json(
        200, {"apiVersion": api_version, "kind": f"{name}List", "metadata": metadata, "items": items}
    )


def _in_namespace(resources: Mapping[str, JsonObject], namespace: str | None) -> dict[str, JsonObject]:
    return {
        key: resource
        for key, resource in resources.items()
        if namespace in (None, resource["metadata"]["namespace"])
    }


def read_version(store: Store, request: Request, cluster_id: str) -> Response:
    """Return the API server's version. Clients ask for it to see whether a kubeconfig works."""
    _find_cluster(store, cluster_id)
    return Response.json(200, store.clusters[cluster_id].get("version", {}))


def list_nodes(store: Store, request: Request, cluster_id: str) -> Response:
    """Return one page of the nodes."""
    return _list_page(request, "v1/Node", _find_cluster(store, cluster_id).nodes, NODE_FIELDS)


def _find_node(kube: KubeCluster, name: str) -> JsonObject:
    if name not in kube.nodes:
        raise _not_found_error("nodes", name)
    return kube.nodes[name]


def read_node(store: Store, request: Request, cluster_id: str, name: str) -> Response:
    """Return one node by its name."""
    node = _find_node(_find_cluster(store, cluster_id), name)
    return Response.json(200, {"apiVersion": "v1", "kind": "Node", **node})


def patch_node(store: Store, request: Request, cluster_id: str, name: str) -> Response:
    """Apply a merge patch to a node's ``spec.unschedulable``, labels and annotations."""
    kube = _find_cluster(store, cluster_id)
    patch = _parse_body(request, PATCH_TYPES)
    metadata = _find_node(kube, name)["metadata"]
    metadata_patch = patch.get("metadata", {})
    spec_patch = patch.get("spec", {})
    if metadata_patch.get("resourceVersion") not in (None, metadata["resourceVersion"]):
        message = f'Operation cannot be fulfilled on nodes "{name}": the object has been modified'
        raise StatusError(409, "Conflict", message)
    maps = {key: metadata_patch.get(key) or {} for key in ("labels", "annotations")}
    are_strings = all(isinstance(value, str | None) for values in maps.values() for value in values.values())
    if not are_strings or not isinstance(spec_patch.get("unschedulable"), bool | None):
        raise StatusError(422, "Invalid", f'Node "{name}" is invalid: patch: cannot unmarshal a value')
    for section, values in maps.items():
        for key, value in values.items():
            metadata[section].pop(key, None)
            if value is not None:
                metadata[section][key] = value
    if "unschedulable" in spec_patch:
        kube.set_unschedulable(kube.hosts[name], bool(spec_patch["unschedulable"]))
    kube.mark_changed(kube.hosts[name])
    return read_node(store, request, cluster_id, name)


def list_pods(store: Store, request: Request, cluster_id: str, namespace: str | None) -> Response:
    """Return one page of the pods, in one namespace or in all."""
    pods = _find_cluster(store, cluster_id).workloads.pods
    return _list_page(request, "v1/Pod", _in_namespace(pods, namespace), POD_FIELDS)


def _find_pod(kube: KubeCluster, namespace: str, name: str) -> JsonObject:
    if f"{namespace}/{name}" not in kube.workloads.pods:
        raise _not_found_error("pods", name)
    return kube.workloads.pods[f"{namespace}/{name}"]


def read_pod(store: Store, request: Request, cluster_id: str, namespace: str, name: str) -> Response:
    """Return one pod by its name."""
    pod = _find_pod(_find_cluster(store, cluster_id), namespace, name)
    return Response.json(200, {"apiVersion": "v1", "kind": "Pod", **pod})


def evict_pod(store: Store, request: Request, cluster_id: str, namespace: str, name: str) -> Response:
    """Evict a pod, if its disruption budget allows that."""
    kube = _find_cluster(store, cluster_id)
    eviction = _parse_body(request, ("application/json",))
    if (eviction.get("apiVersion"), eviction.get("kind")) != ("policy/v1", "Eviction"):
        raise StatusError(400, "BadRequest", "the body cannot be handled as an Eviction of policy/v1")
    metadata = eviction.get("metadata", {})
    if metadata.get("name") != name or metadata.get("namespace", namespace) != namespace:
        raise StatusError(400, "BadRequest", "name in URL does not match name in Eviction object")
    pod = _find_pod(kube, namespace, name)
    uid = pod["metadata"]["uid"]
    expected_uid = eviction.get("deleteOptions", {}).get("preconditions", {}).get("uid", uid)
    if expected_uid != uid:
        message = (
            f'Operation cannot be fulfilled on Pod "{name}": the UID in the precondition ({expected_uid}) '
            f"does not match the UID in record ({uid}). The object might have been deleted and then recreated"
        )
        raise StatusError(409, "Conflict", message)
    kube.workloads.evict(pod)
    return Response.json(
        201, {"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Success", "code": 201}
    )


def list_budgets(store: Store, request: Request, cluster_id: str, namespace: str | None) -> Response:
    """Return one page of the disruption budgets, in one namespace or in all."""
    workloads = _find_cluster(store, cluster_id).workloads
    budgets = {
        key: budget | {"status": workloads.budget_status(budget)}
        for key, budget in _in_namespace(workloads.budgets, namespace).items()
    }
    return _list_page(request, "policy/v1/PodDisruptionBudget", budgets, NODE_FIELDS)
