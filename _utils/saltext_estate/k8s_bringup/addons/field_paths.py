"""
Read and write an object's fields by the paths in its ``managedFields``.

A step of a path is ``f:NAME`` for a key of a mapping, ``k:JSON`` for the item of a list that has these keys,
or ``v:JSON`` for the item of a set.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

from saltext_estate.core.net import kube

Path = list[str]


def list_owned(live: kube.KubeObject, manager: str) -> dict[str, Path]:
    """Return the paths of the fields that a manager has applied, by names such as ``ports[port=80].name``."""
    return {
        _format_path(path): path
        for entry in live["metadata"].get("managedFields", ())
        if (entry.get("manager"), entry["operation"]) == (manager, "Apply")
        for path in _iter_leaves(entry.get("fieldsV1", {}), [])
    }


def _iter_leaves(fields: Mapping[str, Any], path: Path) -> Iterator[Path]:
    for step, nested_fields in fields.items():
        if nested_fields:
            yield from _iter_leaves(nested_fields, [*path, step])
        elif step != ".":
            yield [*path, step]


def _format_path(path: Path) -> str:
    name = ""
    for step in path:
        if step.startswith("f:"):
            name += f".{step[2:]}"
        elif step.startswith("k:"):
            name += f"[{','.join(f'{key}={value}' for key, value in json.loads(step[2:]).items())}]"
        else:
            name += f"[{json.loads(step[2:])}]"
    return name.removeprefix(".")


def _descend(parent: Any, step: str) -> Any:
    """Return what one step leads to, or None. A manifest's item may lack a key that the server defaults."""
    if step.startswith("f:"):
        return parent.get(step[2:]) if isinstance(parent, Mapping) else None
    wanted = json.loads(step[2:])
    for item in parent if isinstance(parent, list) else ():
        if item == wanted or (step.startswith("k:") and {**wanted, **item}.items() >= wanted.items()):
            return item
    return None


def read(content: Mapping[str, Any], path: Path) -> Any:
    """Return the value at a path, or None if there is none."""
    value: Any = content
    for step in path:
        value = _descend(value, step)
    return value


def write(content: kube.KubeObject, path: Path, value: Any, live: kube.KubeObject) -> None:
    """Set the value at a path. A list that gains an item takes the order that it has in ``live``."""
    parent: Any = content
    for index, step in enumerate(path):
        is_last = index == len(path) - 1
        is_missing = _descend(parent, step) is None
        if step.startswith("f:") and is_last:
            parent[step[2:]] = value
        elif step.startswith("f:") and is_missing:
            parent[step[2:]] = {} if path[index + 1].startswith("f:") else []
        elif is_missing:
            parent.append(value if is_last else json.loads(step[2:]))
            _sort_like(parent, read(live, path[:index]) or [], step)
        parent = _descend(parent, step)


def _sort_like(items: list[Any], live_items: list[Any], step: str) -> None:
    """Sort a list's items as they are in the live list, since an apply also sets their order."""
    key_names = list(json.loads(step[2:])) if step.startswith("k:") else []

    def position(item: Any) -> int:
        identity = {name: item[name] for name in key_names if name in item} if key_names else item
        live_item = _descend(live_items, step[:2] + json.dumps(identity))
        return len(live_items) if live_item is None else live_items.index(live_item)

    items.sort(key=position)
