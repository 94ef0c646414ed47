"""Deletes Applications with what they deployed, last wave first."""

from __future__ import annotations

from functools import partial

from saltext_estate.core.net.kube import KubeClient
from saltext_estate.core.waiting import Deadline

from . import manifests
from .application import Application, unless_changed
from .connection import Cluster
from .manifests import Declared

_CASCADE = "resources-finalizer.argocd.argoproj.io"  # also with /foreground or /background


def _begin(one: Declared, api: KubeClient) -> None:
    """Argo CD cannot cascade its own Application: it would delete the controller that has to finish."""
    if (live := api.get(one.path)) is None:
        return
    held = live["metadata"].get("finalizers") or []
    others = [name for name in held if name.partition("/")[0] != _CASCADE]
    if one.is_argocd:
        api.patch(one.path, unless_changed(live, {"metadata": {"finalizers": others}}))
    elif held == others and not live["metadata"].get("deletionTimestamp"):
        api.patch(one.path, unless_changed(live, {"metadata": {"finalizers": [*held, _CASCADE]}}))
    api.delete(one.path)


def _gone(app: Application, api: KubeClient) -> None:
    if live := api.get(app.declared.path):
        app.stop(
            live, f"is still being deleted, held by {', '.join(live['metadata'].get('finalizers', ()))}."
        )


def delete(cluster: Cluster, planned: list[Declared]) -> None:
    for wave in reversed(manifests.waves(planned)):
        deadline = Deadline(cluster.timeout)
        apps = [Application(cluster, one, deadline) for one in wave]
        for app in apps:
            app.quiet(terminate=True)  # Argo CD finishes an operation before it deletes
            cluster.call(partial(_begin, app.declared))
        for app in apps:
            cluster.until(partial(_gone, app), deadline)
