"""Serves the machines of ``/v1``, which stand for the nodes of RKE2 and K3s clusters."""

from __future__ import annotations

from estate_lab.rancher.controllers import removal
from estate_lab.rancher.store import Store
from estate_lab.rancher.wire import ApiError, JsonObject, conflict_error, not_found_error, parse_body
from estate_lab.web import Request, Response

from . import steve

RESOURCE_TYPE = "machines.cluster.x-k8s.io"


def _find(store: Store, machine_id: str) -> JsonObject:
    if machine_id not in store.machines:
        raise not_found_error(RESOURCE_TYPE, machine_id.partition("/")[2])
    return store.machines[machine_id]


def list_all(store: Store, request: Request, namespace: str | None) -> Response:
    """Return one page of the machines, in one namespace or in all."""
    return steve.collection_page(store, request, store.machines.values(), namespace)


def read(store: Store, request: Request, machine_id: str) -> Response:
    """Return one machine by ``NAMESPACE/NAME``."""
    return Response.json(200, steve.render(store, _find(store, machine_id)))


def update(store: Store, request: Request, machine_id: str) -> Response:
    """Replace a machine's labels and annotations, if the body has the current resource version."""
    machine = _find(store, machine_id)
    body = parse_body(request)
    metadata = body.get("metadata", {})
    steve.require_resource_version(metadata)
    if store.faults.consume("conflicts"):
        store.bump_resource_version(machine)
    if metadata["resourceVersion"] != machine["metadata"]["resourceVersion"]:
        raise conflict_error(RESOURCE_TYPE, machine["metadata"]["name"])
    steve.check_string_maps(metadata)
    if body.get("spec", {}).get("clusterName") != machine["spec"]["clusterName"]:
        raise ApiError(422, "Invalid", "spec.clusterName: Forbidden: field is immutable")
    machine["metadata"] |= {key: metadata.get(key) or {} for key in ("labels", "annotations")}
    store.bump_resource_version(machine)
    return Response.json(200, steve.render(store, machine))


def delete(store: Store, request: Request, machine_id: str) -> Response:
    """Start to remove a machine. Finalizers keep it until its node has gone."""
    machine = _find(store, machine_id)
    removal.delete_machine(store, machine)
    return Response.json(200, steve.render(store, machine))
