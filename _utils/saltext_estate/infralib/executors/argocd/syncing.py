"""Applies a plan wave by wave. The Applications of one wave are synced at the same time."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from saltext_estate.core.errors import EstateError
from saltext_estate.core.net import kube
from saltext_estate.core.net.kube import KubeObject
from saltext_estate.core.waiting import Deadline
from saltext_estate.infralib.executors.base import PlanExceededError

from . import app_status, manifests
from .application import Application
from .connection import Cluster
from .manifests import Declared
from .saved_plan import Intent


def _vet(intent: Intent, label: str, app: KubeObject) -> None:
    if label not in intent.syncs:
        if app_status.sync(app) != "Synced":
            raise PlanExceededError(f"{label} needs a sync, which the plan did not show. It was not synced.")
    elif more := [one for one in app_status.prunes(app) if one not in intent.syncs[label]]:
        raise PlanExceededError(
            f"{label} would prune {', '.join(more)}, which the plan did not show. It was not synced."
        )


def _staged(cluster: Cluster, declared: list[Declared], intent: Intent) -> list[Application]:
    deadline = Deadline(cluster.timeout)
    apps = [Application(cluster, one, deadline, intent.install or one.is_argocd) for one in declared]
    for app in apps:
        app.quiet(terminate=app.declared.label in intent.syncs)
        app.stage()
    return apps


def _apply(cluster: Cluster, one: Declared) -> None:
    cluster.call(lambda api: api.apply(one.body, test=False, namespace=one.namespace), kube.UnknownKindError)


def _wave(cluster: Cluster, wave: list[Declared], intent: Intent) -> None:
    for namespace in sorted({one.namespace for one in wave}):
        cluster.ensure_namespace(namespace)
    for one in wave:
        if not one.is_application:
            _apply(cluster, one)
    apps = _staged(cluster, [one for one in wave if one.is_application], intent)
    for label, live in {app.declared.label: app.compared() for app in apps}.items():
        _vet(intent, label, live)
    for app in apps:
        if app.declared.label in intent.syncs:
            app.start(partial(_vet, intent, app.declared.label))
    for app in apps:
        if app.declared.label in intent.syncs:
            app.wait()
        app.finish()


def _look_ahead(cluster: Cluster, later: list[Declared], intent: Intent) -> None:
    """Have later waves compared too, so that one new plan shows all that would be pruned."""
    with suppress(EstateError):
        existing = [one for one in later if one.label in intent.syncs and cluster.get(one.path)]
        for app in _staged(cluster, existing, intent):
            with suppress(EstateError):  # it may need an earlier wave
                app.compared()


def roll_out(cluster: Cluster, planned: list[Declared], intent: Intent) -> None:
    for wave in manifests.waves(planned):
        try:
            _wave(cluster, wave, intent)
        except PlanExceededError:
            _look_ahead(cluster, [one for one in planned if one.wave > wave[0].wave], intent)
            raise
