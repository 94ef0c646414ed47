"""The conventions of Steve, the framework behind ``/v1``: collections, filters, paging and updates."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any
from urllib.parse import urlencode

from estate_lab.rancher.store import Store
from estate_lab.rancher.wire import ApiError, JsonObject, namespaced_name
from estate_lab.web import Request, Response


def render(store: Store, resource: JsonObject) -> JsonObject:
    """Return a Kubernetes object with the fields that Steve adds."""
    kind = f"{resource['apiVersion'].partition('/')[0]}.{resource['kind'].lower()}"
    link = f"{store.link_root}/v1/{kind}s/{namespaced_name(resource)}"
    links = {"self": link, "update": link, "remove": link}
    visible_fields = {key: value for key, value in resource.items() if key != "host"}
    return visible_fields | {"id": namespaced_name(resource), "type": kind, "links": links}


def _matches_filters(resource: JsonObject, query: dict[str, str]) -> bool:
    for term in filter(None, query.get("labelSelector", "").split(",")):
        key, _, value = term.partition("=")
        if resource["metadata"].get("labels", {}).get(key) != value:
            return False
    path, _, substring = query.get("filter", "").partition("=")
    field: Any = resource
    for key in path.split("."):
        field = field.get(key, "") if isinstance(field, dict) else ""
    return substring in str(field)


def collection_page(
    store: Store, request: Request, resources: Iterable[JsonObject], namespace: str | None
) -> Response:
    """Return the page of ``resources`` that the request's filters, ``continue`` and ``limit`` select."""
    query = request.query
    matches = [
        resource
        for resource in sorted(resources, key=namespaced_name)
        if namespace in (None, resource["metadata"]["namespace"])
        and (store.faults.ignore_filters or _matches_filters(resource, query))
    ]
    start = int(query.get("continue", 0))
    end = start + min(int(query.get("limit", 100000)), 1000 if store.faults.ignore_filters else 100000)
    body = {
        "type": "collection",
        "count": len(matches),
        "data": [render(store, resource) for resource in matches[start:end]],
    }
    if end < len(matches):
        next_link = f"{store.link_root}{request.path}?{urlencode(query | {'continue': str(end)})}"
        body |= {"continue": str(end), "pagination": {"partial": True, "next": next_link}}
    return Response.json(200, body)


def require_resource_version(metadata: JsonObject) -> None:
    """Raise Steve's error for an update that does not say which version it is based on."""
    if not metadata.get("resourceVersion"):
        raise ApiError(500, "ServerError", "metadata.resourceVersion is required for update")


def check_string_maps(metadata: JsonObject) -> None:
    """Raise a 400 if the value of a label or an annotation is not text."""
    for key in ("labels", "annotations"):
        if not all(isinstance(value, str) for value in (metadata.get(key) or {}).values()):
            raise ApiError(400, "BadRequest", f"cannot unmarshal into metadata.{key} of type string")
