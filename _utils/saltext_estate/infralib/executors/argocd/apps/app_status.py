"""Interprets the status of an Application as the API server returns it."""

from __future__ import annotations

from typing import Any

from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.net import kube
from saltext_estate.core.net.kube import KubeObject

REFRESH_ANNOTATION = "argocd.argoproj.io/refresh"  # asks for a comparison; Argo CD removes it afterwards
UNFINISHED_ANNOTATION = "saltext-estate/unfinished"  # set with a new spec, until that is synced and healthy
FORMER_ANNOTATION = "saltext-estate/former"  # what a new spec has replaced, as JSON, until its sync starts

_MAX_PROBLEM_LINES = 10


def drop_empty_fields(value: Any) -> Any:
    """Return nested data without its empty fields, as Argo CD writes it back."""
    if isinstance(value, list):
        return [drop_empty_fields(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {key: drop_empty_fields(item) for key, item in value.items()}
    return {key: item for key, item in fields.items() if item}


def has_annotation(app: KubeObject, annotation: str) -> bool:
    """Return whether the annotation is set, to any value."""
    return get_nested(app, "metadata", "annotations", annotation) is not None


def get_sync_status(app: KubeObject) -> str:
    """Return ``Synced``, ``OutOfSync`` or ``Unknown``."""
    return get_nested(app, "status", "sync", "status") or "Unknown"


def get_health(app: KubeObject) -> str:
    """Return the overall health, such as ``Healthy``, ``Degraded`` or ``Unknown``."""
    return get_nested(app, "status", "health", "status") or "Unknown"


def get_operation_phase(app: KubeObject) -> str | None:
    """Return the phase of the last sync, such as ``Running`` or ``Succeeded``, or None if there was none."""
    return get_nested(app, "status", "operationState", "phase") or None


def is_for_current_spec(app: KubeObject) -> bool:
    """Return whether the status describes the current spec. Argo CD keeps no ``observedGeneration``."""
    spec = drop_empty_fields(app["spec"])
    compared_spec = drop_empty_fields(get_nested(app, "status", "sync", "comparedTo") or {})
    keys = ("sources" if "sources" in spec else "source", "destination", "ignoreDifferences")
    return all(spec[key] == compared_spec.get(key) for key in keys if key in spec)


def is_compared_since_sync(app: KubeObject) -> bool:
    """Return whether the status is newer than the last sync. Until then, the health is the old version's."""
    # Both times are UTC in the same format, so they can be compared as strings.
    compared_at = get_nested(app, "status", "reconciledAt") or ""
    synced_at = get_nested(app, "status", "operationState", "finishedAt") or ""
    return bool(compared_at >= synced_at)


def list_resources(app: KubeObject) -> dict[str, KubeObject]:
    """Return the status of each resource that the Application manages, by label, without hooks."""

    def format_label(resource: KubeObject) -> str:
        kind = ".".join(filter(None, (resource.get("kind"), resource.get("group"))))
        return kube.display_name({"kind": kind, "metadata": resource})

    resources = get_nested(app, "status", "resources") or ()
    return {format_label(resource): resource for resource in resources if not resource.get("hook")}


def list_prunes(app: KubeObject) -> list[str]:
    """Return the labels of the resources that a sync would delete."""
    return sorted(label for label, resource in list_resources(app).items() if resource.get("requiresPruning"))


def list_drifted(app: KubeObject) -> list[str]:
    """Return the labels of the resources that a sync would create or change."""
    out_of_sync = {
        label for label, resource in list_resources(app).items() if resource.get("status") == "OutOfSync"
    }
    return sorted(out_of_sync.difference(list_prunes(app)))


def get_errors(app: KubeObject) -> dict[str, str]:
    """Return the error messages by type. ``SyncError`` is left out: it is about an earlier automatic sync."""
    return {
        condition["type"]: condition.get("message", "")
        for condition in get_nested(app, "status", "conditions") or ()
        if condition["type"].endswith("Error") and condition["type"] != "SyncError"
    }


def describe_problems(app: KubeObject) -> str:
    """Return what Argo CD reports as wrong, as indented lines to append to a message."""
    lines = [f"{error_type}: {message}" for error_type, message in get_errors(app).items()]
    operation_state = get_nested(app, "status", "operationState") or {}
    if get_operation_phase(app) != "Succeeded":
        lines.append(operation_state.get("message", ""))
        lines += [
            f"{resource.get('kind')} {resource.get('name')}: {resource.get('message')}"
            for resource in get_nested(operation_state, "syncResult", "resources") or ()
            if resource.get("status") == "SyncFailed" or resource.get("hookPhase") in ("Failed", "Error")
        ]
    lines.append(get_nested(app, "status", "health", "message"))
    for label, resource in list_resources(app).items():
        health = get_nested(resource, "health", "status")  # Argo CD 3 omits this by default
        if health not in (None, "Healthy"):
            message = get_nested(resource, "health", "message")
            lines.append(": ".join(filter(None, (f"{label} is {health}", message))))
        elif resource.get("status") == "OutOfSync":
            lines.append(f"{label} is OutOfSync")
    lines = list(filter(None, lines))
    if len(lines) > _MAX_PROBLEM_LINES:
        lines[_MAX_PROBLEM_LINES:] = [f"and {len(lines) - _MAX_PROBLEM_LINES} more"]
    return "".join(f"\n  {line}" for line in lines)
