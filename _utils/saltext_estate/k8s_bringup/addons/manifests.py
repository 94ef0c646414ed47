"""The user's CNI and add-on manifests."""

from __future__ import annotations

import re
from functools import partial
from typing import Any, NamedTuple

from saltext_estate.core.config import safe_yaml
from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.errors import InputError
from saltext_estate.core.net import kube
from saltext_estate.core.output.results import describe_change
from saltext_estate.core.plan.edits import Edits
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.config import Manifest
from saltext_estate.k8s_bringup.host.context import Host

_DEFINITION = "CustomResourceDefinition"
_FIRST = ("Namespace", _DEFINITION)
_REQUIRED = ("apiVersion", "kind", "metadata.name")


class DeclaredObject(NamedTuple):
    content: dict[str, Any]
    namespace: str | None  # for content that names none

    @property
    def label(self) -> str:
        """Return the label of the live object, for a kind that has a namespace."""
        metadata = self.content["metadata"]
        namespace = metadata.get("namespace") or self.namespace
        return kube.display_name({**self.content, "metadata": {**metadata, "namespace": namespace}})


def read_objects(host: Host, manifest: Manifest) -> list[DeclaredObject]:
    text = host.sources.read_text(manifest.source)
    if manifest.template:
        context = {"addresses": host.addresses, "registries": host.config.registries}
        text = host.sources.render_template(text, manifest.source, context)
    items = []
    for number, document in enumerate(safe_yaml.parse_documents(text, manifest.source), 1):
        is_list = str(get_nested(document, "kind")).endswith("List") and isinstance(
            get_nested(document, "items"), list
        )
        for one in document["items"] if is_list else [document]:
            needed = (
                (*_REQUIRED, "metadata.namespace") if get_nested(one, "metadata", "namespace") else _REQUIRED
            )
            if lacking := " and ".join(
                key for key in needed if not _is_word(get_nested(one, *key.split(".")))
            ):
                raise InputError(f"{manifest.source}, document {number}: need {lacking}, as text.")
            items.append(DeclaredObject(one, manifest.namespace))
    if not items:
        raise InputError(f"{manifest.source} holds no object.")
    return items


def _is_word(value: Any) -> bool:
    return isinstance(value, str) and re.fullmatch(r"\S+", value) is not None


def load_objects(host: Host) -> list[DeclaredObject]:
    """Namespaces and definitions come first, since other objects need them."""
    items = [item for manifest in host.config.manifests for item in read_objects(host, manifest)]
    return sorted(items, key=lambda item: item.content["kind"] not in _FIRST)


def check_distinct(items: list[DeclaredObject]) -> None:
    """Two versions of one object would overwrite each other on every run."""
    seen = set()
    for content, namespace in items:
        group, meta = content["apiVersion"].rpartition("/")[0], content["metadata"]
        key = (group, content["kind"], meta.get("namespace") or namespace, meta["name"])
        if key in seen:
            raise InputError(f"{kube.display_name(content)} is declared twice.")
        seen.add(key)


def find_missing(host: Host, api: kube.KubeClient) -> list[kube.KubeObject]:
    """Return the declared objects that the cluster lacks."""
    return [item.content for item in load_objects(host) if api.find(item.content, item.namespace) is None]


def apply(host: Host, edits: Edits) -> None:
    items = load_objects(host)
    if edits.test and control_plane.will_be_created(host):
        for item in items:
            edits.do(kube.display_name(item.content), None, "created")
    elif items:
        defined = [get_nested(one, "spec", "names", "kind") for one, _ in items if one["kind"] == _DEFINITION]
        with host.connect_api() as api:
            for item in items:
                if found := _apply(host, api, item, edits.test, item.content["kind"] in defined):
                    edits.changes[kube.display_name(item.content)] = found


def _apply(
    host: Host, api: kube.KubeClient, item: DeclaredObject, test: bool, is_own_kind: bool
) -> dict[str, Any]:
    """A kind that the manifests define takes a moment to be served, and in a dry run never is."""
    attempt = partial(api.apply, item.content, test, item.namespace)
    if not is_own_kind:
        return host.retry_transient(attempt)
    if not test:
        return host.retry_transient(attempt, kube.UnknownKindError)
    try:
        return host.retry_transient(attempt)
    except kube.UnknownKindError:
        return describe_change(None, "created")
