"""The user's CNI and add-on manifests."""

from __future__ import annotations

import re
from functools import partial
from typing import Any, NamedTuple

from ..core import documents, kube
from ..core.edits import Edits
from ..core.errors import InputError
from . import cluster
from .config import Manifest
from .host import Host

_FIRST = ("Namespace", "CustomResourceDefinition")
_REQUIRED = ("apiVersion", "kind", "metadata.name")


class Item(NamedTuple):
    content: dict[str, Any]
    namespace: str | None  # for content that names none


def read(host: Host, manifest: Manifest) -> list[Item]:
    text = host.sources.text(manifest.source)
    if manifest.template:
        context = {"addresses": host.addresses, "registries": host.wanted.registries}
        text = host.sources.render(text, manifest.source, context)
    items = []
    for number, document in enumerate(documents.parse_all(text, manifest.source), 1):
        is_list = (
            isinstance(document, dict) and str(document.get("kind")).endswith("List") and "items" in document
        )
        for one in document["items"] or () if is_list else [document]:
            if lacking := [key for key in _REQUIRED if not _has(one, key)]:
                raise InputError(
                    f"{manifest.source}, document {number}: need {' and '.join(lacking)}, as text."
                )
            items.append(Item(one, manifest.namespace))
    if not items:
        raise InputError(f"{manifest.source} holds no object.")
    return items


def _has(value: Any, path: str) -> bool:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return isinstance(value, str) and re.fullmatch(r"\S+", value) is not None


def load(host: Host) -> list[Item]:
    """Namespaces and definitions come first, since other objects need them."""
    items = [item for manifest in host.wanted.manifests for item in read(host, manifest)]
    return sorted(items, key=lambda item: item.content["kind"] not in _FIRST)


def check_distinct(items: list[Item]) -> None:
    """Two versions of one object would overwrite each other on every run."""
    seen = set()
    for content, namespace in items:
        meta = content["metadata"]
        key = (
            content["apiVersion"].rpartition("/")[0],
            content["kind"],
            meta.get("namespace", namespace),
            meta["name"],
        )
        if key in seen:
            raise InputError(f"{kube.label(content)} is declared twice.")
        seen.add(key)


def apply(host: Host, edits: Edits) -> None:
    items = load(host)
    if edits.test and cluster.is_to_come(host):
        for item in items:
            edits.do(kube.label(item.content), None, "created")
    elif items:
        defined = {
            one["spec"]["names"]["kind"]
            for one, _ in items
            if one["kind"] == _FIRST[1] and _has(one, "spec.names.kind")
        }
        with host.api() as api:
            for content, namespace in items:
                attempt, coming = (
                    partial(api.apply, content, edits.test, namespace),
                    content["kind"] in defined,
                )
                try:  # a kind that was defined just now takes a moment to be served
                    found = host.patiently(attempt, *[kube.UnknownKind] * (coming and not edits.test))
                except kube.UnknownKind:
                    if not (coming and edits.test):
                        raise
                    found = {"old": None, "new": "created"}
                if found:
                    edits.changes[kube.label(content)] = found
