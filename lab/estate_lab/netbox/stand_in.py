"""
A stand-in for NetBox's device list.

Like NetBox, it ignores a filter that it does not know. It also ignores a filter on a custom field whose
type is JSON or whose filter logic is disabled, and a boolean that is not spelt as Django expects. Text
matches by substring unless the filter logic is exact.

Of NetBox's other filters, it knows ``manufacturer``, ``role``, ``site``, ``tag``, ``status`` and ``name``.
``tests/system/netbox`` compares its answers with those of a real NetBox.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable, Sequence
from datetime import date
from typing import Any
from urllib.parse import parse_qs, urlencode

from estate_lab.web import Request, Response

_SLUG_FILTERS = ("manufacturer", "role", "site", "tag")
_STATUSES = ("offline", "active", "planned", "staged", "failed", "inventory", "decommissioning")
# The types of custom field whose filter takes no text, not even "null": its parser, and NetBox's message.
_TYPED_FILTERS: dict[str, tuple[Callable[[str], object], str]] = {
    "integer": (int, "Enter a whole number."),
    "object": (int, "Enter a whole number."),
    "multiobject": (int, "Enter a whole number."),
    "decimal": (float, "Enter a number."),
    "date": (lambda text: date.fromisoformat(text).isoformat(), "Enter a valid date."),
}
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


def _values_for_filter(device: dict[str, Any], filter_name: str) -> list[str]:
    """Return what the filter ``name``, ``status`` or one of ``_SLUG_FILTERS`` compares its values with."""
    if filter_name == "name":
        return [device["name"] or "null"]
    if filter_name == "status":
        return [device["status"]["value"]]
    fields = {**device, "manufacturer": device["device_type"]["manufacturer"]}
    related_objects = device["tags"] if filter_name == "tag" else [fields[filter_name]]
    return [related["slug"] for related in related_objects] or ["null"]


def _field_matches(device: dict[str, Any], filter_name: str, filter_values: list[str]) -> bool:
    """Return whether a filter on one of NetBox's own fields lets the device through."""
    field = filter_name.removesuffix("__n")
    values = set(_values_for_filter(device, field))
    if field != filter_name:
        return values.isdisjoint(filter_values)
    if field == "tag":
        return values.issuperset(filter_values)
    if field == "name":
        return values.pop().lower() in map(str.lower, filter_values)
    return not values.isdisjoint(filter_values)


