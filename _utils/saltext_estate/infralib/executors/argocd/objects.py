"""Finds and deletes the Kubernetes objects that an account's record refers to."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial

from saltext_estate.core.errors import EstateError, TransientError
from saltext_estate.core.net import kube
from saltext_estate.core.net.kube import KubeClient, KubeObject
from saltext_estate.core.waiting import Deadline
from saltext_estate.infralib.backend.account_record import ObjectReference
from saltext_estate.infralib.executors.base import Chart

from . import deletion, manifest_files
from .apps import app_status
from .connection import Cluster
from .manifest_files import Manifest

_ARGOCD_CHART = Chart("argocd", lambda revision: False, dict)


def refer_to(manifest: Manifest, cluster_name: str | None) -> ObjectReference:
    """Return the reference to a manifest's object, without its UID."""
    return ObjectReference(
        cluster_name,
        manifest.body["apiVersion"],
        manifest.body["kind"],
        manifest.namespace,
        manifest.name,
        is_module=manifest.chart is not None,
        is_argocd=manifest.is_argocd,
    )


def _to_body(reference: ObjectReference) -> KubeObject:
    metadata = {"name": reference.object_name}
    return {"apiVersion": reference.api_version, "kind": reference.object_kind, "metadata": metadata}


def find(cluster: Cluster, reference: ObjectReference) -> KubeObject | None:
    """Return the live object with the reference's name, which may be a namesake, or None."""
    return cluster.call(lambda client: client.find(_to_body(reference), reference.namespace))


def is_same(reference: ObjectReference, live_object: KubeObject) -> bool:
    """Return whether a live object is the recorded one. Without a UID, its manager or source must tell."""
    metadata = live_object["metadata"]
    if reference.uid:
        return bool(metadata["uid"] == reference.uid)
    live_name = (live_object["kind"], metadata.get("namespace", reference.namespace), metadata["name"])
    managers = [entry.get("manager") for entry in metadata.get("managedFields", ())]
    repositories = [source.get("repoURL", "") for source in _get_sources(live_object)]
    return live_name == (reference.object_kind, reference.namespace, reference.object_name) and (
        reference.repository in repositories if reference.repository else kube.FIELD_MANAGER in managers
    )


def _get_sources(live_object: KubeObject) -> list[KubeObject]:
    return manifest_files.get_sources(live_object.get("spec"))


def _to_manifest(reference: ObjectReference, live_object: KubeObject) -> Manifest:
    """Return a live object as a manifest. ``state.yaml`` does not say which module is Argo CD itself."""
    charts = [str(source.get("path") or source.get("chart")) for source in _get_sources(live_object)]
    is_argocd = reference.is_argocd or any(chart.rpartition("/")[2] == "argocd" for chart in charts)
    return manifest_files.parse_manifest(
        live_object, reference.object_name, reference.namespace, _ARGOCD_CHART if is_argocd else None
    )


def list_cascade(reference: ObjectReference, live_object: KubeObject) -> list[str]:
    """Return the labels of the resources that Argo CD would delete together with an object."""
    manifest = _to_manifest(reference, live_object)
    cascades = manifest.is_application and not manifest.is_argocd
    return sorted(app_status.list_resources(live_object)) if cascades else []


def _delete_plain_object(manifest: Manifest, client: KubeClient) -> None:
    path = client.object_path(manifest.body, manifest.namespace)
    client.delete(path, propagation_policy="Background")
    if client.get(path):
        raise TransientError("It is still being deleted.")


def delete(cluster: Cluster, references: Iterable[ObjectReference]) -> None:
    """Delete the objects with these UIDs, the last wave first, and Applications with their resources."""
    manifests = []
    for reference in references:
        live_object = find(cluster, reference)
        if live_object and not is_same(reference, live_object):
            raise EstateError(f"{kube.display_name(live_object)} has just been replaced by another.")
        if live_object:
            manifests.append(_to_manifest(reference, live_object))
    manifests.sort(key=lambda manifest: manifest.wave)
    for wave in reversed(manifest_files.group_by_wave(manifests)):
        deletion.delete_applications(cluster, [manifest for manifest in wave if manifest.is_application])
        deadline = Deadline(cluster.sync_timeout)
        for manifest in wave:
            if not manifest.is_application:
                cluster.wait_for(manifest.label, partial(_delete_plain_object, manifest), deadline)
