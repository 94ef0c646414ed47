"""What Rancher's APIs have in common: errors, bodies, names and times."""

from __future__ import annotations

import json
import secrets
from datetime import datetime, timedelta, timezone
from typing import Any

from estate_lab.web import Request, Response

Object = dict[str, Any]


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str = "", field: str = "") -> None:
        body = {"type": "error", "status": status, "code": code, "message": message}
        self.response = Response.json(status, body | ({"fieldName": field} if field else {}))


def stale(resource: str, name: str) -> Refusal:
    return Refusal(
        409,
        "Conflict",
        f'Operation cannot be fulfilled on {resource} "{name}": the object has been modified; '
        "please apply your changes to the latest version and try again",
    )


def missing(resource: str, name: str) -> Refusal:
    return Refusal(404, "NotFound", f'{resource} "{name}" not found')


def forbidden(resource: str, name: str) -> Refusal:
    return Refusal(403, "Forbidden", f'{resource} "{name}" is forbidden: User "u-lab" cannot get it')


def body_of(request: Request) -> Object:
    try:
        body = json.loads(request.body)
    except ValueError as err:
        raise Refusal(422, "InvalidBodyContent", f"Failed to parse body: {err}") from None
    if not isinstance(body, dict):
        raise Refusal(422, "InvalidBodyContent", "Failed to parse body: not an object")
    return body


def random_name(length: int) -> str:
    return "".join(secrets.choice("bcdfghjklmnpqrstvwxz2456789") for _ in range(length))


def stamp(minutes_ahead: float = 0) -> str:
    return (datetime.now(timezone.utc) + timedelta(minutes=minutes_ahead)).strftime("%Y-%m-%dT%H:%M:%SZ")
