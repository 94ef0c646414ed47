"""Works out what applying an Argo CD step would do, using only reads and server-side dry runs."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from saltext_estate.core import hashing
from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.errors import EstateError
from saltext_estate.core.net import kube
from saltext_estate.core.net.kube import KubeObject
from saltext_estate.core.plan import diff
from saltext_estate.core.plan.changes import Action, describe_change
from saltext_estate.infralib.executors.base import (
    ChangeCounts,
    JobSecrets,
    Plan,
    PlannedChange,
    StepJob,
    nest_changes,
)

from . import bootstrap, external_dns, manifest_files
from .apps import app_status
from .connection import Cluster
from .manifest_files import Manifest
from .saved_plan import SavedPlan

LiveApps = Mapping[str, KubeObject]  # the step's Applications that exist in the cluster, by label

_INSTALL_LABEL = "install Argo CD"
_REVISION_PATH = "spec.sources[0].targetRevision"
_AUTOMATED_PATH = "spec.syncPolicy.automated"
_LOCAL_DESTINATIONS = ("https://kubernetes.default.svc", "in-cluster")  # Argo CD's own cluster


class _ObjectPlan(NamedTuple):
    """The part of a plan that concerns one object."""

    changes: list[PlannedChange]
    counts: ChangeCounts = ChangeCounts()
    prunes: tuple[str, ...] = ()


_CREATED = describe_change(None, "created")


def read_live_apps(cluster: Cluster, manifests: list[Manifest]) -> LiveApps:
    """Return those of the step's Applications that exist in the cluster."""
    apps = {
        manifest.label: cluster.get(manifest.api_path) for manifest in manifests if manifest.is_application
    }
    return {label: live_app for label, live_app in apps.items() if live_app}


def digest_live_apps(live_apps: LiveApps) -> str:
    """Return a digest that changes when an Application is edited or recreated, but not with its status."""
    return hashing.sha256_of_json(
        {label: [live_app["metadata"]["uid"], live_app["spec"]] for label, live_app in live_apps.items()}
    )


def _normalize(app: KubeObject) -> KubeObject:
    """Return the parts to compare, with Helm values parsed and no empty fields, which Argo CD drops."""
    spec = copy.deepcopy(app["spec"])
    if not spec.get("syncPolicy"):
        spec.pop("syncPolicy", None)
    for source in manifest_files.get_sources(spec):
        helm_values = manifest_files.get_helm_values(source)
        non_empty_fields = app_status.drop_empty_fields(source)
        source.clear()
        source.update(non_empty_fields)
        helm_spec = source.get("helm")
        if helm_spec:
            helm_spec.pop("valuesObject", None)
            helm_spec.pop("values", None)
        if helm_values:
            source.setdefault("helm", {})["values"] = helm_values
    metadata = {key: app["metadata"].get(key) or {} for key in ("labels", "annotations", "finalizers")}
    removals = dict.fromkeys(
        (app_status.UNFINISHED_ANNOTATION, app_status.FORMER_ANNOTATION, app_status.REFRESH_ANNOTATION)
    )
    metadata["annotations"] = diff.deep_merge(metadata["annotations"], removals)
    return {f"metadata.{key}": item for key, item in metadata.items() if item} | {"spec": spec}


def _declares_automatic_sync(manifest: Manifest) -> bool:
    return get_nested(manifest.body, "spec", "syncPolicy", "automated") is not None


def _preview_apply(cluster: Cluster, manifest: Manifest) -> KubeObject:
    """Return an existing Application as it would be after the apply."""

    def dry_run_apply(client: kube.KubeClient) -> KubeObject:
        try:
            return client.server_side_apply(manifest.api_path, manifest.body, dry_run=True)
        except kube.RejectedError as error:
            # The cause can quote Helm values, and only the new error is masked.
            raise kube.RejectedError(f"{manifest.label}: {error}", error.status) from None

    new_app = cluster.call(dry_run_apply)
    if not _declares_automatic_sync(manifest):
        (new_app["spec"].get("syncPolicy") or {}).pop("automated", None)
    return new_app


