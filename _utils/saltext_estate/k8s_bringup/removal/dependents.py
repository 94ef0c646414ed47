"""Find what has to stay among the things that the cluster deletes together with a namespace or a CRD."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.net import kube
from saltext_estate.core.plan.ownership import OwnershipRecord
from saltext_estate.k8s_bringup.addons import manifests, object_record
from saltext_estate.k8s_bringup.addons.helm import history, release_record
from saltext_estate.k8s_bringup.host.context import Host

from . import rules

CONTAINER_KINDS = ("Namespace", "CustomResourceDefinition")


def describe_obstacle(
    host: Host, record: OwnershipRecord, api: kube.KubeClient, deleted_objects: Iterable[kube.KubeObject]
) -> str:
    """Return what must happen first, if these would take along what is declared or lacks consent, or ""."""
    containers = [live for live in deleted_objects if live["kind"] in CONTAINER_KINDS]
    if not containers:
        return ""
    declared_names = [
        kube.display_name(reference)
        for reference in _list_declared(host, api)
        if any(_contains(live, reference) for live in containers)
    ]
    if declared_names:
        return f"Deleting it would delete {format_names(declared_names)}. Take that out of pillar first."
    for name, reference in _iter_created_with_data(record, api):
        missing_consent = rules.describe_missing_consent(host, name)
        if missing_consent and any(_contains(live, reference) for live in containers):
            return f"Deleting it would delete {name}. {missing_consent}"
    return ""


def _contains(container: kube.KubeObject, reference: kube.KubeObject) -> bool:
    if container["kind"] == "Namespace":
        return bool(reference["metadata"].get("namespace") == container["metadata"]["name"])
    defined_type = (get_nested(container, "spec", "group"), get_nested(container, "spec", "names", "kind"))
    return (reference["apiVersion"].rpartition("/")[0], reference["kind"]) == defined_type


def _list_declared(host: Host, api: kube.KubeClient) -> list[kube.KubeObject]:
    """Return a reference to each object of the manifests and of the declared releases."""
    objects = manifests.load_objects(host)
    for name, release in host.config.helm.releases.items():
        for revision in history.read_revisions(api, release.namespace, name)[-1:]:
            objects += [manifests.DeclaredObject(item, release.namespace) for item in revision.objects]
    return [object_record.reference_to(api, *item) for item in objects]


def _iter_created_with_data(
    record: OwnershipRecord, api: kube.KubeClient
) -> Iterator[tuple[str, kube.KubeObject]]:
    """Yield the name in ``allow_delete`` of each thing of the pack's that needs one, and where it is kept."""
    for (kind, name), entry in record.entries.items():
        if entry.origin != "created":
            continue
        if kind == object_record.KIND:
            reference = entry.details["reference"]
            if rules.holds_data(reference) and object_record.find(api, entry):
                yield name, reference
        elif kind == release_record.KIND:
            namespace, _, release = name.partition("/")
            if release_record.is_installed(history.read_revisions(api, namespace, release)):
                storage = {"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace}}
                yield f"{kind} {name}", storage
