"""
Keeps an Application's former spec while its new one is in the cluster but not synced, and puts it back.

Argo CD tells what a spec would prune only once it has that spec, and a person may then reject the plan.
"""

from __future__ import annotations

import json

from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.net.kube import KubeClient, KubeObject
from saltext_estate.core.plan import diff

from .app_status import FORMER_ANNOTATION, REFRESH_ANNOTATION

_KUBECTL_ANNOTATION = "kubectl.kubernetes.io/last-applied-configuration"
_MAX_BYTES = 100_000  # an object's annotations may have 256 KiB in all, and kubectl's is as large


def describe(live_app: KubeObject | None) -> str | None:
    """Return the annotation's value for an Application as it is now, or None if that is too large."""
    if live_app is None:
        return json.dumps(None)
    saved: str | None = get_nested(live_app, "metadata", "annotations", FORMER_ANNOTATION)
    if saved:  # its present spec has not been synced either
        return saved
    metadata = {key: live_app["metadata"].get(key) for key in ("labels", "annotations", "finalizers")}
    removals = {"annotations": dict.fromkeys((_KUBECTL_ANNOTATION, REFRESH_ANNOTATION))}
    metadata = diff.deep_merge({}, diff.deep_merge(metadata, removals))
    text = json.dumps({"metadata": metadata, "spec": live_app["spec"]})
    return text if len(text) <= _MAX_BYTES else None


def is_saved(live_object: KubeObject) -> bool:
    """Return whether an object has a spec that was never synced, and the former one."""
    return bool(get_nested(live_object, "metadata", "annotations", FORMER_ANNOTATION))


def restore(live_app: KubeObject, client: KubeClient) -> None:
    """Put the former spec back. An Application that had none has deployed nothing, and is deleted."""
    path = client.object_path(live_app, None)
    former = json.loads(live_app["metadata"]["annotations"][FORMER_ANNOTATION])
    if former is None:
        client.patch(path, {"metadata": {"finalizers": None}})
        client.delete(path)
        return
    names = {key: live_app["metadata"][key] for key in ("name", "namespace")}
    kind = {key: live_app[key] for key in ("apiVersion", "kind")}
    client.server_side_apply(path, diff.deep_merge(former, {**kind, "metadata": names}), dry_run=False)