def _custom_field_matches(field_type: str, filter_logic: str, filter_values: list[str], value: Any) -> bool:
    """Return whether NetBox's filter for such a custom field lets a device with ``value`` through."""
    if filter_logic == "disabled" or field_type == "json":
        return True
    if field_type == "boolean":  # this filter reads only its last value
        return filter_values[-1] not in _BOOLEANS or value is _BOOLEANS[filter_values[-1]]
    if value is None:
        return "null" in filter_values
    if field_type == "text" and filter_logic == "loose":
        return any(text.lower() in value.lower() for text in filter_values if text != "null")
    parse = _TYPED_FILTERS[field_type][0] if field_type in _TYPED_FILTERS else str
    items = value if isinstance(value, list) else [value]
    stored_values = [item.get("id", item.get("value")) if isinstance(item, dict) else item for item in items]
    return any(parse(text) in stored_values for text in filter_values)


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
        status: str = "active",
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
                "status": {"value": status, "label": status.title()},
                "primary_ip": _nested_address(ip),
                "primary_ip4": None if is_ipv6 else _nested_address(ip),
                "primary_ip6": _nested_address(ip) if is_ipv6 else None,
                "oob_ip": _nested_address(oob_ip),
                "config_context": context or {},
                "local_context_data": context,
                "tags": [_nested_object("extras/tags", tag) for tag in sorted(tags)],
                "custom_fields": dict.fromkeys(self._custom_fields),
            }
        )

    def answer(self, request: Request) -> Response:
        """Answer a request for the device list: check its token, filter, and return one page."""
        if request.path != "/api/dcim/devices/":
            return Response(404, b"<html>Page Not Found</html>", {"Content-Type": "text/html"})
        keyword, _, token = request.headers.get("Authorization", "").partition(" ")
        if keyword not in ("Token", "Bearer"):
            return Response.json(403, {"detail": "Authentication credentials were not provided."})
        if token not in (self.v1_token, self.v2_token):
            return Response.json(403, {"detail": f"Invalid v{2 if token.startswith('nbt_') else 1} token"})
        if request.method != "GET":
            return Response.json(403, {"detail": "You do not have permission to perform this action."})
        filters = parse_qs(request.query_string)
        errors = {name: self._check_filter(name, values) for name, values in filters.items()}
        if any(errors.values()):
            return Response.json(400, {name: [error] for name, error in errors.items() if error})
        matches = [
            device
            for device in self.devices
            if all(self._matches(device, name, values) for name, values in filters.items())
        ]
        return self._paginate(request, matches)

    def _check_filter(self, name: str, values: list[str]) -> str | None:
        """Return the message with which NetBox refuses a filter's values, or None if it takes them."""
        field = name.removesuffix("__n")
        if field in (*_SLUG_FILTERS, "status"):
            slugs = {slug for device in self.devices for slug in _values_for_filter(device, field)}
            choices = _STATUSES if field == "status" else (*slugs, "null")
            for value in values:
                if value not in choices:
                    return f"Select a valid choice. {value} is not one of the available choices."
        field_type, logic = self._custom_fields.get(name.removeprefix("cf_"), ("", ""))
        if name.startswith("cf_") and field_type in _TYPED_FILTERS and logic != "disabled":
            parse, message = _TYPED_FILTERS[field_type]
            try:
                for value in values:
                    parse(value)
            except ValueError:
                return message
        return None

    def _matches(self, device: dict[str, Any], name: str, values: list[str]) -> bool:
        """Return whether a query parameter lets the device through, as one that is no known filter does."""
        if name.removesuffix("__n") in (*_SLUG_FILTERS, "status", "name"):
            return _field_matches(device, name, values)
        if name in ("has_primary_ip", "has_oob_ip") and values[-1] in _BOOLEANS:
            return bool(device[name.removeprefix("has_")]) is _BOOLEANS[values[-1]]
        field = name.removeprefix("cf_")
        if name.startswith("cf_") and field in self._custom_fields:
            field_type, logic = self._custom_fields[field]
            return _custom_field_matches(field_type, logic, values, device["custom_fields"][field])
        return True

    def _paginate(self, request: Request, devices: list[dict[str, Any]]) -> Response:
        """Return the requested page of ``devices``, with a link to the next page if there is one."""
        query = request.query
        if query.get("ordering") != "id":
            devices = sorted(devices, key=lambda device: (not device["name"], device["name"] or ""))
        limit = min(int(query.get("limit", 50)) or self.max_page_size, self.max_page_size)
        start = int(query.get("offset", 0))
        end = start + limit
        omitted_keys = query.get("omit", "").split(",")  # since 4.7, NetBox ignores exclude=config_context
        page = [
            {key: value for key, value in device.items() if key not in omitted_keys}
            for device in devices[start:end]
        ]

        def link(offset: int) -> str:
            parameters = {**parse_qs(request.query_string), "limit": [str(limit)], "offset": [str(offset)]}
            if offset <= 0:
                del parameters["offset"]
            query_string = urlencode(sorted(parameters.items()), doseq=True)
            # The link says http, as it does when NetBox is behind a proxy that does not pass on the scheme.
            return f"http://{request.headers['Host']}{request.path}?{query_string}"

        links = {
            "next": link(end) if end < len(devices) else None,
            "previous": link(start - limit) if start else None,
        }
        return Response.json(200, {"count": len(devices), **links, "results": page})
