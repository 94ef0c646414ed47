"""Deletes the Applications and other Kubernetes objects that have left an Argo CD step, or left with it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError
from saltext_estate.core.net.kube import KubeObject
from saltext_estate.core.plan.changes import Action, describe_change
from saltext_estate.infralib.backend.account_record import STEP, ObjectReference
from saltext_estate.infralib.engine.tracker import Tracker
from saltext_estate.infralib.executors.argocd import connection, objects

from .base import Removal, describe_deletion, describe_reference

References = Mapping[str, ObjectReference]  # by the names of their entries

_BY_HAND = "Delete it yourself, with argocd app delete or kubectl delete"


@dataclass
class ObjectRemover:
    """Plans the removal of one step's objects."""

    tracker: Tracker
    step_name: str

    def __post_init__(self) -> None:
        self._account = self.tracker.account
        self._record = self.tracker.record

    def plan(self) -> list[Removal]:
        """Return what to forget and what to delete. Objects that are gone or have moved leave the record."""
        references = {
            name: reference
            for name, reference in self._record.list_objects(self.step_name).items()
            if not self._is_declared(name, reference)
        }
        for name in [name for name, reference in references.items() if self._may_have_moved(reference)]:
            del references[name]
            if self._account.runs_in_cloud:  # state.yaml gives it to its new step
                self._record.drop(STEP, name)
        if not references:
            return []
        if self._account.runs_in_cloud:
            return self._plan_unseen(references, f"A pipeline cannot delete it. {_BY_HAND}, and forget it.")
        try:
            live_objects = self._read_live_objects(references)
        except EstateError as error:
            self._account.log_masked_failure(error)
            return self._plan_unseen(references, f"Its cluster cannot be read. {error}")
        return self._plan_live(references, live_objects)

    def _is_declared(self, name: str, reference: ObjectReference) -> bool:
        """Return whether the step declares an object. Without its manifests, only modules can leave."""
        if self.step_name in self.tracker.declared_objects:
            return name in self.tracker.declared_objects[self.step_name]
        return any(
            not reference.is_module or reference.object_name in [module.name for module in step.modules]
            for step in self._account.definition.config.steps
            if step.is_apps and step.name == self.step_name
        )

    def _may_have_moved(self, reference: ObjectReference) -> bool:
        """Return whether an Application's module is now in a step whose cluster has not been read."""
        for step in self._account.definition.config.steps:
            is_unread = step.is_apps and step.name not in self.tracker.declared_objects
            has_module = reference.is_module and reference.object_name in [
                module.name for module in step.modules
            ]
            location = self.tracker.get_location(step.name) if self._account.runs_in_cloud else None
            if is_unread and has_module and location in (None, (reference.cluster, reference.namespace)):
                return True
        return False

    def _connect(self, cluster_name: str | None) -> AbstractContextManager[connection.Cluster]:
        account = self._account
        return connection.connect(
            account.settings, account.cloud, account.folder, cluster_name, account.redactor
        )

    def _read_live_objects(self, references: References) -> dict[str, KubeObject | None]:
        live_objects: dict[str, KubeObject | None] = {}
        for cluster_name, cluster_references in _group_by_cluster(references).items():
            with self._connect(cluster_name) as cluster:
                live_objects |= {
                    name: objects.find(cluster, reference) for name, reference in cluster_references.items()
                }
        return live_objects

    def _plan_unseen(self, references: References, obstacle: str) -> list[Removal]:
        created_names = [name for name in references if self._record.entries[STEP, name].origin == "created"]
        deletions = [describe_deletion(self._account, name) for name in created_names]
        kept_names = [name for name in references if name not in created_names]
        return [self._plan_forgetting(kept_names), Removal(deletions, obstacle=obstacle)]

    def _plan_live(
        self, references: References, live_objects: Mapping[str, KubeObject | None]
    ) -> list[Removal]:
        kept_names = []
        deleted_references = {}
        deletions = []
        obstacle = ""
        for name, reference in references.items():
            live_object = live_objects[name]
            if not live_object or live_object["metadata"]["uid"] in self.tracker.declared_uids:
                self._record.drop(STEP, name)
            elif self._record.entries[STEP, name].origin == "created" and objects.is_same(
                reference, live_object
            ):
                uid = live_object["metadata"]["uid"]
                labels = objects.list_cascade(reference, live_object)
                deletions.append(describe_deletion(self._account, name, labels, [uid, *labels]))
                deleted_references[name] = reference._replace(uid=uid)
                obstacle = obstacle or self._find_obstacle(reference, labels)
            else:
                kept_names.append(name)
        deletion = Removal(deletions, partial(self._delete, deleted_references), obstacle)
        return [self._plan_forgetting(kept_names), deletion]

    def _find_obstacle(self, reference: ObjectReference, resource_labels: Iterable[str]) -> str:
        shared_labels = [label for label in resource_labels if self.tracker.is_deployed(reference, label)]
        if shared_labels:
            return (
                f"{reference.object_name} shares {format_names(shared_labels)} with a remaining Application. "
                f"{_BY_HAND}, without cascading."
            )
        module_names = [reference.object_name] if reference.is_module else []
        return describe_reference(self._account, self.step_name, module_names)

    def _plan_forgetting(self, names: list[str]) -> Removal:
        def forget() -> None:
            for name in names:
                self._record.forget(name)

        attributes = {"": describe_change("managed", "left as it is")}
        describe = partial(self._account.new_recorder(dry_run=True).describe, Action.FORGET, STEP)
        return Removal([describe(name, attributes, path=name.split("/", 1)) for name in names], forget)

    def _delete(self, references: References) -> None:
        for cluster_name, cluster_references in _group_by_cluster(references).items():
            with self._connect(cluster_name) as cluster:
                objects.delete(cluster, cluster_references.values())
        for name in references:
            self._record.drop(STEP, name)


def _group_by_cluster(references: References) -> Mapping[str | None, References]:
    groups: dict[str | None, dict[str, ObjectReference]] = defaultdict(dict)
    for name, reference in references.items():
        groups[reference.cluster][name] = reference
    return groups
