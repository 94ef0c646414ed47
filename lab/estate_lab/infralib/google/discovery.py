"""Finds the API method that a request calls, and checks the request against Google's discovery documents."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import unquote

from googleapiclient.discovery_cache import get_static_doc

APIS = (
    ("storage", "v1"),
    ("secretmanager", "v1"),
    ("container", "v1"),
    ("clouddeploy", "v1"),
    ("run", "v2"),
    ("serviceusage", "v1"),
    ("cloudresourcemanager", "v1"),
    ("cloudscheduler", "v1"),
    ("iam", "v1"),
    ("logging", "v2"),
)
_PYTHON_TYPES: dict[str, type | tuple[type, ...]] = {
    "string": str,
    "integer": int,
    "number": (int, float),
    "boolean": bool,
    "array": list,
    "object": dict,
    "any": object,
}
_PATTERNS_BY_FORMAT = {
    "boolean": "true|false",
    "bytes": r"[\w+/-]*=*",
    **dict.fromkeys(("int32", "uint32", "int64", "uint64"), r"-?\d+"),
}


class ApiError(Exception):
    """An error that Google would answer with."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason


class ViolationError(ApiError):
    """A request that no correct client sends. It is recorded, so that a test fails even if it is handled."""

    def __init__(self, message: str) -> None:
        super().__init__(400, "invalid", message)


@dataclass
class Call:
    """A request that has passed the checks, with its path and query parameters together."""

    method: str  # such as storage.objects.get
    parameters: dict[str, str]
    body: dict[str, Any] = field(default_factory=dict)
    media: bytes = b""


class Route(NamedTuple):
    """A URL path pattern, with the method that it calls and that method's discovery document."""

    pattern: re.Pattern[str]
    method: dict[str, Any]
    document: dict[str, Any]

    def validate(self, path: str, query: Mapping[str, str], body: Any, media: bytes) -> Call:
        """Return a request as a ``Call``, or raise ViolationError if the document does not allow it."""
        method_id = self.method["id"]
        rules = self.document["parameters"] | self.method.get("parameters", {})
        path_match = self.pattern.fullmatch(path)
        assert path_match
        for name in query:
            if rules.get(name, {}).get("location") != "query":
                raise ViolationError(f"{method_id} has no query parameter {name}.")
        parameters = {**query, **{name: unquote(value) for name, value in path_match.groupdict().items()}}
        for name, rule in rules.items():
            if name in parameters:
                _check_text(parameters[name], rule, f"{method_id}: {name}")
            elif rule.get("required"):
                raise ViolationError(f"{method_id} needs {name}.")
        if body is not None:
            if "request" not in self.method:
                raise ViolationError(f"{method_id} takes no body.")
            _check_value(self.document, body, self.method["request"], f"{method_id}: body")
        return Call(method_id, parameters, body or {}, media)


def _check_value(document: dict[str, Any], value: Any, schema: dict[str, Any], path: str) -> None:
    schema = document["schemas"].get(schema.get("$ref"), schema)
    if not isinstance(value, _PYTHON_TYPES[schema["type"]]):
        raise ViolationError(f"{path} is not of the type {schema['type']}.")
    if isinstance(value, str):
        _check_text(value, schema, path)
    elif isinstance(value, list) and "items" in schema:
        for item in value:
            _check_value(document, item, schema["items"], f"{path}[]")
    elif isinstance(value, dict) and schema["type"] == "object":
        for key, item in value.items():
            item_schema = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
            if not item_schema:
                raise ViolationError(f"{path} has no field {key}.")
            if item is not None:
                _check_value(document, item, item_schema, f"{path}.{key}")


def _check_text(text: str, rule: dict[str, Any], path: str) -> None:
    pattern = rule.get("pattern") or _PATTERNS_BY_FORMAT.get(rule.get("format", rule["type"]), "(?s).*")
    if not re.fullmatch(pattern, text) or text not in rule.get("enum", [text]):
        raise ViolationError(f"{path} has a value that is not allowed.")


def _all_methods(resource: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield from resource.get("methods", {}).values()
    for child in resource.get("resources", {}).values():
        yield from _all_methods(child)


def _compile_path(template: str, method: dict[str, Any]) -> re.Pattern[str]:
    """Turn a path template into a pattern. ``{name}`` is one segment, and ``{+name}`` may be several."""

    def to_group(placeholder: re.Match[str]) -> str:
        may_span_segments, name = placeholder.groups()
        if not may_span_segments:
            return f"(?P<{name}>[^/]+)"
        pattern = method["parameters"][name].get("pattern", ".+").strip("^$")
        return f"(?P<{name}>{pattern.replace('[^/]', '[^/:]')})"  # a colon starts a verb, as in :run

    return re.compile(re.sub(r"\{(\+?)(\w+)\}", to_group, template))


@cache
def _load_document(api: tuple[str, str]) -> dict[str, Any]:
    return dict(json.loads(get_static_doc(*api)))


def check_schema(api: tuple[str, str], schema: str, value: Any) -> None:
    """Raise ViolationError unless ``value`` fits the named schema of an API such as ``("run", "v1")``."""
    _check_value(_load_document(api), value, {"$ref": schema}, schema)


@cache
def _load_routes(api: tuple[str, str]) -> list[Route]:
    routes = []
    document = _load_document(api)
    for method in _all_methods(document):
        templates = [f"/{document['servicePath']}{method['path']}"]
        if method.get("mediaUpload"):
            templates.append(method["mediaUpload"]["protocols"]["simple"]["path"])
        routes += [Route(_compile_path(template, method), method, document) for template in templates]
    return routes


def find_route(verb: str, quoted_path: str, is_implemented: Callable[[str], object]) -> Route | None:
    """Return the route for a request. On one host some APIs share a path, so an implemented method wins."""
    fallback = None
    for api in APIS:
        for route in _load_routes(api):
            if route.method["httpMethod"] == verb and route.pattern.fullmatch(quoted_path):
                if is_implemented(route.method["id"]):
                    return route
                fallback = fallback or route
    return fallback
