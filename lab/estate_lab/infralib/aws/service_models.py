"""Checks requests and answers against botocore's service models, more strictly than its client does."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import botocore.session

Json = dict[str, Any]
_TYPES: dict[str, Any] = {
    "structure": dict,
    "map": dict,
    "list": list,
    "string": str,
    "boolean": bool,
    "integer": int,
    "long": int,
    "timestamp": (int, float),
}
_PAGE = 2  # so that a client which does not page is found out


class Fault(Exception):
    def __init__(self, code: str, message: str = "") -> None:
        super().__init__(message or code)
        self.code = code


@cache
def _service(name: str) -> Any:
    return botocore.session.Session().get_service_model(name)


def _limits(shape: Any, value: Any, path: str) -> Iterator[str]:
    size, rules = value if isinstance(value, (int, float)) else len(value), shape.metadata
    if not rules.get("min", size) <= size <= rules.get("max", size):
        yield f"{path} has the size {size}, which is out of range"
    if value not in (rules.get("enum") or [value]):
        yield f"{path} is none of {rules['enum']}"
    if "\\p{" not in (pattern := rules.get("pattern", "\\p{")) and not re.fullmatch(pattern, value):
        yield f"{path} does not match {pattern}"


def _faults(shape: Any, value: Any, path: str) -> Iterator[str]:
    if not isinstance(value, _TYPES[shape.type_name]):
        yield f"{path} is no {shape.type_name}"
        return
    yield from _limits(shape, value, path)
    if shape.type_name == "structure":
        yield from (f"{path}.{name} is missing" for name in shape.required_members if name not in value)
        yield from (f"{path}.{name} is unknown" for name in value if name not in shape.members)
        for name in value.keys() & shape.members:
            yield from _faults(shape.members[name], value[name], f"{path}.{name}")
    elif shape.type_name == "list":
        for item in value:
            yield from _faults(shape.member, item, f"{path}[]")
    elif shape.type_name == "map":
        for name, item in value.items():
            yield from _faults(shape.value, item, f"{path}.{name}")


def serve(backend: object, service: str, action: str, request: Json) -> Json:
    """Calls the method that boto3 would name for ``action``."""
    model = _service(service).operation_model(action)
    if faults := list(_faults(model.input_shape, request, action)):
        raise Fault("InvalidInputException" if service == "codebuild" else "ValidationException", faults[0])
    if not (method := getattr(backend, botocore.xform_name(action), None)):
        raise Fault("UnknownOperationException", f"The lab has no {action}.")
    answer: Json = method(request) or {}
    if model.output_shape and (faults := list(_faults(model.output_shape, answer, action))):
        raise Fault("LabFault", f"The lab's answer is wrong: {faults[0]}")
    return answer


def page(key: str, items: list[Any], request: Json) -> Json:
    end = int(request.get("nextToken", 0)) + _PAGE
    return {key: items[end - _PAGE : end], **({"nextToken": str(end)} if items[end:] else {})}
