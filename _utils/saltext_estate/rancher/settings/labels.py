"""Reads and writes a node's labels and taints, as fields named ``label KEY`` and ``taint KEY:EFFECT``."""

from __future__ import annotations

from collections.abc import Mapping

from saltext_estate.core.errors import TransientError
from saltext_estate.core.net.rest_api import ApiError, UnknownOutcomeError
from saltext_estate.core.plan.changes import Diff, describe_change
from saltext_estate.rancher.client import JsonObject, RancherClient, poll
from saltext_estate.rancher.config import Node

_PLACEHOLDER_LABEL_VALUE = "pending"


def declared_values(declared: Node) -> dict[str, str]:
    """Return the value of each label and taint in a node's pillar."""
    values = {f"label {key}": value for key, value in declared.labels.items()}
    for taint in declared.taints:
        key_and_value, _, effect = taint.rpartition(":")
        key, _, value = key_and_value.partition("=")
        values[f"taint {key}:{effect}"] = value
    return values


def read_values(resource: JsonObject) -> dict[str, str]:
    """Return the value of each label and taint that a node of ``/v3`` has."""
    values = {f"label {key}": value for key, value in (resource.get("labels") or {}).items()}
    for taint in resource.get("taints") or ():
        values[f"taint {taint['key']}:{taint['effect']}"] = taint.get("value", "")
    return values


def compare(values: Mapping[str, str | None], resource: JsonObject) -> dict[str, Diff]:
    """Return the old and new value of each field that differs. None stands for a missing one."""
    current = read_values(resource)
    return {
        field: describe_change(current.get(field), value)
        for field, value in values.items()
        if current.get(field) != value
    }


def _build_update(resource: JsonObject, differences: Mapping[str, Diff]) -> JsonObject:
    """Return the body of an update. It lists every label and taint, since any that it lacks is removed."""
    labels = dict(resource.get("labels") or {})
    taints = {f"{taint['key']}:{taint['effect']}": taint for taint in resource.get("taints") or ()}
    for field, difference in differences.items():
        kind, _, name = field.partition(" ")
        value = difference["new"]
        if value is None:
            del (labels if kind == "label" else taints)[name]
        elif kind == "taint":
            key, _, effect = name.rpartition(":")
            taints[name] = {"key": key, "value": value, "effect": effect}
        else:  # Rancher treats a missing label as an empty one, so a new empty label needs a value first
            labels[name] = value if value or name in labels else _PLACEHOLDER_LABEL_VALUE
    return {"labels": labels, "taints": list(taints.values())}


def write_values(client: RancherClient, name: str, node_id: str, values: Mapping[str, str | None]) -> None:
    """Update the node and wait until that shows. Rancher responds first, and changes the node later."""
    path = f"/v3/nodes/{node_id}"
    sent_bodies: list[JsonObject] = []

    def attempt() -> None:
        resource = client.request("GET", path)
        differences = compare(values, resource)
        if not differences:
            return
        body = _build_update(resource, differences)
        if body not in sent_bodies:
            try:
                client.request("PUT", path, json=body)
            except ApiError as error:
                if error.status == 409:
                    raise TransientError(str(error)) from error
                raise
            sent_bodies.append(body)
        raise TransientError(f"{name} does not show the change to its {', '.join(differences)}.")

    poll(attempt, client.access.timeouts.api, also_on=(UnknownOutcomeError,))
