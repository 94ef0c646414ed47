"""
Reads and restores single fields of a cluster. Nothing here does I/O.

A field is a value that is not a mapping, so a list is one field. Its path is its keys, joined by dots.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from saltext_estate.core.plan import diff
from saltext_estate.rancher.client import JsonObject

from . import specs

# In ``/v3``, these hold any keys. A key is removed by leaving it out, and an object's field by a null.
_STRING_MAPS = (
    "annotations",
    "extraArgs",
    "labels",
    "matchLabels",
    "nodeSelector",
    "options",
    "winExtraArgs",
)
_KEPT_WHEN_EMPTY = ("annotations", "labels", "metadata", "rkeConfig", "spec", specs.RKE_CONFIG)


def find_keys(desired: Mapping[str, Any], parents: Sequence[str] = ()) -> dict[str, list[str]]:
    """Return the keys of each field by its path, which cannot be split, since a key may hold dots."""
    keys_by_path: dict[str, list[str]] = {}
    for key, value in desired.items():
        keys = [*parents, str(key)]
        keys_by_path |= find_keys(value, keys) if isinstance(value, Mapping) else {".".join(keys): keys}
    return keys_by_path


def read(resource: Any, keys: Iterable[str]) -> Any:
    """Return the value under these keys, or None."""
    for key in keys:
        resource = resource.get(key) if isinstance(resource, Mapping) else None
    return resource


def may_have_default(keys: Sequence[str], value: Any) -> bool:
    """Return whether Rancher may fill in this field of a new cluster that lacks it, as only ``/v3`` does."""
    is_in_string_map = len(keys) > 1 and keys[-2] in _STRING_MAPS
    is_in_v1 = keys[0] in ("metadata", "spec")
    return not (is_in_v1 or is_in_string_map or isinstance(value, list) or keys[0] == "description")


def nest(fields: Iterable[tuple[Sequence[str], Any]]) -> JsonObject:
    """Return fields, each a pair of its keys and a value, as nested mappings."""
    patch: JsonObject = {}
    for (*parents, last_key), value in fields:
        mapping = patch
        for key in parents:
            mapping = mapping.setdefault(key, {})
        mapping[last_key] = value
    return patch


def build_restoring_patch(live: Mapping[str, Any], fields: Iterable[tuple[Sequence[str], Any]]) -> JsonObject:
    """Return the patch that gives fields, each a pair of its keys and a value, those values. None removes."""
    return _remove_emptied_mappings(live, nest(fields))


def _remove_emptied_mappings(live: Mapping[str, Any], patch: Mapping[str, Any]) -> JsonObject:
    """Have the patch remove each mapping that it empties, since even an empty ``s3`` turns a feature on."""
    result = dict(patch)
    for key, value in patch.items():
        if isinstance(value, Mapping) and isinstance(live.get(key), Mapping):
            result[key] = _remove_emptied_mappings(live[key], value)
            remaining = diff.deep_merge(live[key], result[key])
            is_empty = all(str(item).startswith("/v3/schemas/") for item in remaining.values())
            if is_empty and key not in _KEPT_WHEN_EMPTY:
                result[key] = None
    return result


def build_restoring_body(kind: str, live: Mapping[str, Any], patch: Mapping[str, Any]) -> JsonObject:
    """Return the body of the update that applies the result of ``build_restoring_patch``."""
    if kind != "rke1":
        return diff.deep_merge(live, patch)
    return _without_nulls_in_string_maps(specs.build_v3_update(live, patch))


def _without_nulls_in_string_maps(body: Mapping[str, Any]) -> JsonObject:
    result = dict(body)
    for key, value in body.items():
        if isinstance(value, Mapping):
            result[key] = (
                diff.deep_merge({}, value) if key in _STRING_MAPS else _without_nulls_in_string_maps(value)
            )
    return result
