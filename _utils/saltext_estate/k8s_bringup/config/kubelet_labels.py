"""Parse the labels in the kubelet's ``node-labels`` argument, and compare them with a node's."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from saltext_estate.core.net.node_labels import is_restricted
from saltext_estate.core.plan.changes import describe_change

from .fields import DNS_NAME

ARGUMENT = "node-labels"

_MANAGED_KEYS_ANNOTATION = "saltext-estate/labels"  # lists the labels that came from pillar
_LABEL_NAME = r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"

Labels = dict[str, str]
NEW_NODE: Mapping[str, Any] = {"labels": {}, "managed": []}  # read_from_node, for a node yet to register


def parse(arguments: Iterable[str]) -> Labels:
    """Return the labels in the values of the argument. Raises ValueError for a malformed one."""
    labels = {}
    for pair in filter(None, ",".join(arguments).split(",")):
        key, equals, value = (part.strip() for part in pair.partition("="))
        prefix, slash, name = key.rpartition("/")
        is_valid_key = re.fullmatch(_LABEL_NAME, name) and (not slash or re.fullmatch(DNS_NAME, prefix))
        if not (equals and is_valid_key and re.fullmatch(f"({_LABEL_NAME})?", value)):
            raise ValueError(f"{pair} is not a label such as example.org/rack=a1. The value may be empty.")
        labels[key] = value
    return labels


def without_restricted(argument: str) -> str:
    """Return a value of the argument without the labels that a kubelet may not set itself."""
    return ",".join(pair for pair in argument.split(",") if not is_restricted(pair.partition("=")[0].strip()))


def read_from_node(node: Mapping[str, Any]) -> dict[str, Any]:
    """Return a node's ``labels``, and the keys among them that are ``managed`` through pillar."""
    managed = node["metadata"].get("annotations", {}).get(_MANAGED_KEYS_ANNOTATION, "")
    return {"labels": node["metadata"].get("labels", {}), "managed": list(filter(None, managed.split(",")))}


def differences(current: Mapping[str, Any], declared: Labels) -> dict[str, Any]:
    """
    Compare the result of ``read_from_node`` with pillar. Labels that somebody else set are ignored.

    A label that has left pillar is removed, unless ``current`` has a value for it under ``earlier``.
    """
    desired = {**current.get("earlier", {}), **declared}
    return {
        key: describe_change(current["labels"].get(key), desired.get(key))
        for key in dict.fromkeys([*declared, *current["managed"]])
        if current["labels"].get(key) != desired.get(key)
    }


def build_patch(current: Mapping[str, Any], declared: Labels) -> dict[str, Any] | None:
    """Return the merge patch that gives a node the declared labels, or None if it needs none."""
    labels = {key: change["new"] for key, change in differences(current, declared).items()}
    if not labels and set(current["managed"]) == set(declared):
        return None
    annotations = {_MANAGED_KEYS_ANNOTATION: ",".join(sorted(declared)) or None}
    return {"metadata": {"labels": labels, "annotations": annotations}}
