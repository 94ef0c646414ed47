"""What Rancher's APIs have in common: errors, bodies, names and timestamps."""

from __future__ import annotations

import json
import secrets
from datetime import datetime, timedelta, timezone
from typing import Any

from estate_lab.web import Request, Response

JsonObject = dict[str, Any]


class ApiError(Exception):
    """Raised by a request handler to answer with an error in Rancher's format."""

    def __init__(self, status: int, code: str, message: str = "", field: str = "") -> None:
        body = {"type": "error", "status": status, "code": code, "message": message}
        self.response = Response.json(status, body | ({"fieldName": field} if field else {}))


class StatusError(ApiError):
    """Raised to answer with an error in Kubernetes' format, a ``Status``."""

    def __init__(self, status: int, reason: str, message: str, details: JsonObject | None = None) -> None:
        Exception.__init__(self, message)
        body = {"apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure", "code": status}
        optional_fields = {"message": message, "reason": reason, "details": details}
        body |= {key: value for key, value in optional_fields.items() if value}
        self.response = Response.json(status, body)


def conflict_error(resource_type: str, name: str) -> ApiError:
    """Return the 409 for an update of an object that has changed since it was read."""
    return ApiError(
        409,
        "Conflict",
        f'Operation cannot be fulfilled on {resource_type} "{name}": the object has been modified; '
        "please apply your changes to the latest version and try again",
    )


def not_found_error(resource_type: str, name: str) -> ApiError:
    """Return the 404 for an object that does not exist."""
    return ApiError(404, "NotFound", f'{resource_type} "{name}" not found')


def forbidden_error(resource_type: str, name: str) -> ApiError:
    """Return the 403 for an object that the user may not read."""
    return ApiError(403, "Forbidden", f'{resource_type} "{name}" is forbidden: User "u-lab" cannot get it')


def parse_body(request: Request) -> JsonObject:
    """Return the JSON object in a request's body, or raise a 422."""
    try:
        body = json.loads(request.body)
    except ValueError as error:
        raise ApiError(422, "InvalidBodyContent", f"Failed to parse body: {error}") from error
    if not isinstance(body, dict):
        raise ApiError(422, "InvalidBodyContent", "Failed to parse body: not an object")
    return body


def namespaced_name(resource: JsonObject) -> str:
    """Return ``NAMESPACE/NAME``, which is the id of an object in ``/v1``."""
    return "{namespace}/{name}".format_map(resource["metadata"])


def random_name(length: int) -> str:
    """Return random characters from the alphabet that Kubernetes uses for generated names."""
    return "".join(secrets.choice("bcdfghjklmnpqrstvwxz2456789") for _ in range(length))


def timestamp(minutes_ahead: float = 0) -> str:
    """Return the current time plus ``minutes_ahead``, in Rancher's format."""
    return (datetime.now(timezone.utc) + timedelta(minutes=minutes_ahead)).strftime("%Y-%m-%dT%H:%M:%SZ")
