"""Read and apply the files under pillar ``k8s_bringup:manifests``: the CNI and other add-ons."""

from __future__ import annotations

import logging
import re
from functools import partial
from typing import Any, NamedTuple

from saltext_estate.core.config import safe_yaml
from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.errors import InputError
from saltext_estate.core.net import kube
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.edits import Edits
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.config import Manifest
from saltext_estate.k8s_bringup.host.context import Host

log = logging.getLogger(__name__)

_CRD = "CustomResourceDefinition"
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
        text = host.sources.render_template(text, manifest.source, context)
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


def apply(host: Host, edits: Edits) -> None:
    """Apply every declared object with server-side apply, and report the fields that change."""
    objects = load_objects(host)
    log.debug("The manifests declare %d objects", len(objects))
    if edits.test and control_plane.will_be_created(host):
        for item in objects:
            edits.do(kube.display_name(item.content), None, "created")
    elif objects:
        custom_kinds = [
            get_nested(content, "spec", "names", "kind") for content, _ in objects if content["kind"] == _CRD
        ]
        with host.connect_api() as api:
            for item in objects:
                changes = _apply_object(host, api, item, edits.test, item.content["kind"] in custom_kinds)
                if changes:
                    edits.changes[kube.display_name(item.content)] = changes


def _apply_object(
    host: Host, api: kube.KubeClient, item: DeclaredObject, test: bool, is_custom_kind: bool
) -> dict[str, Any]:
    """
    Apply one object, and return its changes.

    A kind whose CRD is in the manifests takes a moment to be served, and in a dry run it may never be.
    """
    attempt = partial(api.apply, item.content, test, item.namespace)
    if not is_custom_kind:
        return host.retry_transient(attempt)
    if not test:
        return host.retry_transient(attempt, also_on=(kube.UnknownKindError,))
    try:
        return host.retry_transient(attempt)
    except kube.UnknownKindError:
        log.debug("Not checking %s: a dry run does not create its CRD", item.display_name)
        return describe_change(None, "created")
