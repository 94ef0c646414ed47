"""Defines the value of a tag, and converts Terraform outputs and cloud parameters to one."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from . import hcl, tags


class TagValue(NamedTuple):
    """
    The text that replaces a tag, and its kind, which decides how it is escaped.

    Two kinds may be used as HCL code: ``config`` is text that the config's author wrote, and an
    ``expression`` refers to a module of the same step. The others come from the cloud and are never code:
    ``data`` is a string, ``items`` is a list without its brackets, and ``json`` is any other value.
    """

    text: str
    kind: Literal["config", "data", "json", "items", "expression"] = "config"


TagResolver = Callable[[tags.Tag], TagValue]


def replace_tags(text: str, resolve: TagResolver) -> str:
    """Replace each tag in ``text`` with its value, without escaping."""
    return "".join(part if isinstance(part, str) else resolve(part).text for part in tags.split(text))


def trim_block(template: str, text: str) -> str:
    """
    End ``text`` as YAML ends the block scalar ``template``, whose tags it has replaced.

    The agent reads its YAML again after replacing them, so a blank block is empty. To a chart that is false.
    """
    if "\n" not in template or template.endswith("\n\n") or text == template:
        return text
    if not text.strip():
        return ""
    return text.rstrip("\n") + ("\n" if template.endswith("\n") else "")


def map_strings(value: Any, replace: Callable[[str, str], Any], path: str = "") -> Any:
    """Return a copy of nested data with ``replace(text, path)`` applied to each string, keys included."""
    if isinstance(value, dict):
        paths = {key: f"{path}:{key}" if path else key for key in value}
        return {
            replace(key, paths[key]): map_strings(item, replace, paths[key]) for key, item in value.items()
        }
    if isinstance(value, list):
        return [map_strings(item, replace, f"{path}:{index}") for index, item in enumerate(value)]
    return replace(value, path) if isinstance(value, str) else value


def _compact_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), sort_keys=True, ensure_ascii=False)


def _parse_list_index(index: str, length: int | None = None) -> tuple[int, int | None]:
    """Return the start and end of the slice that an index names. A single item has no end."""
    match = re.fullmatch(r"(\d+)(?:-(\d+))?", index)
    if not match:
        raise ValueError(f"this is a list, and [{index}] is neither a number nor a range.")
    first = int(match[1])
    last = int(match[2] or match[1])
    if first > last:
        raise ValueError(f"the range [{index}] runs backwards.")
    if length is not None and last >= length:
        raise ValueError(f"[{index}] is out of range: the list has {length} items.")
    return first, last + 1 if match[2] else None


def from_output(value: Any, index: str | None) -> TagValue:
    """Convert the value of a Terraform output, or the part of it that ``index`` selects."""
    if index is not None and isinstance(value, list):
        start, end = _parse_list_index(index, len(value))
        value = value[start] if end is None else value[start:end]
    elif index is not None and isinstance(value, dict):
        if index not in value:
            raise ValueError(f"the map has no key {index}.")
        value = value[index]
    elif index is not None:
        raise ValueError("this is neither a list nor a map, so it takes no index.")
    if isinstance(value, list):
        return TagValue(",".join(map(_compact_json, value)), "items")
    if isinstance(value, str | None):
        return TagValue(value or "", "data")
    return TagValue(_compact_json(value), "json")


def from_parameter(text: str, index: str | None, *, is_list: bool) -> TagValue:
    """Convert the text of a cloud parameter, or the items of it that ``index`` selects."""
    if index is None:
        has_quoted_items = is_list and re.fullmatch(r'"[^"\\\n]*"(, ?"[^"\\\n]*")*', text)
        return TagValue(text, "items" if has_quoted_items else "data")
    if not is_list:
        raise ValueError("this parameter is not a StringList, so it takes no index.")
    return from_output([item.strip('"') for item in text.split(",")], index)


def from_same_step_output(module_name: str, key: str, index: str | None) -> TagValue:
    """Return the Terraform expression for an output of another module in the same step."""
    expression = f"module.{module_name}.{key.replace('/', '_')}"
    if index is not None and re.fullmatch(r"\d+(-\d+)?", index):
        start, end = _parse_list_index(index)
        expression = f"{expression}[{start}]" if end is None else f"slice({expression}, {start}, {end})"
    elif index is not None:
        expression += f"[{hcl.quote(index)}]"
    return TagValue(expression, "expression")
