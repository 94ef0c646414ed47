"""The user's CNI and add-on manifests."""

from __future__ import annotations

import re
from functools import partial
from typing import Any, NamedTuple

from ..core import documents, kube
from ..core.documents import at
from ..core.edits import Edits
from ..core.errors import InputError
from ..core.results import change
from . import cluster
from .config import Manifest
from .host import Host

_DEFINITION = "CustomResourceDefinition"
_FIRST = ("Namespace", _DEFINITION)
_REQUIRED = ("apiVersion", "kind", "metadata.name")


class Item(NamedTuple):
    content: dict[str, Any]
    namespace: str | None  # for content that names none

    @property
    def label(self) -> str:
        """Return the label of the live object, for a kind that has a namespace."""
        metadata = self.content["metadata"]
        namespace = metadata.get("namespace") or self.namespace
        return kube.label({**self.content, "metadata": {**metadata, "namespace": namespace}})


def read(host: Host, manifest: Manifest) -> list[Item]:
    text = host.sources.text(manifest.source)
    if manifest.template:
        context = {"addresses": host.addresses, "registries": host.wanted.registries}
        text = host.sources.render(text, manifest.source, context)
    items = []
    for number, document in enumerate(documents.parse_all(text, manifest.source), 1):
        is_list = str(at(document, "kind")).endswith("List") and isinstance(at(document, "items"), list)
        for one in document["items"] if is_list else [document]:
            needed = (*_REQUIRED, "metadata.namespace") if at(one, "metadata", "namespace") else _REQUIRED
            if lacking := " and ".join(key for key in needed if not _is_word(at(one, *key.split(".")))):
                raise InputError(f"{manifest.source}, document {number}: need {lacking}, as text.")
            items.append(Item(one, manifest.namespace))
    if not items:
        raise InputError(f"{manifest.source} holds no object.")
    return items


def _is_word(value: Any) -> bool:
    return isinstance(value, str) and re.fullmatch(r"\S+", value) is not None


def load(host: Host) -> list[Item]:
    """Namespaces and definitions come first, since other objects need them."""
    items = [item for manifest in host.wanted.manifests for item in read(host, manifest)]
    return sorted(items, key=lambda item: item.content["kind"] not in _FIRST)


def check_distinct(items: list[Item]) -> None:
    """Two versions of one object would overwrite each other on every run."""
    seen = set()
    for content, namespace in items:
        group, meta = content["apiVersion"].rpartition("/")[0], content["metadata"]
        key = (group, content["kind"], meta.get("namespace") or namespace, meta["name"])
        if key in seen:
            raise InputError(f"{kube.label(content)} is declared twice.")
        seen.add(key)


def missing(host: Host, api: kube.Kube) -> list[kube.Object]:
    """Return the declared objects that the cluster lacks."""
    return [item.content for item in load(host) if api.find(item.content, item.namespace) is None]


def apply(host: Host, edits: Edits) -> None:
    items = load(host)
    if edits.test and cluster.is_to_come(host):
        for item in items:
            edits.do(kube.label(item.content), None, "created")
    elif items:
        defined = [at(one, "spec", "names", "kind") for one, _ in items if one["kind"] == _DEFINITION]
        with host.api() as api:
            for item in items:
                if found := _apply(host, api, item, edits.test, item.content["kind"] in defined):
                    edits.changes[kube.label(item.content)] = found


def _apply(host: Host, api: kube.Kube, item: Item, test: bool, is_own_kind: bool) -> dict[str, Any]:
    """A kind that the manifests define takes a moment to be served, and in a dry run never is."""
    attempt = partial(api.apply, item.content, test, item.namespace)
    if not is_own_kind:
        return host.patiently(attempt)
    if not test:
        return host.patiently(attempt, kube.UnknownKind)
    try:
        return host.patiently(attempt)
    except kube.UnknownKind:
        return change(None, "created")