def _deploys_nothing(manifest: Manifest, path: str, change: Mapping[str, Any]) -> bool:
    """Return whether a change of the spec needs no sync, and so is not counted for approval."""
    if path == _REVISION_PATH:
        return bool(manifest.chart and change["old"] and manifest.chart.is_same_at(change["old"]))
    # The agent leaves automatic sync on when it cannot reach Argo CD's API, and each plan turns it off.
    return path.startswith(_AUTOMATED_PATH) and not _declares_automatic_sync(manifest)


def _find_status_changes(live_app: KubeObject) -> dict[str, Any]:
    """
    Return the reasons why an Application needs a sync even if its spec is unchanged.

    Bad health counts only after an unfinished or failed sync. If it arose later, a sync would not help.
    """
    changes = {}
    is_unfinished = app_status.has_annotation(live_app, app_status.UNFINISHED_ANNOTATION)
    sync_status = app_status.get_sync_status(live_app)
    drifted_labels = app_status.list_drifted(live_app)
    if not app_status.is_for_current_spec(live_app):
        changes["sync"] = describe_change("not compared", "Synced")
    elif drifted_labels:
        changes |= {label: describe_change("OutOfSync", "Synced") for label in drifted_labels}
    elif sync_status == "Unknown" or (sync_status != "Synced" and not app_status.list_prunes(live_app)):
        changes["sync"] = describe_change(sync_status, "Synced")
    phase = (
        "Running" if live_app.get("operation") else app_status.get_operation_phase(live_app) or "Succeeded"
    )
    if is_unfinished and phase != "Succeeded":
        changes["operation"] = describe_change(phase, "Succeeded")
    if is_unfinished or phase != "Succeeded":
        health = app_status.get_health(live_app) if app_status.is_compared_since_sync(live_app) else "Unknown"
        if health != "Healthy":
            changes["health"] = describe_change(health, "Healthy")
    return changes


def _read_resource_uid(cluster: Cluster, live_app: KubeObject, label: str) -> str | None:
    """Return the UID of an Application's resource, which Argo CD does not report, if it can be read here."""
    destination = live_app["spec"].get("destination") or {}
    if (destination.get("server") or destination.get("name")) not in _LOCAL_DESTINATIONS:
        return None
    resource = app_status.list_resources(live_app)[label]
    api_version = "/".join(filter(None, (resource.get("group"), resource.get("version"))))
    body = {"apiVersion": api_version, "kind": resource["kind"], "metadata": {"name": resource["name"]}}
    try:
        live_object = cluster.call(lambda client: client.find(body, resource.get("namespace")))
    except kube.RejectedError as error:
        if error.status != 403:
            raise
        return None
    return live_object["metadata"]["uid"] if live_object else None


def _plan_existing_app(
    cluster: Cluster, manifest: Manifest, live_app: KubeObject, secrets: JobSecrets
) -> _ObjectPlan:
    if live_app["metadata"].get("deletionTimestamp"):
        raise EstateError(f"{manifest.label} is being deleted. Try again when it is gone.")
    new = _normalize(_preview_apply(cluster, manifest))
    old = _normalize(live_app)
    spec_changes = diff.compare(old, new)
    status_changes = _find_status_changes(live_app)
    needs_sync = bool(status_changes) or not all(
        _deploys_nothing(manifest, path, change) for path, change in spec_changes.items()
    )
    # A Synced Application may list extra resources that it ignores. Only a sync would prune them.
    may_prune = needs_sync or app_status.get_sync_status(live_app) != "Synced"
    prunes = app_status.list_prunes(live_app) if may_prune else []
    attributes = secrets.mask_changes(spec_changes, old, new) | status_changes
    if not (attributes or prunes) and app_status.has_annotation(live_app, app_status.UNFINISHED_ANNOTATION):
        attributes = {"apply": describe_change("unfinished", "finished")}
    # An apply turns automatic sync off for a while, so a rerun must be free to restore it.
    fields = [path for path in spec_changes if not path.startswith(_AUTOMATED_PATH)]
    desired = _desired_values(manifest, fields, is_synced=needs_sync or bool(prunes))
    changes = []
    if attributes or prunes:
        changes.append(PlannedChange(Action.UPDATE, (manifest.label,), attributes, desired=desired))
    changes += [
        PlannedChange(
            Action.DELETE,
            (manifest.label, label),
            {"": describe_change("present", "pruned")},
            identity=[live_app["metadata"]["uid"], _read_resource_uid(cluster, live_app, label)],
        )
        for label in prunes
    ]
    return _ObjectPlan(
        changes, ChangeCounts(change=int(needs_sync), destroy=int(bool(prunes))), tuple(prunes)
    )


