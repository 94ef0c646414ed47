"""What a tag stands for, and how a stored output or parameter becomes that."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from saltext_estate.infralib.clouds import Parameter

from . import hcl, tags


class Value(NamedTuple):
    """
    ``own`` text is the config's, and may be code. An ``expression`` refers to a module of the same step.

    The others come from the cloud, and never are code: ``data`` is text, ``items`` is a list without its
    brackets, and ``json`` is any other value.
    """

    text: str
    kind: Literal["own", "data", "json", "items", "expression"] = "own"


Resolver = Callable[[tags.Tag], Value]


def joined(text: str, resolve: Resolver) -> str:
    return "".join(part if isinstance(part, str) else resolve(part).text for part in tags.split(text))


def replaced(value: Any, replace: Callable[[str, str], Any], path: str = "") -> Any:
    """A copy of nested data. ``replace`` gets each text, keys too, and its path."""
    if isinstance(value, dict):
        places = {key: f"{path}:{key}" if path else key for key in value}
        return {
            replace(key, places[key]): replaced(item, replace, places[key]) for key, item in value.items()
        }
    if isinstance(value, list):
        return [replaced(item, replace, f"{path}:{number}") for number, item in enumerate(value)]
    return replace(value, path) if isinstance(value, str) else value


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), sort_keys=True, ensure_ascii=False)


def _bounds(index: str, size: int | None = None) -> tuple[int, int | None]:
    if not (found := re.fullmatch(r"(\d+)(?:-(\d+))?", index)):
        raise ValueError(f"this is a list, and [{index}] is neither a number nor a range.")
    first, last = int(found[1]), int(found[2] or found[1])
    if first > last:
        raise ValueError(f"the range [{index}] runs backwards.")
    if size is not None and last >= size:
        raise ValueError(f"[{index}] is out of range: the list has {size} items.")
    return first, last + 1 if found[2] else None


def of_output(value: Any, index: str | None) -> Value:
    if index is not None and isinstance(value, list):
        first, end = _bounds(index, len(value))
        value = value[first] if end is None else value[first:end]
    elif index is not None and isinstance(value, dict):
        if index not in value:
            raise ValueError(f"the map has no key {index}.")
        value = value[index]
    elif index is not None:
        raise ValueError("this is neither a list nor a map, so it takes no index.")
    if isinstance(value, list):
        return Value(",".join(map(_json, value)), "items")
    return Value(value or "", "data") if isinstance(value, str | None) else Value(_json(value), "json")


def of_parameter(found: Parameter, index: str | None) -> Value:
    if index is None:
        is_quoted = found.is_list and re.fullmatch(r'"[^"\\\n]*"(, ?"[^"\\\n]*")*', found.value)
        return Value(found.value, "items" if is_quoted else "data")
    if not found.is_list:
        raise ValueError("this parameter is no StringList, so it takes no index.")
    return of_output([item.strip('"') for item in found.value.split(",")], index)


def of_sibling(module: str, key: str, index: str | None) -> Value:
    text = f"module.{module}.{key.replace('/', '_')}"
    if index is not None and re.fullmatch(r"\d+(-\d+)?", index):
        first, end = _bounds(index)
        text = f"{text}[{first}]" if end is None else f"slice({text}, {first}, {end})"
    elif index is not None:
        text += f"[{hcl.quoted(index)}]"
    return Value(text, "expression")
