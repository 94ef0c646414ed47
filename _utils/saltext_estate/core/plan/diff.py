"""Compares and merges nested mappings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from saltext_estate.core.config.secrets import MASK


def iter_leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each scalar or empty container in nested data, with a path such as ``a.b[0]``."""
    if isinstance(value, Mapping) and (value or not path):
        for key, item in value.items():
            yield from iter_leaves(item, f"{path}.{key}" if path else str(key))
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from iter_leaves(item, f"{path}[{index}]")
    else:
        yield path, value


def compare(old: Mapping[str, Any], new: Mapping[str, Any], mask: bool = False) -> dict[str, Any]:
    """
    Return ``{path: {"old": ..., "new": ...}}`` for each leaf that differs.

    ``mask`` hides every text value, for data in which any of them could be a secret.
    """
    old_leaves = dict(iter_leaves(old))
    new_leaves = dict(iter_leaves(new))
    absent = object()

    def display(value: Any) -> Any:
        return MASK if mask and isinstance(value, str) else value

    return {
        path: {"old": display(old_leaves.get(path)), "new": display(new_leaves.get(path))}
        for path in {**old_leaves, **new_leaves}
        if not _is_equal(old_leaves.get(path, absent), new_leaves.get(path, absent))
    }


def _is_equal(old: Any, new: Any) -> bool:
    """Compare like ``==``, except that ``True`` differs from 1 and ``False`` from 0."""
    return bool(old == new) and isinstance(old, bool) == isinstance(new, bool)


def deep_merge(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``base`` with ``overrides``: mappings merge, other values replace, and None removes a key."""
    merged = dict(base)
    for key, value in overrides.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, Mapping):
            merged[key] = deep_merge(merged[key] if isinstance(merged.get(key), Mapping) else {}, value)
        else:
            merged[key] = value
    return merged