def _desired_values(manifest: Manifest, fields: Iterable[str], is_synced: bool) -> dict[str, Any]:
    """Return what a saved plan binds: the whole manifest, which of its fields differ, and any sync."""
    return {"(manifest)": manifest.body, **dict.fromkeys([*fields, "(sync)"] if is_synced else fields, True)}


def _plan_plain_object(cluster: Cluster, manifest: Manifest, secrets: JobSecrets) -> _ObjectPlan:
    """Plan a new Application, or an object of any other kind."""
    path = (manifest.label,)
    differences = None
    with suppress(kube.UnknownKindError):  # an earlier wave may add its CRD
        differences = cluster.call(
            lambda client: client.apply(manifest.body, test=True, namespace=manifest.namespace)
        )
    if differences is None or differences == _CREATED:
        desired = _desired_values(manifest, (), is_synced=manifest.is_application)
        creation = PlannedChange(Action.CREATE, path, {"": _CREATED}, desired=desired)
        return _ObjectPlan([creation], ChangeCounts(add=1))
    if not differences:
        return _ObjectPlan([])
    attributes = secrets.mask_changes(differences, manifest.body)
    desired = _desired_values(manifest, differences, is_synced=False)
    return _ObjectPlan(
        [PlannedChange(Action.UPDATE, path, attributes, desired=desired)], ChangeCounts(change=1)
    )


def make_plan(cluster: Cluster, job: StepJob, manifests: list[Manifest]) -> Plan:
    """Return the plan to apply a job's manifests, or to destroy its Applications."""
    live_apps = read_live_apps(cluster, manifests)
    object_plans: dict[str, _ObjectPlan] = {}
    if job.destroy:
        for label, live_app in live_apps.items():
            attributes = {"": describe_change("present", "destroyed")}
            deletion = PlannedChange(
                Action.DELETE, (label,), attributes, identity=live_app["metadata"]["uid"]
            )
            object_plans[label] = _ObjectPlan([deletion], ChangeCounts(destroy=1))
        saved_plan = SavedPlan(objects=list(object_plans))
        for manifest in filter(external_dns.is_external_dns, manifests):
            if manifest.label in live_apps:
                label = f"DNS records of {manifest.name}"
                attributes = {"": describe_change("present", "deleted with their ingresses")}
                object_plans[label] = _ObjectPlan([PlannedChange(Action.DELETE, (label,), attributes)])
    else:
        saved_plan = SavedPlan(install=bootstrap.is_install_needed(cluster, manifests, live_apps))
        if saved_plan.install:
            install = PlannedChange(
                Action.CREATE, (_INSTALL_LABEL,), {"": describe_change(None, "installed")}
            )
            object_plans[_INSTALL_LABEL] = _ObjectPlan([install], ChangeCounts(add=1))
        for manifest in manifests:
            if manifest.label in live_apps:
                object_plan = _plan_existing_app(cluster, manifest, live_apps[manifest.label], job.secrets)
            else:
                object_plan = _plan_plain_object(cluster, manifest, job.secrets)
            if object_plan.changes:
                object_plans[manifest.label] = object_plan
                saved_plan.objects.append(manifest.label)
            if manifest.is_application and any(object_plan.counts):
                saved_plan.syncs[manifest.label] = list(object_plan.prunes)
    state_digest = digest_live_apps(live_apps)
    changed_bodies = [manifest.body for manifest in manifests if manifest.label in object_plans]
    all_counts = [object_plan.counts for object_plan in object_plans.values()]
    digest_input = {
        label: [nest_changes(object_plan.changes)[label], object_plan.counts, object_plan.prunes]
        for label, object_plan in object_plans.items()
    }
    return Plan(
        counts=ChangeCounts(*map(sum, zip(*all_counts, strict=True))),
        planned_changes=[change for object_plan in object_plans.values() for change in object_plan.changes],
        digest=hashing.sha256_of_json([digest_input, state_digest, changed_bodies]),
        state_digest=state_digest,
        files=saved_plan.to_files(),
    )
