"""Serves the roots and schemas of ``/v3`` and ``/v1``, from which Rancher's own clients learn every URL."""

from __future__ import annotations

from estate_lab.rancher.store import Store
from estate_lab.web import Request, Response

# For each API and type: the methods of its collection, and those of one resource.
_METHODS = {
    "v3": {
        "cluster": ("GET POST", "GET PUT DELETE"),
        "clusterRegistrationToken": ("GET POST", "GET"),
        "etcdBackup": ("GET", "GET"),
        "node": ("GET", "GET PUT DELETE"),
        "setting": ("", "GET"),
        "token": ("GET", "GET DELETE"),
    },
    "v1": {
        "cluster.x-k8s.io.machine": ("GET", "GET PUT DELETE"),
        "provisioning.cattle.io.cluster": ("GET POST", "GET PUT DELETE"),
        "rke.cattle.io.etcdsnapshot": ("GET", "GET"),
        "rke.cattle.io.rkecontrolplane": ("", "GET"),
    },
}


def _respond(store: Store, api: str, body: object) -> Response:
    return Response.json(200, body, **{"X-API-Schemas": f"{store.link_root}/{api}/schemas"})


def read_root(store: Store, request: Request, api: str) -> Response:
    """Return an API's root. A header tells where its schemas are."""
    links = {f"{name}s": f"{store.link_root}/{api}/{name.lower()}s" for name in _METHODS[api]}
    return _respond(store, api, {"type": "apiRoot", "links": links})


def list_all(store: Store, request: Request, api: str) -> Response:
    """Return the schemas of the types that the stand-in serves, without their fields."""
    schemas = [
        {
            "id": name,
            "type": "schema",
            "pluralName": f"{name}s",
            "collectionMethods": collection_methods.split(),
            "resourceMethods": resource_methods.split(),
            "links": {
                "self": f"{store.link_root}/{api}/schemas/{name}",
                "collection": f"{store.link_root}/{api}/{name.lower()}s",
            },
        }
        for name, (collection_methods, resource_methods) in _METHODS[api].items()
    ]
    return _respond(store, api, {"type": "collection", "resourceType": "schema", "data": schemas})
