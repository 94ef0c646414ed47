"""Compares and merges nested mappings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.output.results import describe_change


def iter_leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Every value that is not a container, by a path such as ``a.b[0]``."""
    if isinstance(value, Mapping) and (value or not path):
        for key, item in value.items():
            yield from iter_leaves(item, f"{path}.{key}" if path else str(key))
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from iter_leaves(item, f"{path}[{index}]")
    else:
        yield path, value


def compare(old: Mapping[str, Any], new: Mapping[str, Any], mask: bool = False) -> dict[str, Any]:
    """Old and new by path. ``mask`` hides text, in which a secret could be."""
    before, after, absent = dict(iter_leaves(old)), dict(iter_leaves(new)), object()

    def shown(value: Any) -> Any:
        return MASK if mask and isinstance(value, str) else value

    return {
        path: describe_change(shown(before.get(path)), shown(after.get(path)))
        for path in {**before, **after}
        if not _same(before.get(path, absent), after.get(path, absent))
    }


def _same(one: Any, other: Any) -> bool:
    """To Python, ``True`` is 1."""
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def deep_merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Mappings are merged, anything else is replaced, and ``None`` removes a key."""
    result = dict(base)
    for key, value in over.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, Mapping):
            result[key] = deep_merge(result[key] if isinstance(result.get(key), Mapping) else {}, value)
        else:
            result[key] = value
    return result
