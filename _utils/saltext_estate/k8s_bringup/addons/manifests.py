"""Read and apply the files under pillar ``k8s_bringup:manifests``: the CNI and other add-ons."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from saltext_estate.core.config import safe_yaml
from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.errors import InputError
from saltext_estate.core.net import kube
from saltext_estate.core.plan import fingerprints
from saltext_estate.core.plan.changes import Action, Change, Diff, describe_change
from saltext_estate.core.plan.ownership import OwnershipRecord
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.config import Manifest
from saltext_estate.k8s_bringup.host.context import Host

from . import object_record

log = logging.getLogger(__name__)

# In the node's record, from the creation of a cluster until its manifests have been applied
PENDING_FIRST_APPLY = "first apply of the manifests"

_CRD = "CustomResourceDefinition"
_CREATED = {"": describe_change(None, "created")}
_KINDS_APPLIED_FIRST = ("Namespace", _CRD)
_REQUIRED_FIELDS = ("apiVersion", "kind", "metadata.name")


class DeclaredObject(NamedTuple):
    """One Kubernetes object from a manifest."""

    content: dict[str, Any]
    namespace: str | None  # the default, used if the content names none

    @property
    def display_name(self) -> str:
        """Return the display name that the live object will have, if its kind has a namespace."""
        metadata = self.content["metadata"]
        namespace = metadata.get("namespace") or self.namespace
        return kube.display_name({**self.content, "metadata": {**metadata, "namespace": namespace}})


def read_objects(host: Host, manifest: Manifest) -> list[DeclaredObject]:
    """Return the objects of one manifest, rendered if it is a template. Raises InputError if malformed."""
    text = host.sources.read_text(manifest.source)
    if manifest.template:
        context = {"addresses": host.addresses, "registries": host.config.registries}
        text = host.templates.render_template(text, manifest.source, context)
    objects = []
    for number, document in enumerate(safe_yaml.parse_documents(text, manifest.source), 1):
        for content in document["items"] if _is_list(document) else [document]:
            invalid = _invalid_fields(content)
            if invalid:
                raise InputError(
                    f"{manifest.source}, document {number}: need {' and '.join(invalid)}, as text."
                )
            objects.append(DeclaredObject(content, manifest.namespace))
    if not objects:
        raise InputError(f"{manifest.source} holds no object.")
    return objects


def _is_list(document: Any) -> bool:
    kind = str(get_nested(document, "kind"))
    return kind.endswith("List") and isinstance(get_nested(document, "items"), list)


def _invalid_fields(content: Any) -> list[str]:
    """Return the identifying fields of an object that are missing, or are not a single word."""
    fields = list(_REQUIRED_FIELDS)
    if get_nested(content, "metadata", "namespace"):
        fields.append("metadata.namespace")
    return [field for field in fields if not _is_word(get_nested(content, *field.split(".")))]


def _is_word(value: Any) -> bool:
    return isinstance(value, str) and re.fullmatch(r"\S+", value) is not None


def load_objects(host: Host) -> list[DeclaredObject]:
    """Return the objects of all manifests. Namespaces and CRDs come first, since other objects need them."""
    objects = [item for manifest in host.config.manifests for item in read_objects(host, manifest)]
    return sorted(objects, key=lambda item: item.content["kind"] not in _KINDS_APPLIED_FIRST)


def check_distinct(objects: list[DeclaredObject]) -> None:
    """Raise InputError if an object is declared twice: the two would overwrite each other on every run."""
    identities = set()
    for content, namespace in objects:
        group = content["apiVersion"].rpartition("/")[0]
        metadata = content["metadata"]
        identity = (group, content["kind"], metadata.get("namespace") or namespace, metadata["name"])
        if identity in identities:
            raise InputError(f"{kube.display_name(content)} is declared twice.")
        identities.add(identity)


def find_missing(host: Host, api: kube.KubeClient) -> list[kube.KubeObject]:
    """Return the declared objects that the cluster lacks."""
    return [item.content for item in load_objects(host) if api.find(item.content, item.namespace) is None]


def apply(host: Host, recorder: Recorder) -> None:
    """Apply every declared object with server-side apply, and report the fields that change."""
    objects = load_objects(host)
    log.debug("The manifests declare %d objects", len(objects))
    if recorder.dry_run and control_plane.will_be_created(host):
        recorder.apply_all(_describe(recorder, item, _CREATED, is_new=True) for item in objects)
        return
    if objects:
        custom_kinds = [
            get_nested(content, "spec", "names", "kind") for content, _ in objects if content["kind"] == _CRD
        ]
        record = host.open_ownership(recorder.dry_run)
        with host.connect_api() as api:
            for item in objects:
                apply_object(
                    host,
                    recorder,
                    api,
                    item,
                    record=record,
                    is_custom_kind=item.content["kind"] in custom_kinds,
                    is_new_cluster=host.record.is_pending(PENDING_FIRST_APPLY),
                )
    if not recorder.dry_run and host.record.is_pending(PENDING_FIRST_APPLY):
        host.record.set_pending(PENDING_FIRST_APPLY, False)


def apply_object(
    host: Host,
    recorder: Recorder,
    api: kube.KubeClient,
    item: DeclaredObject,
    *,
    record: OwnershipRecord | None = None,
    is_custom_kind: bool = False,
    is_new_cluster: bool = False,
) -> None:
    """
    Apply one object if the server's dry run shows that it differs, and enter it in any ``record``.

    A kind whose CRD is in the manifests takes a moment to be served, and in a dry run it may never be.
    In a new cluster, an object that kubeadm has made counts as created: a plan could not compare it.
    """
    awaited_errors = (kube.UnknownKindError,) if is_custom_kind and not recorder.dry_run else ()
    record = record or OwnershipRecord((), None)

    def compare() -> tuple[object_record.ObjectTracker, dict[str, Any]]:
        api.object_path(*item)  # raises until the kind is served
        tracker = object_record.ObjectTracker(api, record, *item)
        differences = api.apply(tracker.build_manifest(), True, item.namespace)
        tracker.track_existing()
        return tracker, differences

    try:
        tracker, differences = host.retry_transient(compare, awaited_errors)
    except kube.UnknownKindError:
        if not (is_custom_kind and recorder.dry_run):
            raise
        log.debug("Not checking %s: a dry run does not create its CRD", item.display_name)
        recorder.apply(_describe(recorder, item, _CREATED, is_new=True))
        return
    is_missing = "old" in differences and differences["old"] is None

    def write() -> None:
        if is_missing:
            tracker.track_creation()
        host.retry_transient(partial(api.apply, tracker.build_manifest(), False, item.namespace))
        if is_missing:
            host.retry_transient(tracker.track_uid)

    if differences:
        attributes = _CREATED if is_missing else differences
        recorder.apply(_describe(recorder, item, attributes, is_missing or is_new_cluster), write)


def _describe(
    recorder: Recorder, item: DeclaredObject, attributes: Mapping[str, Diff], is_new: bool
) -> Change:
    """Return the change to an object. An update binds each field by itself, so no other is put back."""
    digest = fingerprints.keyed_digest(b"", item.content)  # only the fingerprints are made from it
    return recorder.describe(
        Action.CREATE if is_new else Action.UPDATE,
        object_record.KIND,
        item.display_name,
        attributes,
        desired=dict.fromkeys(["manifest"] if is_new else attributes, digest),
        path=[kube.display_name(item.content)],
        disruptive=not is_new and any(field.startswith("spec.template.") for field in attributes),
    )
