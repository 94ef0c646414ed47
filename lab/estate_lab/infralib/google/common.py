"""What the newer APIs have in common: pages, times and operations."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Mapping
from datetime import datetime, timezone
from typing import Any

from .discovery import Call, Failure

Resource = dict[str, Any]
_PAGE = 3  # a server may give fewer than were asked for


def now() -> str:
    return f"{datetime.now(timezone.utc):%Y-%m-%dT%H:%M:%S.%fZ}"


def last(name: str) -> str:
    return name.rpartition("/")[2]


def page(call: Call, field: str, items: Iterable[Resource], size: int = _PAGE) -> Resource:
    start, every = int(call.parameters.get("pageToken", 0)), list(items)
    more = {"nextPageToken": str(start + size)} if len(every) > start + size else {}
    return {field: every[start : start + size], **more} if every else {}


def named(resources: Mapping[str, Resource], name: str) -> Resource:
    if name not in resources:
        raise Failure(404, "NOT_FOUND", f"Resource '{name}' was not found.")
    return resources[name]


def below(resources: Mapping[str, Resource], parent: str) -> list[Resource]:
    return [one for name, one in sorted(resources.items()) if name.startswith(f"{parent}/")]


def invalid(message: str) -> Failure:
    return Failure(400, "FAILED_PRECONDITION", message)


class Operations:
    """None is done when it is returned. ``open`` has those that nobody has seen end."""

    def __init__(self) -> None:
        self.open: set[str] = set()
        self._known: dict[str, Resource] = {}

    def begin(self, resource: str = "") -> Resource:
        name = "/".join([*resource.split("/")[:4], "operations", str(uuid.uuid4())]).lstrip("/")
        self.open.add(name)
        self._known[name] = {"name": name, "done": True, "response": {}}
        return {"name": name}

    def get(self, call: Call) -> Resource:
        self.open.discard(call.parameters["name"])
        return named(self._known, call.parameters["name"])
