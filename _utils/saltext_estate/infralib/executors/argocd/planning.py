"""Works out what an apply would do, from reads and server-side dry runs."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

from saltext_estate.core import hashing
from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.errors import EstateError
from saltext_estate.core.net import kube
from saltext_estate.core.net.kube import KubeObject
from saltext_estate.core.output.results import describe_change
from saltext_estate.core.plan import diff
from saltext_estate.infralib.executors.base import Counts, Job, Plan, Secrets

from . import app_status, bootstrap, manifests
from .connection import Cluster
from .manifests import Declared
from .saved_plan import Intent

Live = Mapping[str, KubeObject]  # the step's Applications that exist, by label

_INSTALL = "install Argo CD"
_REVISION, _AUTOMATED = "spec.sources[0].targetRevision", "spec.syncPolicy.automated"


class _Finding(NamedTuple):
    changes: dict[str, Any]
    counts: Counts = Counts()
    prunes: tuple[str, ...] = ()


_ADD = _Finding(describe_change(None, "created"), Counts(add=1))


def look(cluster: Cluster, declared: list[Declared]) -> Live:
    return {one.label: app for one in declared if one.is_application and (app := cluster.get(one.path))}


def basis(live: Live) -> str:
    return hashing.sha256_of_json(
        {label: [app["metadata"]["uid"], app["spec"]] for label, app in live.items()}
    )


def _comparable(app: KubeObject) -> KubeObject:
    """With the Helm values parsed, and without the empty fields that Argo CD removes from a source."""
    spec = copy.deepcopy(app["spec"])
    if not spec.get("syncPolicy"):
        spec.pop("syncPolicy", None)
    for source in manifests.sources(spec):
        values, kept = manifests.values(source), app_status.bare(source)
        source.clear()
        source.update(kept)
        if helm := source.get("helm"):
            helm.pop("valuesObject", None)
            helm.pop("values", None)
        if values:
            source.setdefault("helm", {})["values"] = values
    meta = {key: app["metadata"].get(key) or {} for key in ("labels", "annotations", "finalizers")}
    meta["annotations"] = diff.deep_merge(
        meta["annotations"], {app_status.UNFINISHED: None, app_status.REFRESH: None}
    )
    return {f"metadata.{key}": item for key, item in meta.items() if item} | {"spec": spec}


def _compared(cluster: Cluster, one: Declared, app: KubeObject) -> tuple[KubeObject, KubeObject]:
    """Return the Application as it is and as it would be, in forms that can be compared."""

    def preview(api: kube.KubeClient) -> KubeObject:
        try:
            return api.server_side_apply(one.path, one.body, dry_run=True)
        except kube.RejectedError as err:
            raise kube.RejectedError(f"{one.label}: {err}", err.status) from None

    new = cluster.call(preview)
    if get_nested(one.body, "spec", "syncPolicy", "automated") is None:
        (new["spec"].get("syncPolicy") or {}).pop("automated", None)
    return _comparable(app), _comparable(new)


def _is_harmless(one: Declared, path: str, pair: Mapping[str, Any]) -> bool:
    """The agent leaves automatic sync on if it cannot reach Argo CD's API, and each plan turns it off."""
    if path == _REVISION:
        return bool(one.chart and pair["old"] and one.chart.is_same_at(pair["old"]))
    return path.startswith(_AUTOMATED) and get_nested(one.body, "spec", "syncPolicy", "automated") is None


def _unsettled(app: KubeObject) -> dict[str, Any]:
    """Why it needs a sync whatever its spec. One that fell ill after a finished sync would gain nothing."""
    found, is_ours = {}, app_status.has(app, app_status.UNFINISHED)
    if not app_status.is_current(app):
        found["sync"] = describe_change("not compared", "Synced")
    elif drifted := app_status.drifted(app):
        found |= {label: describe_change("OutOfSync", "Synced") for label in drifted}
    elif app_status.sync(app) == "Unknown" or (
        app_status.sync(app) != "Synced" and not app_status.prunes(app)
    ):
        found["sync"] = describe_change(app_status.sync(app), "Synced")
    phase = "Running" if app.get("operation") else app_status.phase(app) or "Succeeded"
    if is_ours and phase != "Succeeded":
        found["operation"] = describe_change(phase, "Succeeded")
    if is_ours or phase != "Succeeded":
        health = app_status.health(app) if app_status.is_after_sync(app) else "Unknown"
        found |= {"health": describe_change(health, "Healthy")} if health != "Healthy" else {}
    return found


def _application(cluster: Cluster, one: Declared, app: KubeObject, secrets: Secrets) -> _Finding:
    if app["metadata"].get("deletionTimestamp"):
        raise EstateError(f"{one.label} is being deleted. Try again when it is gone.")
    old, new = _compared(cluster, one, app)
    differences = diff.compare(old, new)
    unsettled = _unsettled(app)
    is_change = bool(unsettled) or not all(_is_harmless(one, *item) for item in differences.items())
    # A Synced one may list extraneous resources that it ignores. They are at risk only if it is synced.
    prunes = app_status.prunes(app) if is_change or app_status.sync(app) != "Synced" else []
    changes = secrets.masked(differences, old, new) | unsettled
    changes |= {label: describe_change("present", "pruned") for label in prunes}
    if not changes and app_status.has(app, app_status.UNFINISHED):
        changes = {"apply": describe_change("unfinished", "finished")}
    return _Finding(changes, Counts(change=int(is_change), destroy=int(bool(prunes))), tuple(prunes))


def _other(cluster: Cluster, one: Declared, secrets: Secrets) -> _Finding:
    try:
        changes = cluster.call(lambda api: api.apply(one.body, test=True, namespace=one.namespace))
    except kube.UnknownKindError:  # an earlier wave may bring it
        return _ADD
    if changes == _ADD.changes:
        return _ADD
    return _Finding(secrets.masked(changes, one.body), Counts(change=int(bool(changes))))


def plan(cluster: Cluster, job: Job, declared: list[Declared]) -> Plan:
    live = look(cluster, declared)
    if job.destroy:
        found = {
            label: _Finding(describe_change("present", "destroyed"), Counts(destroy=1)) for label in live
        }
        intent = Intent(objects=list(found))
    else:
        intent, found = Intent(install=bootstrap.is_needed(cluster, declared, live)), {}
        if intent.install:
            found[_INSTALL] = _Finding(describe_change(None, "installed"), Counts(add=1))
        for one in declared:
            finding = (
                _application(cluster, one, live[one.label], job.secrets)
                if one.label in live
                else _other(cluster, one, job.secrets)
            )
            if finding.changes:
                found[one.label] = finding
                intent.objects.append(one.label)
            if one.is_application and any(finding.counts):
                intent.syncs[one.label] = list(finding.prunes)
    return Plan(
        Counts(*map(sum, zip(*(finding.counts for finding in found.values()), strict=True))),
        {label: finding.changes for label, finding in found.items()},
        hashing.sha256_of_json([found, basis(live), [one.body for one in declared if one.label in found]]),
        basis(live),
        intent.saved(),
    )
