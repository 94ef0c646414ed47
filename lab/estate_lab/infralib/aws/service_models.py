"""Checks requests and responses against botocore's service models, more strictly than its client does."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import botocore.session

Json = dict[str, Any]
_PYTHON_TYPES: dict[str, Any] = {
    "structure": dict,
    "map": dict,
    "list": list,
    "string": str,
    "boolean": bool,
    "integer": int,
    "long": int,
    "timestamp": (int, float),
}
_PAGE_SIZE = 2  # small, so that a client that ignores pagination fails


class ServiceError(Exception):
    """An error that AWS would answer with."""

    def __init__(self, code: str, message: str = "") -> None:
        super().__init__(message or code)
        self.code = code


@cache
def _service_model(service: str) -> Any:
    return botocore.session.Session().get_service_model(service)


def _constraint_violations(shape: Any, value: Any, path: str) -> Iterator[str]:
    size = value if isinstance(value, (int, float)) else len(value)
    rules = shape.metadata
    if not rules.get("min", size) <= size <= rules.get("max", size):
        yield f"{path} has the size {size}, which is out of range"
    if value not in (rules.get("enum") or [value]):
        yield f"{path} is none of {rules['enum']}"
    pattern = rules.get("pattern")
    # Python's re cannot read Unicode properties such as \p{L}.
    if pattern is not None and "\\p{" not in pattern and not re.fullmatch(pattern, value):
        yield f"{path} does not match {pattern}"


def _violations(shape: Any, value: Any, path: str) -> Iterator[str]:
    """Yield a message for each way in which ``value`` breaks its shape in the model."""
    if not isinstance(value, _PYTHON_TYPES[shape.type_name]):
        yield f"{path} is not of the type {shape.type_name}"
        return
    yield from _constraint_violations(shape, value, path)
    if shape.type_name == "structure":
        yield from (f"{path}.{name} is missing" for name in shape.required_members if name not in value)
        yield from (f"{path}.{name} is unknown" for name in value if name not in shape.members)
        for name in value.keys() & shape.members:
            yield from _violations(shape.members[name], value[name], f"{path}.{name}")
    elif shape.type_name == "list":
        for item in value:
            yield from _violations(shape.member, item, f"{path}[]")
    elif shape.type_name == "map":
        for name, item in value.items():
            yield from _violations(shape.value, item, f"{path}.{name}")


def dispatch(backend: object, service: str, action: str, request: Json) -> Json:
    """Call the backend's method for ``action``, named as in boto3, and check the request and the response."""
    model = _service_model(service).operation_model(action)
    violations = list(_violations(model.input_shape, request, action))
    if violations:
        code = "InvalidInputException" if service == "codebuild" else "ValidationException"
        raise ServiceError(code, violations[0])
    method = getattr(backend, botocore.xform_name(action), None)
    if not method:
        raise ServiceError("UnknownOperationException", f"The lab has no {action}.")
    response: Json = method(request) or {}
    violations = list(_violations(model.output_shape, response, action)) if model.output_shape else []
    if violations:
        raise ServiceError("LabFault", f"The lab's answer is wrong: {violations[0]}")
    return response


def paginate(key: str, items: list[Any], request: Json) -> Json:
    """Return the page of ``items`` that the request asks for, under ``key``."""
    start = int(request.get("nextToken", 0))
    end = start + _PAGE_SIZE
    return {key: items[start:end], **({"nextToken": str(end)} if items[end:] else {})}
