"""Tells which method a request calls, and checks it against Google's discovery documents."""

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
_TYPES: dict[str, type | tuple[type, ...]] = {
    "string": str,
    "integer": int,
    "number": (int, float),
    "boolean": bool,
    "array": list,
    "object": dict,
    "any": object,
}
_TEXTS = {"boolean": "true|false", "bytes": r"[\w+/-]*=*"} | dict.fromkeys(
    ("int32", "uint32", "int64", "uint64"), r"-?\d+"
)


class Failure(Exception):
    """An error that Google would answer with."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status, self.reason = status, reason


class Violation(Failure):
    def __init__(self, message: str) -> None:
        super().__init__(400, "invalid", message)


@dataclass
class Call:
    method: str  # such as storage.objects.get
    parameters: dict[str, str]
    body: dict[str, Any] = field(default_factory=dict)
    media: bytes = b""


class Route(NamedTuple):
    pattern: re.Pattern[str]
    method: dict[str, Any]
    document: dict[str, Any]

    def check(self, path: str, query: Mapping[str, str], body: Any, media: bytes) -> Call:
        name, known = self.method["id"], self.document["parameters"] | self.method.get("parameters", {})
        template = self.pattern.fullmatch(path)
        assert template
        if strays := [key for key in query if known.get(key, {}).get("location") != "query"]:
            raise Violation(f"{name} has no query parameter {strays[0]}.")
        given = {**query, **{key: unquote(value) for key, value in template.groupdict().items()}}
        for key, rule in known.items():
            if key in given:
                _check_text(given[key], rule, f"{name}: {key}")
            elif rule.get("required"):
                raise Violation(f"{name} needs {key}.")
        if body is not None:
            if "request" not in self.method:
                raise Violation(f"{name} takes no body.")
            _check_value(self.document, body, self.method["request"], f"{name}: body")
        return Call(name, given, body or {}, media)


def _check_value(document: dict[str, Any], value: Any, schema: dict[str, Any], where: str) -> None:
    schema = document["schemas"].get(schema.get("$ref"), schema)
    if not isinstance(value, _TYPES[schema["type"]]):
        raise Violation(f"{where} is no {schema['type']}.")
    if isinstance(value, str):
        _check_text(value, schema, where)
    elif isinstance(value, list) and "items" in schema:
        for item in value:
            _check_value(document, item, schema["items"], f"{where}[]")
    elif isinstance(value, dict) and schema["type"] == "object":
        for key, item in value.items():
            if not (rule := schema.get("properties", {}).get(key) or schema.get("additionalProperties")):
                raise Violation(f"{where} has no field {key}.")
            if item is not None:
                _check_value(document, item, rule, f"{where}.{key}")


def _check_text(text: str, rule: dict[str, Any], where: str) -> None:
    pattern = rule.get("pattern") or _TEXTS.get(rule.get("format", rule["type"]), "(?s).*")
    if not re.fullmatch(pattern, text) or text not in rule.get("enum", [text]):
        raise Violation(f"{where} has a value that is not allowed.")


def _methods(resource: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield from resource.get("methods", {}).values()
    for child in resource.get("resources", {}).values():
        yield from _methods(child)


def _pattern(path: str, method: dict[str, Any]) -> re.Pattern[str]:
    def group(found: re.Match[str]) -> str:
        shape = method["parameters"][found[2]].get("pattern", ".+") if found[1] else "[^/]+"
        return f"(?P<{found[2]}>{shape.strip('^$').replace('[^/]', '[^/:]' if found[1] else '[^/]')})"

    return re.compile(re.sub(r"\{(\+?)(\w+)\}", group, path))


@cache
def _document(api: tuple[str, str]) -> dict[str, Any]:
    return dict(json.loads(get_static_doc(*api)))


def check_schema(api: tuple[str, str], schema: str, value: Any) -> None:
    _check_value(_document(api), value, {"$ref": schema}, schema)


@cache
def _routes(api: tuple[str, str]) -> list[Route]:
    routes, document = [], _document(api)
    for method in _methods(document):
        paths = [f"/{document['servicePath']}{method['path']}"]
        if upload := method.get("mediaUpload"):
            paths.append(upload["protocols"]["simple"]["path"])
        routes += [Route(_pattern(path, method), method, document) for path in paths]
    return routes


def route(verb: str, path: str, is_served: Callable[[str], object]) -> Route | None:
    """``path`` is still quoted. On one host, APIs share some paths, so a method that is served wins."""
    found = None
    for one in (one for api in APIS for one in _routes(api)):
        if one.method["httpMethod"] == verb and one.pattern.fullmatch(path):
            if is_served(one.method["id"]):
                return one
            found = found or one
    return found
