"""The conventions of Norman, the framework behind ``/v3``: collections, filters, paging and labels."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from urllib.parse import urlencode

from estate_lab.rancher.store import Store
from estate_lab.rancher.wire import JsonObject
from estate_lab.web import Request, Response

FILTER_FIELDS = ("id", "name", "clusterId", "state", "requestedHostname", "nodeName", "hostname")


def collection_page(
    store: Store,
    request: Request,
    resources: Iterable[JsonObject],
    render: Callable[[JsonObject], JsonObject] = dict,
) -> Response:
    """Return the page of ``resources`` that the request's filters, ``marker`` and ``limit`` select."""
    query = request.query
    filters = (
        {} if store.faults.ignore_filters else {key: query[key] for key in FILTER_FIELDS if key in query}
    )
    matches = [
        resource
        for resource in resources
        if all(resource.get(key) == value for key, value in filters.items())
    ]
    matches.sort(key=lambda resource: resource["id"])
    limit = int(query.get("limit", 1000))
    limit = limit if 0 <= limit <= 10000 else 10000
    start = next(
        (index for index, resource in enumerate(matches) if resource["id"] == query.get("marker")), 0
    )
    pagination: JsonObject = {"limit": limit, "total": len(matches)}
    if start + limit < len(matches):
        next_query = urlencode(query | {"marker": matches[start + limit]["id"]})
        pagination |= {"partial": True, "next": f"{store.link_root}{request.path}?{next_query}"}
    data = [render(resource) for resource in matches[start : start + limit]]
    return Response.json(200, {"type": "collection", "data": data, "pagination": pagination})


def replace_labels(current: JsonObject, update: JsonObject) -> JsonObject:
    """Return labels or annotations after an update. Rancher's own can be neither written nor removed."""

    def is_protected(key: str) -> bool:
        return "cattle.io/" in key and not key.startswith("field.cattle.io/")

    protected = {key: value for key, value in current.items() if is_protected(key)}
    return {key: str(value) for key, value in update.items() if not is_protected(key)} | protected
