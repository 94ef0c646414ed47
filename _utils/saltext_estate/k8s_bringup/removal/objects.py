"""Delete the objects that the pack created and that have left the manifests, and restore those it patched."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from saltext_estate.core.errors import TransientError
from saltext_estate.core.net import kube
from saltext_estate.core.plan import removals
from saltext_estate.core.plan.changes import Address
from saltext_estate.core.plan.ownership import Entry, Leftover, OwnershipRecord
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup.addons import field_paths, manifests, object_record
from saltext_estate.k8s_bringup.addons.helm import release_objects
from saltext_estate.k8s_bringup.host.context import Host

from . import dependents, rules

# Owns the fields that pillar has let go of. Server-side apply would delete a field that nobody owns.
_KEEPER = "saltext-estate-former"


class ObjectRemover:
    """Deals with each object, and each field of a patched one, that the manifests no longer declare."""

    def __init__(self, host: Host, recorder: Recorder, record: OwnershipRecord, api: kube.KubeClient) -> None:
        self._host = host
        self._recorder = recorder
        self._record = record
        self._api = api
        declared = host.retry_transient(self._list_declared_fields)
        self._leftovers = record.leftovers(declared, [object_record.KIND])

    def remove_custom(self) -> None:
        """Deal with the objects of custom kinds."""
        for leftover in self._leftovers:
            if object_record.is_custom(leftover.entry.details["reference"]):
                self._remove(leftover)

    def remove_built_in(self) -> None:
        """Deal with the other objects. Namespaces and CRDs go last."""

        def is_container(leftover: Leftover) -> bool:
            return leftover.entry.details["reference"]["kind"] in dependents.CONTAINER_KINDS

        for leftover in sorted(self._leftovers, key=is_container):
            if not object_record.is_custom(leftover.entry.details["reference"]):
                self._remove(leftover)

    def _list_declared_fields(self) -> dict[tuple[str, str], Collection[str]]:
        """Return the recorded fields that need nothing here, for each object that pillar declares."""
        fields_by_key: dict[tuple[str, str], Collection[str]] = {}
        for release in self._host.config.helm.releases.values():
            key = (object_record.KIND, f"Namespace {release.namespace}")
            if key in self._record.entries and self._record.entries[key].origin == "created":
                fields_by_key[key] = ()
        for content, namespace in manifests.load_objects(self._host):
            key = (object_record.KIND, object_record.name_of(self._api, content, namespace))
            entry = self._record.entries.get(key, Entry("found"))
            left_fields = object_record.list_left_fields(entry, content)
            fields_by_key[key] = {*entry.earlier, *entry.secrets} - set(left_fields)
        return fields_by_key

    def _remove(self, leftover: Leftover) -> None:
        """Delete, restore or forget one leftover, if this run may."""
        entry = leftover.entry
        live = self._host.retry_transient(lambda: object_record.find(self._api, entry))
        if live is None:
            removals.plan_removal(self._recorder, self._record, leftover, None)
            return
        release = release_objects.owning_release(live)
        is_deletion = leftover.is_whole and entry.origin == "created"
        if is_deletion and release:
            rules.forget_leftover(
                self._recorder, self._record, leftover, f"it is in the release {release} now"
            )
            return
        masked = object_record.mask(live)
        removal = removals.plan_removal(
            self._recorder,
            self._record,
            leftover,
            {field: field_paths.read(masked, entry.details["paths"][field]) for field in entry.earlier},
            needs_consent=self._describe_obstacle(leftover.name, live) if is_deletion else "",
            identity=live["metadata"]["uid"],
            path=[leftover.name],
            disruptive=any(field.startswith("spec.template.") for field in entry.earlier),
        )
        if not removal:
            return
        if is_deletion:
            removal.apply(partial(self._delete, live))
        elif leftover.is_whole:
            removal.apply(partial(self._restore_object, live, entry))
        else:
            self._recorder.apply_all(removal.changes, partial(self._restore_fields, live, removal))

    def _describe_obstacle(self, name: str, live: kube.KubeObject) -> str:
        """Return what must happen before an object may be deleted, or "" if nothing must."""
        missing_consent = rules.describe_missing_consent(self._host, name) if rules.holds_data(live) else ""
        return missing_consent or self._host.retry_transient(
            lambda: dependents.describe_obstacle(self._host, self._record, self._api, [live])
        )

    def _delete(self, live: kube.KubeObject) -> None:
        """Delete an object and wait until it is gone, since its finalizer may need the next one to go."""
        path = self._api.object_path(live, None)
        uid = live["metadata"]["uid"]
        options = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}

        def delete_and_check() -> None:
            current = self._api.get(path)
            if not current or current["metadata"]["uid"] != uid:
                return
            if "deletionTimestamp" not in current["metadata"]:
                self._api.delete(path, body=options)
            raise TransientError("it is still being deleted. Check its finalizers, and apply again.")

        with kube.errors_named_for(live):
            self._host.retry_transient(delete_and_check)

    def _restore_object(self, live: kube.KubeObject, entry: Entry) -> None:
        """Give a patched object its earlier values, and have the server remove the fields that it lacked."""
        paths = field_paths.list_owned(live, kube.FIELD_MANAGER) | entry.details["paths"]
        values = {field: field_paths.read(live, path) for field, path in paths.items()} | entry.earlier
        self._host.retry_transient(lambda: _hand_over(self._api, live, paths, values))
        reference = object_record.reference_to(self._api, live, None)
        with kube.errors_named_for(live):
            path = self._api.object_path(live, None)
            self._host.retry_transient(lambda: self._api.server_side_apply(path, reference, dry_run=False))

    def _restore_fields(self, live: kube.KubeObject, removal: removals.Removal) -> None:
        """Give some fields their earlier values. One whose earlier value is secret keeps its present one."""
        entry = removal.leftover.entry
        paths = entry.details["paths"]
        values = {field: field_paths.read(live, paths[field]) for field in entry.secrets} | entry.earlier
        self._host.retry_transient(lambda: _hand_over(self._api, live, paths, values))
        removal.drop()


def _hand_over(
    api: kube.KubeClient,
    live: kube.KubeObject,
    paths: Mapping[str, field_paths.Path],
    values: Mapping[str, Any],
) -> None:
    """Set fields under a manager of their own, so that they outlast the next apply of the manifests."""
    kept_paths = field_paths.list_owned(live, _KEEPER)
    kept_values = {field: field_paths.read(live, path) for field, path in kept_paths.items()}
    manifest = object_record.reference_to(api, live, None)
    for field, value in {**kept_values, **values}.items():
        if value is not None:
            field_paths.write(manifest, kept_paths.get(field) or paths[field], value, live)
    with kube.errors_named_for(live):
        api.server_side_apply(api.object_path(live, None), manifest, dry_run=False, manager=_KEEPER)


def keep_fields(host: Host, record: OwnershipRecord, addresses: Collection[Address]) -> None:
    """Let the replaced fields of objects that are about to be forgotten keep their present values."""
    for address in addresses:
        entry = record.entries[address.kind, address.name]
        fields = object_record.list_left_fields(entry, {}) if address.kind == object_record.KIND else []
        if not fields:
            continue
        with host.connect_api() as api:
            live = object_record.find(api, entry)
            if live:
                paths = entry.details["paths"]
                _hand_over(
                    api, live, paths, {field: field_paths.read(live, paths[field]) for field in fields}
                )
