"""Undoes what has left a cluster's pillar: its fields, its nodes' labels and taints, and its kubeconfig."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.config.secrets import MASK
from saltext_estate.core.errors import EstateError, InputError, TransientError
from saltext_estate.core.net.rest_api import ApiError, UnknownOutcomeError
from saltext_estate.core.plan import removals
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.ownership import Entry, OwnershipRecord
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.rancher.client import JsonObject, poll
from saltext_estate.rancher.config import Node
from saltext_estate.rancher.kubeconfig import KubeconfigFile
from saltext_estate.rancher.lookup import LiveCluster, get_uid, require_cluster
from saltext_estate.rancher.manager import Manager
from saltext_estate.rancher.members import fetch_members
from saltext_estate.rancher.settings import fields, labels, masking, specs

from .tracking import CLUSTER, KUBECONFIG, NODE


@dataclass
class Leftovers:
    """What has left the pillar of the cluster that is the recorder's scope."""

    manager: Manager
    record: OwnershipRecord
    recorder: Recorder

    def undo_fields(self, cluster: LiveCluster, desired: JsonObject | None) -> None:
        """Restore the fields that ``desired`` lacks. It is None if the cluster itself has left pillar."""
        entry = self.record.entries[CLUSTER, cluster.name]
        keys_by_path = entry.details["keys"]
        declared = {}
        if desired is not None:
            declared[CLUSTER, cluster.name] = _find_declared_paths(keys_by_path, desired)
        for leftover in self.record.leftovers(declared, [CLUSTER]):
            earlier = leftover.entry.earlier
            differing = _find_differing(cluster.resource, keys_by_path, earlier)
            restorable = {path: earlier[path] for path in differing if path not in specs.PERMANENT_REASONS}
            removal = removals.plan_removal(
                self.recorder,
                self.record,
                leftover,
                earlier | self._mask(cluster, entry, differing),
                permanent=specs.PERMANENT_REASONS,
                disruptive=specs.restarts_nodes(_build_patch(cluster.resource, keys_by_path, restorable)),
            )
            if removal:
                removal.apply(partial(self._write_fields, cluster, keys_by_path, removal.values))

    def _mask(self, cluster: LiveCluster, entry: Entry, values: Mapping[str, Any]) -> JsonObject:
        differences = {path: describe_change(value, None) for path, value in values.items()}
        sdb_record = self.manager.sdb_record(cluster.name)
        masked = masking.mask_differences(differences, [], sdb_record, cluster.resource)
        return {
            path: MASK if path in entry.details["masked"] and value else masked[path]["old"]
            for path, value in values.items()
        }

    def _write_fields(
        self, cluster: LiveCluster, keys_by_path: Mapping[str, list[str]], values: Mapping[str, Any]
    ) -> None:
        client = self.manager.client

        def attempt() -> None:
            live = require_cluster(client, cluster.name).resource
            if get_uid(live) != get_uid(cluster.resource):
                raise EstateError(f"{cluster.name} was replaced during this run.")
            body = fields.build_restoring_body(cluster.kind, live, _build_patch(live, keys_by_path, values))
            try:
                updated = client.request("PUT", cluster.path, json=body)
            except ApiError as error:
                if error.status == 409:
                    raise TransientError(str(error)) from error
                raise
            ignored = list(_find_differing(updated, keys_by_path, values))
            if ignored:
                raise EstateError(f"Rancher did not restore {format_names(ignored)}.")

        try:
            poll(attempt, client.access.timeouts.api, also_on=(UnknownOutcomeError,))
        except EstateError as error:
            # No cause: Rancher's own text can quote a secret of the cluster's settings.
            redactor = self.manager.message_redactor(cluster.name, cluster.resource)
            raise EstateError(redactor.mask_text(str(error))) from None

    def undo_nodes(self, cluster: LiveCluster, declared_nodes: Mapping[str, Node] | None) -> None:
        """
        Restore labels and taints. A node that has itself left pillar is for the cluster's maintenance.

        ``declared_nodes`` is None if the cluster itself has left pillar, and stays with all its nodes.
        """
        client = self.manager.client
        declared = {
            (NODE, name): labels.declared_values(node) for name, node in (declared_nodes or {}).items()
        }
        leftovers = [
            leftover
            for leftover in self.record.leftovers(declared, [NODE])
            if declared_nodes is None or not leftover.is_whole
        ]
        members = fetch_members(client, cluster) if leftovers else {}
        for leftover in leftovers:
            name = leftover.name
            member = members.get(name)
            if not member:
                removals.plan_removal(self.recorder, self.record, leftover, None)
            elif member.is_in_kubernetes:
                current = labels.read_values(member.resource)
                removal = removals.plan_removal(self.recorder, self.record, leftover, current, path=[name])
                if removal:
                    removal.apply(
                        partial(labels.write_values, client, name, member.resource["id"], removal.values)
                    )

    def remove_kubeconfigs(self, declared_path: str | None) -> None:
        """Delete each other kubeconfig that the pack created for the cluster, and revoke its token."""
        client = self.manager.client
        for leftover in self.record.leftovers({}, [KUBECONFIG]):
            path = Path(leftover.name)
            if declared_path and path.resolve() == Path(declared_path).resolve():
                continue
            file = KubeconfigFile(client, self.recorder.scope, path)
            summary = None
            with suppress(InputError):  # the file holds something else now
                summary = file.read()
            is_gone = not summary or summary.token_name == client.access_key
            removal = removals.plan_removal(
                self.recorder,
                self.record,
                leftover,
                None if is_gone else {},
                deleted={"": describe_change("a file and its token", None)},
                identity=summary,
                path=[leftover.name],
            )
            if removal:
                removal.apply(file.delete)


def _find_declared_paths(keys_by_path: Mapping[str, list[str]], desired: JsonObject) -> Collection[str]:
    """Return the recorded fields that pillar declares, also where a value and a mapping changed places."""
    declared_keys = fields.find_keys(desired).values()
    return [
        path
        for path, keys in keys_by_path.items()
        if any(keys[: len(other_keys)] == other_keys[: len(keys)] for other_keys in declared_keys)
    ]


def _find_differing(
    live: JsonObject, keys_by_path: Mapping[str, list[str]], values: Mapping[str, Any]
) -> JsonObject:
    """Return the live value of each field that does not have its value in ``values``."""
    current = {path: fields.read(live, keys_by_path[path]) for path in values}
    return {path: value for path, value in current.items() if not specs.is_same(path, value, values[path])}


def _build_patch(
    live: JsonObject, keys_by_path: Mapping[str, list[str]], values: Mapping[str, Any]
) -> JsonObject:
    return fields.build_restoring_patch(live, [(keys_by_path[path], value) for path, value in values.items()])
