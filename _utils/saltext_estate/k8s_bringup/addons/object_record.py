"""
Record which objects of the manifests the pack created, and the values that it replaced in the others.

An entry's details are the object's ``reference``, its ``uid``, and the ``paths`` of its recorded fields.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from saltext_estate.core import redaction
from saltext_estate.core.net import kube
from saltext_estate.core.plan.ownership import Entry, Origin, OwnershipRecord

from . import field_paths

KIND = "object"


def reference_to(api: kube.KubeClient, content: kube.KubeObject, namespace: str | None) -> kube.KubeObject:
    """Return a manifest that only names an object. ``namespace`` is the default for one that needs any."""
    metadata = {"name": content["metadata"]["name"]}
    if api.is_namespaced(content):
        metadata["namespace"] = content["metadata"].get("namespace") or namespace
    return {"apiVersion": content["apiVersion"], "kind": content["kind"], "metadata": metadata}


def is_custom(content: kube.KubeObject) -> bool:
    """Return whether an object's API group is not one of the Kubernetes project's."""
    group = content["apiVersion"].rpartition("/")[0]
    return "." in group and not group.endswith(".k8s.io")


def name_of(api: kube.KubeClient, content: kube.KubeObject, namespace: str | None) -> str:
    """Return an object's name on record, which is the same in any manifest. A custom kind has its group."""
    reference = reference_to(api, content, namespace)
    if is_custom(content):
        reference["kind"] += f".{content['apiVersion'].rpartition('/')[0]}"
    return kube.display_name(reference)


def mask(live: kube.KubeObject) -> kube.KubeObject:
    """Return a copy of an object with its secrets masked."""
    masked: kube.KubeObject = redaction.Redactor().mask_data(live)
    if live["kind"] == "Secret":
        masked["data"] = dict.fromkeys(live.get("data", ()), redaction.MASK)
    return masked


def _is_recorded_object(entry: Entry, live: kube.KubeObject) -> bool:
    """Return False for a namesake. If a kill lost the uid, the object must bear the pack's field manager."""
    if entry.details["uid"] is None:
        return bool(field_paths.list_owned(live, kube.FIELD_MANAGER))
    return bool(entry.details["uid"] == live["metadata"]["uid"])


def find(api: kube.KubeClient, entry: Entry) -> kube.KubeObject | None:
    """Return an entry's object, or None if it is gone, is being deleted, or was replaced by a namesake."""
    live = api.find(entry.details["reference"], None)
    is_there = live and "deletionTimestamp" not in live["metadata"] and _is_recorded_object(entry, live)
    return live if is_there else None


def list_left_fields(entry: Entry, content: Mapping[str, Any]) -> list[str]:
    """Return the fields that had a value before the pack set them, and that a manifest no longer has."""
    fields = [field for field, value in entry.earlier.items() if value is not None] + entry.secrets
    return [field for field in fields if field_paths.read(content, entry.details["paths"][field]) is None]


def _is_made_by_pack(live: kube.KubeObject) -> bool:
    """Return whether the server shows that the pack's apply created an object, and nobody else wrote it."""
    metadata = live["metadata"]
    writes = [
        (entry.get("manager"), entry.get("time"))
        for entry in metadata.get("managedFields", ())
        if not entry.get("subresource")
    ]
    return writes == [(kube.FIELD_MANAGER, metadata["creationTimestamp"])]


class ObjectTracker:
    """Keeps one declared object's entry. The object's kind must be served."""

    def __init__(
        self, api: kube.KubeClient, record: OwnershipRecord, content: kube.KubeObject, namespace: str | None
    ) -> None:
        self._api = api
        self._record = record
        self._content = content
        self._reference = reference_to(api, content, namespace)
        self._name = name_of(api, content, namespace)
        self.live = api.find(content, namespace)
        entry = record.entries.get((KIND, self._name))
        if entry and not (self.live and _is_recorded_object(entry, self.live)):
            record.drop(KIND, self._name)

    def build_manifest(self) -> kube.KubeObject:
        """
        Return what to apply: the content, and the present values of the replaced fields that have left it.

        Server-side apply would delete those. They stay until a saved plan gives them their earlier values.
        """
        entry = self._record.entries.get((KIND, self._name))
        if not (entry and self.live):
            return self._content
        manifest = copy.deepcopy(self._content)
        for field in list_left_fields(entry, self._content):
            path = entry.details["paths"][field]
            value = field_paths.read(self.live, path)
            if value is not None:
                field_paths.write(manifest, path, value, self.live)
        return manifest

    def track_existing(self) -> None:
        """Record the object if it exists, with the values that an apply is about to replace."""
        if not self.live:
            return
        entry = self._record.entries.get((KIND, self._name))
        origin: Origin = entry.origin if entry else "created" if _is_made_by_pack(self.live) else "found"
        self._record.track(
            KIND, self._name, origin, reference=self._reference, uid=self.live["metadata"]["uid"]
        )
        if origin == "found":
            self._track_fields(self.live)
        self._record.save()

    def _track_fields(self, live: kube.KubeObject) -> None:
        """Record each field that the pack is about to own. The earlier value of one that it owns is lost."""
        entry = self._record.entries[KIND, self._name]
        owned_paths = field_paths.list_owned(live, kube.FIELD_MANAGER)
        removed_fields = [
            field for field, value in entry.earlier.items() if value is None and field not in owned_paths
        ]
        self._record.drop(KIND, self._name, removed_fields)
        recorded_fields = {*entry.earlier, *entry.secrets}
        paths = {field: entry.details["paths"][field] for field in recorded_fields}
        with kube.errors_named_for(self._content):
            preview = self._api.server_side_apply(
                self._api.object_path(live, None), self.build_manifest(), dry_run=True
            )
        masked = mask(live)
        values = {}
        secrets = []
        for field, path in field_paths.list_owned(preview, kube.FIELD_MANAGER).items():
            if field in recorded_fields or field in owned_paths:
                continue
            paths[field] = path
            value = field_paths.read(live, path)
            if value != field_paths.read(masked, path) or path[0] == "f:stringData":
                secrets.append(field)
            else:
                values[field] = value
        self._record.track(KIND, self._name, "found", values, secrets, paths=paths)

    def track_creation(self) -> None:
        """Record that the pack is about to create the object."""
        self._record.track(KIND, self._name, "created", reference=self._reference, uid=None)
        self._record.save()

    def track_uid(self) -> None:
        """Record the uid of the object that the pack has just created, or tried to."""
        live = self._api.find(self._reference, None)
        if live:
            self._record.track(KIND, self._name, "created", uid=live["metadata"]["uid"])
            self._record.save()
