"""Node labels, as the kubelet's ``node-labels`` argument declares them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from saltext_estate.core.net.node_labels import is_restricted
from saltext_estate.core.output.results import describe_change

from .fields import DNS_NAME

ARGUMENT = "node-labels"

_MANAGED = "saltext-estate/labels"  # an annotation with the keys that pillar had
_NAME = r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"

Labels = dict[str, str]
NEW_NODE: Mapping[str, Any] = {"labels": {}, "managed": []}


def parse(arguments: Iterable[str]) -> Labels:
    """Return the labels in the values of the argument. Raises ``ValueError`` for a malformed one."""
    labels = {}
    for pair in filter(None, ",".join(arguments).split(",")):
        key, equals, value = (part.strip() for part in pair.partition("="))
        prefix, slash, name = key.rpartition("/")
        is_key = re.fullmatch(_NAME, name) and (not slash or re.fullmatch(DNS_NAME, prefix))
        if not (equals and is_key and re.fullmatch(f"({_NAME})?", value)):
            raise ValueError(f"{pair} is not a label such as example.org/rack=a1. The value may be empty.")
        labels[key] = value
    return labels


def without_restricted(argument: str) -> str:
    """Return a value of the argument without its restricted labels."""
    return ",".join(pair for pair in argument.split(",") if not is_restricted(pair.partition("=")[0].strip()))


def read_from_node(node: Mapping[str, Any]) -> dict[str, Any]:
    """Return a node's ``labels``, and the keys among them that are ``managed`` through pillar."""
    managed = node["metadata"].get("annotations", {}).get(_MANAGED, "")
    return {"labels": node["metadata"].get("labels", {}), "managed": list(filter(None, managed.split(",")))}


def differences(current: Mapping[str, Any], declared: Labels) -> dict[str, Any]:
    """Compare ``of_node`` with pillar. A label that somebody else set is no difference."""
    return {
        key: describe_change(current["labels"].get(key), declared.get(key))
        for key in dict.fromkeys([*declared, *current["managed"]])
        if current["labels"].get(key) != declared.get(key)
    }


def build_patch(current: Mapping[str, Any], declared: Labels) -> dict[str, Any] | None:
    """Return the merge patch that gives a node the declared labels, or None if it needs none."""
    labels = {key: sides["new"] for key, sides in differences(current, declared).items()}
    if not labels and set(current["managed"]) == set(declared):
        return None
    return {"metadata": {"labels": labels, "annotations": {_MANAGED: ",".join(sorted(declared)) or None}}}
