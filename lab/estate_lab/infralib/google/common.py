"""What Google's newer APIs have in common: resource names, pages, timestamps and operations."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Mapping
from datetime import datetime, timezone
from typing import Any

from .discovery import ApiError, Call

Resource = dict[str, Any]
_PAGE_SIZE = 3  # a server may return fewer items than were requested


def current_timestamp() -> str:
    """Return the current time as Google's APIs write it."""
    return f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%S.%fZ}"


def short_name(full_name: str) -> str:
    """Return the last segment of a resource's full name."""
    return full_name.rpartition("/")[2]


def paginate(call: Call, field: str, items: Iterable[Resource], size: int = _PAGE_SIZE) -> Resource:
    """Return the page of ``items`` that the call asks for. Without any items, ``field`` is left out."""
    start = int(call.parameters.get("pageToken", 0))
    all_items = list(items)
    next_page = {"nextPageToken": str(start + size)} if len(all_items) > start + size else {}
    return {field: all_items[start : start + size], **next_page} if all_items else {}


def get_or_404(resources: Mapping[str, Resource], name: str) -> Resource:
    """Return the resource with this full name, or raise NOT_FOUND."""
    if name not in resources:
        raise ApiError(404, "NOT_FOUND", f"Resource '{name}' was not found.")
    return resources[name]


def list_children(resources: Mapping[str, Resource], parent: str) -> list[Resource]:
    """Return the resources whose full name is below ``parent``, sorted by name."""
    return [resource for name, resource in sorted(resources.items()) if name.startswith(f"{parent}/")]


def failed_precondition(message: str) -> ApiError:
    """Return the error for a request that the resource's state does not allow."""
    return ApiError(400, "FAILED_PRECONDITION", message)


class Operations:
    """Long-running operations. None is done when it is first returned, so a client has to poll it."""

    def __init__(self) -> None:
        self.never_polled: set[str] = set()
        self._operations: dict[str, Resource] = {}

    def begin(self, resource: str = "") -> Resource:
        """Return a new operation in the project and location of ``resource``."""
        name = "/".join([*resource.split("/")[:4], "operations", str(uuid.uuid4())]).lstrip("/")
        self.never_polled.add(name)
        self._operations[name] = {"name": name, "done": True, "response": {}}
        return {"name": name}

    def get(self, call: Call) -> Resource:
        """Return an operation, which by now is done."""
        self.never_polled.discard(call.parameters["name"])
        return get_or_404(self._operations, call.parameters["name"])
