"""
A stand-in for NetBox's device list.

Like NetBox, it ignores a filter that it does not know. It also ignores a filter on a custom field whose
type is JSON or whose filter logic is disabled, and a boolean that is not spelt as Django expects. Text
matches by substring unless the filter logic is exact.

If a filter is repeated, the stand-in reads only its last value.
"""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

from .web import Request, Response

_SLUG_FILTERS = ("manufacturer", "role", "site", "tag")
_BOOLEANS = {"true": True, "True": True, "2": True, "false": False, "False": False, "3": False}


def _nested_object(endpoint: str, slug: str) -> dict[str, Any]:
    """Return the short form in which NetBox embeds a related object."""
    name = slug.title()
    return {"id": 1, "url": f"/api/{endpoint}/1/", "display": name, "name": name, "slug": slug}


def _nested_address(cidr: str | None) -> dict[str, Any] | None:
    """Return the short form in which NetBox embeds an IP address."""
    if not cidr:
        return None
    family = 6 if ":" in cidr else 4
    return {"id": 1, "display": cidr, "family": {"value": family, "label": f"IPv{family}"}, "address": cidr}


def _slugs_for_filter(device: dict[str, Any], filter_name: str) -> list[str]:
    """Return the device's slugs that one of ``_SLUG_FILTERS`` compares its value with."""
    fields = {**device, "manufacturer": device["device_type"]["manufacturer"]}
    related_objects = device["tags"] if filter_name == "tag" else [fields[filter_name]]
    return [related["slug"] for related in related_objects]


def _custom_field_matches(field_type: str, filter_logic: str, filter_value: str, value: Any) -> bool:
    """Return whether NetBox's filter for such a custom field lets a device with ``value`` through."""
    if filter_logic == "disabled" or field_type == "json":
        return True
    if field_type == "boolean":
        return filter_value not in _BOOLEANS or value is _BOOLEANS[filter_value]
    if value is None:
        return filter_value == "null"
    if field_type == "text" and filter_logic == "loose":
        return filter_value.lower() in value.lower()
    items = value if isinstance(value, list) else [value]
    return filter_value in [
        str(item.get("id", item.get("value")) if isinstance(item, dict) else item) for item in items
    ]


class NetBox:
    """The devices and tokens of one NetBox. To serve it, give ``answer`` to a ``web.Server``."""

    def __init__(self, max_page_size: int = 1000) -> None:
        self.max_page_size = max_page_size
        self.devices: list[dict[str, Any]] = []
        self._custom_fields: dict[str, tuple[str, str]] = {}  # type and filter logic, by name
        self.v1_token = secrets.token_hex(20)
        self.v2_token = f"nbt_{secrets.token_hex(6)}.{secrets.token_hex(20)}"

    def add_custom_field(
        self, name: str, field_type: str, values: dict[str, Any], logic: str = "loose"
    ) -> None:
        """Define a custom field. ``values`` are by device name, and other devices have it unset."""
        self._custom_fields[name] = field_type, logic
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
        """Add a device. ``ip`` and ``oob_ip`` have a prefix length, as in ``192.0.2.1/24``."""
        is_ipv6 = ":" in (ip or "")
        self.devices.append(
            {
                "id": max((device["id"] for device in self.devices), default=0) + 1,
                "name": name,
                "device_type": {"id": 1, "manufacturer": _nested_object("dcim/manufacturers", manufacturer)},
                "role": _nested_object("dcim/device-roles", role),
                "site": _nested_object("dcim/sites", site),
                "status": {"value": "active", "label": "Active"},
                "primary_ip": _nested_address(ip),
                "primary_ip4": None if is_ipv6 else _nested_address(ip),
                "primary_ip6": _nested_address(ip) if is_ipv6 else None,
                "oob_ip": _nested_address(oob_ip),
                "config_context": context or {},
                "tags": [_nested_object("extras/tags", tag) for tag in tags],
                "custom_fields": dict.fromkeys(self._custom_fields),
            }
        )

    def answer(self, request: Request) -> Response:
        """Answer a request for the device list: check its token, filter, and return one page."""
        if request.path != "/api/dcim/devices/":
            return Response(404, b"<html>Page Not Found</html>", {"Content-Type": "text/html"})
        if request.headers.get("Authorization") not in (f"Token {self.v1_token}", f"Bearer {self.v2_token}"):
            return Response.json(403, {"detail": "Invalid token"})
        if request.method != "GET":
            return Response.json(403, {"detail": "You do not have permission to perform this action."})
        matches = self.devices
        for name in _SLUG_FILTERS:
            slug = request.query.get(name)
            if not slug:
                continue
            if not any(slug in _slugs_for_filter(device, name) for device in self.devices):
                problem = f"Select a valid choice. {slug} is not one of the available choices."
                return Response.json(400, {name: [problem]})
            matches = [device for device in matches if slug in _slugs_for_filter(device, name)]
        for name, (field_type, logic) in self._custom_fields.items():
            filter_value = request.query.get(f"cf_{name}")
            if filter_value:
                matches = [
                    device
                    for device in matches
                    if _custom_field_matches(field_type, logic, filter_value, device["custom_fields"][name])
                ]
        return self._paginate(request, matches)

    def _paginate(self, request: Request, devices: list[dict[str, Any]]) -> Response:
        """Return the requested page of ``devices``, with a link to the next page if there is one."""
        query = request.query
        if query.get("ordering") != "id":
            devices = sorted(devices, key=lambda device: device["name"] or "")
        limit = min(int(query.get("limit", 50)) or self.max_page_size, self.max_page_size)
        start = int(query.get("offset", 0))
        end = start + limit
        excluded_keys = {"config_context"} & {query.get("exclude")}
        page = [
            {key: value for key, value in device.items() if key not in excluded_keys}
            for device in devices[start:end]
        ]
        next_url = None
        if end < len(devices):
            # The link says http, as it does when NetBox is behind a proxy that does not pass on the scheme.
            next_url = f"http://{request.headers['Host']}{request.path}?{urlencode({**query, 'offset': end})}"
        return Response.json(
            200, {"count": len(devices), "next": next_url, "previous": None, "results": page}
        )
