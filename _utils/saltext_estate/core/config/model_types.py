"""Finds the type annotation that a model gives to a nested value."""

from __future__ import annotations

from collections.abc import Sequence
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin


def descend(annotation: Any, path: Sequence[Any]) -> Any:
    """Follow ``path`` through models, mappings, lists and unions. Return None if it leads nowhere."""
    if not path or annotation is Any:
        return annotation
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        return descend(arguments[0], path)
    if origin in (Union, UnionType):
        options = (descend(option, path) for option in arguments)
        return next((option for option in options if option is not None), None)
    if origin is dict or (origin is list and isinstance(path[0], int)):
        return descend(arguments[-1], path[1:])
    field = getattr(annotation, "model_fields", {}).get(path[0])
    return None if field is None else descend(field.rebuild_annotation(), path[1:])
