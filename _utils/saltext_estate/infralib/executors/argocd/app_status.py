"""Reads a live Application. Pure."""

from __future__ import annotations

from typing import Any

from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.net import kube
from saltext_estate.core.net.kube import KubeObject

REFRESH = "argocd.argoproj.io/refresh"  # Argo CD removes it when it has compared
UNFINISHED = "saltext-estate/unfinished"  # ours, from a new spec until it is synced and healthy

_MOST = 10


def bare(value: Any) -> Any:
    """As Argo CD writes it back, with no empty fields."""
    if isinstance(value, list):
        return [bare(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {key: kept for key, item in value.items() if (kept := bare(item))}


def has(app: KubeObject, annotation: str) -> bool:
    return get_nested(app, "metadata", "annotations", annotation) is not None


def sync(app: KubeObject) -> str:
    return get_nested(app, "status", "sync", "status") or "Unknown"


def health(app: KubeObject) -> str:
    return get_nested(app, "status", "health", "status") or "Unknown"


def phase(app: KubeObject) -> str | None:
    """Of the last operation."""
    return get_nested(app, "status", "operationState", "phase") or None


def is_current(app: KubeObject) -> bool:
    """Whether the status is about the spec as it is now. Argo CD keeps no observed generation."""
    spec, compared = bare(app["spec"]), bare(get_nested(app, "status", "sync", "comparedTo") or {})
    keys = ("sources" if "sources" in spec else "source", "destination", "ignoreDifferences")
    return all(spec[key] == compared.get(key) for key in keys if key in spec)


def is_after_sync(app: KubeObject) -> bool:
    """Until then, the health is that of what ran before. Both times are UTC in one format."""
    compared, synced = (
        get_nested(app, "status", "reconciledAt"),
        get_nested(app, "status", "operationState", "finishedAt"),
    )
    return bool((compared or "") >= (synced or ""))


def _resources(app: KubeObject) -> dict[str, KubeObject]:
    def label(one: KubeObject) -> str:
        kind = ".".join(filter(None, (one.get("kind"), one.get("group"))))
        return kube.display_name({"kind": kind, "metadata": one})

    return {label(one): one for one in get_nested(app, "status", "resources") or () if not one.get("hook")}


def prunes(app: KubeObject) -> list[str]:
    return sorted(label for label, one in _resources(app).items() if one.get("requiresPruning"))


def drifted(app: KubeObject) -> list[str]:
    """What a sync would create or change."""
    found = _resources(app).items()
    return sorted({label for label, one in found if one.get("status") == "OutOfSync"} - {*prunes(app)})


def errors(app: KubeObject) -> dict[str, str]:
    """``SyncError`` is about an earlier automatic sync, and does not stand in the way of ours."""
    return {
        one["type"]: one.get("message", "")
        for one in get_nested(app, "status", "conditions") or ()
        if one["type"].endswith("Error") and one["type"] != "SyncError"
    }


def account(app: KubeObject) -> str:
    """What Argo CD says is wrong, a line each. From version 3 it omits each resource's health by default."""
    lines = [f"{kind}: {message}" for kind, message in errors(app).items()]
    state = get_nested(app, "status", "operationState") or {}
    if phase(app) != "Succeeded":
        lines.append(state.get("message", ""))
        lines += [
            f"{one.get('kind')} {one.get('name')}: {one.get('message')}"
            for one in get_nested(state, "syncResult", "resources") or ()
            if one.get("status") == "SyncFailed" or one.get("hookPhase") in ("Failed", "Error")
        ]
    lines.append(get_nested(app, "status", "health", "message"))
    for label, one in _resources(app).items():
        if (found := get_nested(one, "health", "status")) not in (None, "Healthy"):
            lines.append(
                ": ".join(filter(None, (f"{label} is {found}", get_nested(one, "health", "message"))))
            )
        elif one.get("status") == "OutOfSync":
            lines.append(f"{label} is OutOfSync")
    lines = list(filter(None, lines))
    if len(lines) > _MOST:
        lines[_MOST:] = [f"and {len(lines) - _MOST} more"]
    return "".join(f"\n  {line}" for line in lines)
