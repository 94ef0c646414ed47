"""The conventions of /v3: collections, their filters and their pages."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from urllib.parse import urlencode

from estate_lab.rancher.store import World
from estate_lab.rancher.wire import Object
from estate_lab.web import Request, Response

FILTERS = ("id", "name", "clusterId", "state", "requestedHostname", "nodeName", "hostname")


def collection(
    world: World, request: Request, rows: Iterable[Object], view: Callable[[Object], Object] = dict
) -> Response:
    query = request.query
    wanted = {} if world.faults.ignore_filters else {key: query[key] for key in FILTERS if key in query}
    found = [row for row in rows if all(row.get(key) == value for key, value in wanted.items())]
    found.sort(key=lambda row: row["id"])
    limit = int(query.get("limit", 1000))
    limit = limit if 0 <= limit <= 10000 else 10000
    start = next((at for at, row in enumerate(found) if row["id"] == query.get("marker")), 0)
    pagination: Object = {"limit": limit, "total": len(found)}
    if start + limit < len(found):
        following = urlencode(query | {"marker": found[start + limit]["id"]})
        pagination |= {"partial": True, "next": f"{world.root}{request.path}?{following}"}
    data = [view(row) for row in found[start : start + limit]]
    return Response.json(200, {"type": "collection", "data": data, "pagination": pagination})


def relabelled(current: Object, update: Object) -> Object:
    """Labels or annotations after an update: Rancher's own cannot be written or removed."""

    def protected(key: str) -> bool:
        return "cattle.io/" in key and not key.startswith("field.cattle.io/")

    kept = {key: value for key, value in current.items() if protected(key)}
    return {key: str(value) for key, value in update.items() if not protected(key)} | kept
