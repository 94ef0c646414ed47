"""Applies an Argo CD plan wave by wave. The Applications of one wave are synced at the same time."""

from __future__ import annotations

import logging
from contextlib import suppress
from functools import partial

from saltext_estate.core.errors import EstateError, PlanExceededError
from saltext_estate.core.net import kube
from saltext_estate.core.net.kube import KubeObject
from saltext_estate.core.waiting import Deadline

from . import manifest_files
from .apps import app_status
from .apps.application import Application, SyncFailedError
from .connection import Cluster
from .manifest_files import Manifest
from .saved_plan import SavedPlan

log = logging.getLogger(__name__)


def _check_within_plan(plan: SavedPlan, label: str, live_app: KubeObject) -> None:
    """Raise PlanExceededError if an Application needs a sync or a prune that the plan did not show."""
    if label not in plan.syncs:
        if app_status.get_sync_status(live_app) != "Synced":
            raise PlanExceededError(f"{label} needs a sync, which the plan did not show. It was not synced.")
        return
    unplanned_prunes = [prune for prune in app_status.list_prunes(live_app) if prune not in plan.syncs[label]]
    if unplanned_prunes:
        raise PlanExceededError(
            f"{label} would prune {', '.join(unplanned_prunes)}, which the plan did not show. "
            "It was not synced."
        )


def _stage_applications(cluster: Cluster, manifests: list[Manifest], plan: SavedPlan) -> list[Application]:
    deadline = Deadline(cluster.sync_timeout)
    apps = [
        Application(cluster, manifest, deadline, retries_comparison_errors=plan.install or manifest.is_argocd)
        for manifest in manifests
    ]
    for app in apps:
        app.remember_spec()
        app.pause_syncing(terminate=app.manifest.label in plan.syncs)
        app.stage_spec()
    return apps


def _apply_plain_object(cluster: Cluster, manifest: Manifest) -> None:
    cluster.call(
        lambda client: client.apply(manifest.body, test=False, namespace=manifest.namespace),
        kube.UnknownKindError,
    )


def _apply_wave(cluster: Cluster, wave: list[Manifest], plan: SavedPlan) -> None:
    log.debug("Applying wave %d: %s", wave[0].wave, ", ".join(manifest.label for manifest in wave))
    for namespace in sorted({manifest.namespace for manifest in wave}):
        cluster.ensure_namespace(namespace)
    for manifest in wave:
        if not manifest.is_application:
            _apply_plain_object(cluster, manifest)
    apps = _stage_applications(cluster, [manifest for manifest in wave if manifest.is_application], plan)
    compared_apps = {app.manifest.label: app.wait_for_comparison() for app in apps}
    for label, live_app in compared_apps.items():
        _check_within_plan(plan, label, live_app)
    for app in apps:
        if app.manifest.label in plan.syncs:
            app.start_sync(partial(_check_within_plan, plan, app.manifest.label))
    failed_apps = []
    for app in apps:
        try:
            if app.manifest.label in plan.syncs:
                app.wait_until_healthy()
            app.finish()
        except SyncFailedError:
            log.debug("%s failed to sync, and is tried again after the rest of its wave", app.manifest.label)
            failed_apps.append(app)
    for app in failed_apps:  # it may have needed another of the wave
        second_try = Application(
            cluster, app.manifest, Deadline(cluster.sync_timeout), app.retries_comparison_errors
        )
        second_try.start_sync(partial(_check_within_plan, plan, app.manifest.label))
        second_try.wait_until_healthy()
        second_try.finish()


def _compare_later_waves(cluster: Cluster, manifests: list[Manifest], plan: SavedPlan) -> None:
    """Have Argo CD compare the new specs of later waves too, so that one new plan shows every prune."""
    with suppress(EstateError):  # the error to report is the one that stopped the apply
        existing = [
            manifest
            for manifest in manifests
            if manifest.label in plan.syncs and cluster.get(manifest.api_path)
        ]
        for app in _stage_applications(cluster, existing, plan):
            try:
                app.wait_for_comparison()
            except EstateError:
                log.debug("%s was not compared, perhaps as it needs an earlier wave", app.manifest.label)


def apply_waves(cluster: Cluster, manifests: list[Manifest], plan: SavedPlan) -> None:
    """Apply the planned manifests. Raises PlanExceededError before a sync that would do more than planned."""
    for wave in manifest_files.group_by_wave(manifests):
        try:
            _apply_wave(cluster, wave, plan)
        except PlanExceededError:
            _compare_later_waves(
                cluster, [manifest for manifest in manifests if manifest.wave > wave[0].wave], plan
            )
            raise
