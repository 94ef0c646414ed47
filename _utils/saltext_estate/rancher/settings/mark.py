"""
The mark: an annotation that says that this pack manages a cluster.

Its value has the cluster's name, so a copy of a managed cluster does not count as managed.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from saltext_estate.core.errors import InputError
from saltext_estate.rancher.client import JsonObject

ANNOTATION = "saltext-estate/managed"

_FORMAT_VERSION = 1


def build_patch(kind: str, name: str) -> JsonObject:
    """Return the fields that give a cluster its mark."""
    fields = {"annotations": {ANNOTATION: f"{_FORMAT_VERSION}/{name}"}}
    return fields if kind == "rke1" else {"metadata": fields}


def is_marked(name: str, resource: Mapping[str, Any]) -> bool:
    """Return whether a cluster of either API has the mark, in any version of its format."""
    annotations = resource.get("metadata", resource).get("annotations") or {}
    return str(annotations.get(ANNOTATION)).partition("/")[2] == name


def require_marked(name: str, resource: Mapping[str, Any]) -> None:
    """Raise InputError unless the pack manages the cluster."""
    if not is_marked(name, resource):
        raise InputError(
            f"Rancher has a cluster {name} that this pack does not manage. Nothing was changed. "
            f"To take it over, set pillar rancher:clusters:{name}:adopt to true."
        )
