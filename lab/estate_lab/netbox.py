"""
A stand-in for NetBox's device list. Like NetBox, it ignores a filter that it does not know.

That goes for a custom field of type JSON or with its filter logic disabled, and for a boolean that is not
spelt as Django expects. Text matches by substring unless the logic is exact.

Of a filter that is repeated it reads only the last value.
"""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

from .web import Request, Response

_BY_SLUG = ("manufacturer", "role", "site", "tag")
_BOOLEANS = {"true": True, "True": True, "2": True, "false": False, "False": False, "3": False}


def _brief(kind: str, slug: str) -> dict[str, Any]:
    return {"id": 1, "url": f"/api/{kind}/1/", "display": slug.title(), "name": slug.title(), "slug": slug}


def _address(cidr: str | None) -> dict[str, Any] | None:
    family = 6 if ":" in (cidr or "") else 4
    brief = {"id": 1, "display": cidr, "family": {"value": family, "label": f"IPv{family}"}, "address": cidr}
    return brief if cidr else None


def _slugs(device: dict[str, Any], name: str) -> list[str]:
    related = {**device, "manufacturer": device["device_type"]["manufacturer"]}
    return [one["slug"] for one in (device["tags"] if name == "tag" else [related[name]])]


def _selects(kind: str, logic: str, wanted: str, value: Any) -> bool:
    """Return whether NetBox's filter for such a custom field lets a device with ``value`` through."""
    if logic == "disabled" or kind == "json":
        return True
    if kind == "boolean":
        return wanted not in _BOOLEANS or value is _BOOLEANS[wanted]
    if value is None:
        return wanted == "null"
    if kind == "text" and logic == "loose":
        return wanted.lower() in value.lower()
    items = value if isinstance(value, list) else [value]
    return wanted in [
        str(item.get("id", item.get("value")) if isinstance(item, dict) else item) for item in items
    ]


class NetBox:
    """Give ``answer`` to a ``web.Server``."""

    def __init__(self, max_page_size: int = 1000) -> None:
        self.max_page_size, self.devices = max_page_size, list[dict[str, Any]]()
        self._custom_fields: dict[str, tuple[str, str]] = {}  # type and filter logic, by name
        self.v1_token, self.v2_token = (
            secrets.token_hex(20),
            f"nbt_{secrets.token_hex(6)}.{secrets.token_hex(20)}",
        )

    def add_custom_field(self, name: str, kind: str, values: dict[str, Any], logic: str = "loose") -> None:
        """Define a custom field. ``values`` are by device name, and other devices have it unset."""
        self._custom_fields[name] = kind, logic
        for device in self.devices:
            device["custom_fields"][name] = values.get(device["name"])

    def add(
        self,
        name: str | None,
        ip: str | None,
        *,
        oob_ip: str | None = None,
        manufacturer: str = "zpe",
        site: str = "ams",
        role: str = "console-server",
        tags: Sequence[str] = (),
        context: dict[str, Any] | None = None,
    ) -> None:
        self.devices.append(
            {
                "id": max((device["id"] for device in self.devices), default=0) + 1,
                "name": name,
                "device_type": {"id": 1, "manufacturer": _brief("dcim/manufacturers", manufacturer)},
                "role": _brief("dcim/device-roles", role),
                "site": _brief("dcim/sites", site),
                "status": {"value": "active", "label": "Active"},
                "primary_ip": _address(ip),
                "primary_ip4": None if ":" in (ip or "") else _address(ip),
                "primary_ip6": _address(ip) if ":" in (ip or "") else None,
                "oob_ip": _address(oob_ip),
                "config_context": context or {},
                "tags": [_brief("extras/tags", tag) for tag in tags],
                "custom_fields": dict.fromkeys(self._custom_fields),
            }
        )

    def answer(self, request: Request) -> Response:
        if request.path != "/api/dcim/devices/":
            return Response(404, b"<html>Page Not Found</html>", {"Content-Type": "text/html"})
        if request.headers.get("Authorization") not in (f"Token {self.v1_token}", f"Bearer {self.v2_token}"):
            return Response.json(403, {"detail": "Invalid token"})
        if request.method != "GET":
            return Response.json(403, {"detail": "You do not have permission to perform this action."})
        query, found = request.query, self.devices
        for name in (name for name in _BY_SLUG if query.get(name)):
            if not any(query[name] in _slugs(device, name) for device in self.devices):
                problem = f"Select a valid choice. {query[name]} is not one of the available choices."
                return Response.json(400, {name: [problem]})
            found = [device for device in found if query[name] in _slugs(device, name)]
        for name, (kind, logic) in self._custom_fields.items():
            wanted = query.get(f"cf_{name}")
            if wanted:
                found = [
                    device for device in found if _selects(kind, logic, wanted, device["custom_fields"][name])
                ]
        if query.get("ordering") != "id":
            found = sorted(found, key=lambda device: device["name"] or "")
        limit = min(int(query.get("limit", 50)) or self.max_page_size, self.max_page_size)
        start = int(query.get("offset", 0))
        # As behind a proxy that does not pass on the scheme.
        link = (
            f"http://{request.headers['Host']}{request.path}?{urlencode({**query, 'offset': start + limit})}"
        )
        left_out = {"config_context"} & {query.get("exclude")}
        page = [{key: one[key] for key in one if key not in left_out} for one in found[start : start + limit]]
        following = link if start + limit < len(found) else None
        return Response.json(200, {"count": len(found), "next": following, "previous": None, "results": page})
