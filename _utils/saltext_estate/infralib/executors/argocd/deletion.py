"""Deletes a step's Applications together with the resources that they deployed."""

from __future__ import annotations

from functools import partial

from saltext_estate.core.net.kube import KubeClient
from saltext_estate.core.waiting import Deadline

from . import manifest_files
from .apps.application import Application, make_conditional_patch
from .connection import Cluster
from .manifest_files import Manifest

_CASCADE_FINALIZER = "resources-finalizer.argocd.argoproj.io"  # may be followed by /foreground or /background


def _start_deletion(manifest: Manifest, client: KubeClient) -> None:
    """Delete an Application with cascading, except Argo CD's own: its controller must finish the work."""
    live_app = client.get(manifest.api_path)
    if live_app is None:
        return
    finalizers = live_app["metadata"].get("finalizers") or []
    without_cascade = [name for name in finalizers if name.partition("/")[0] != _CASCADE_FINALIZER]
    if manifest.is_argocd:
        patch = {"metadata": {"finalizers": without_cascade}}
        client.patch(manifest.api_path, make_conditional_patch(live_app, patch))
    elif finalizers == without_cascade and not live_app["metadata"].get("deletionTimestamp"):
        patch = {"metadata": {"finalizers": [*finalizers, _CASCADE_FINALIZER]}}
        client.patch(manifest.api_path, make_conditional_patch(live_app, patch))
    client.delete(manifest.api_path)


def _check_deleted(app: Application, client: KubeClient) -> None:
    live_app = client.get(app.manifest.api_path)
    if live_app:
        finalizers = ", ".join(live_app["metadata"].get("finalizers", ()))
        app.raise_not_ready(live_app, f"is still being deleted, and waits for the finalizers {finalizers}.")


def delete_applications(cluster: Cluster, manifests: list[Manifest]) -> None:
    """Delete Applications wave by wave, the last wave first, and wait until each wave is gone."""
    for wave in reversed(manifest_files.group_by_wave(manifests)):
        deadline = Deadline(cluster.sync_timeout)
        apps = [Application(cluster, manifest, deadline) for manifest in wave]
        for app in apps:
            app.pause_syncing(terminate=True)  # Argo CD would finish a running sync before it deletes
            cluster.call(partial(_start_deletion, app.manifest))
        for app in apps:
            cluster.wait_for(app.manifest.label, partial(_check_deleted, app), deadline)
