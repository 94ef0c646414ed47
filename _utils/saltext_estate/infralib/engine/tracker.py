"""Records what an account's config declares, so that a later plan can tell what has left it."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from saltext_estate.core.plan import ownership, removals
from saltext_estate.core.plan.changes import Address
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.backend import step_outputs
from saltext_estate.infralib.backend.account_record import STEP, AccountRecord, ObjectReference
from saltext_estate.infralib.backend.agent_state import AgentState
from saltext_estate.infralib.config.schema import Step
from saltext_estate.infralib.executors.base import StepJob
from saltext_estate.infralib.pillar import KEY
from saltext_estate.infralib.render import argocd

from .removal import retained

_BUCKET = "bucket"
# Deleting one of these deletes other objects with it, which may be anybody's.
_KINDS_NEVER_DELETED = ("Namespace", "CustomResourceDefinition")


def merge_order(recorded_names: Sequence[str], declared_names: Sequence[str]) -> list[str]:
    """Return the declared steps in their order, with each that has left after the one that it followed."""
    order = list(declared_names)
    position = 0
    for name in recorded_names:
        if name not in order:
            order.insert(position, name)
        position = order.index(name) + 1
    return order


@dataclass
class Tracker:
    """Keeps an account's record during one command. Steps may be tracked from several threads."""

    account: Account
    state: AgentState
    record: AccountRecord
    # By step: the entries that its manifests declare. A step is missing unless its cluster has been read.
    declared_objects: dict[str, set[str]] = field(default_factory=dict)
    declared_uids: set[str] = field(default_factory=set)
    # The cluster and the label of each resource that a declared Application manages.
    _deployed_resources: set[tuple[str | None, str]] = field(default_factory=set)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def seed_steps(self) -> None:
        """Add the steps that ``state.yaml`` or their stored outputs prove to be this prefix's."""
        record = self.record
        known_names = list(dict.fromkeys([*record.list_steps(), *self.state.step_names]))
        # The agent and earlier releases drop a step from state.yaml when it leaves the config.
        stored_names = step_outputs.list_steps(self.account.cloud, self.account.prefix)
        names = [*(name for name in stored_names if name not in known_names), *known_names]
        self._track_order([name for name in names if name not in record.forgotten])

    def _track_order(self, step_names: Sequence[str]) -> None:
        for position, name in enumerate(step_names):
            self.record.track(STEP, name, "created", position=position)

    def track_config(self, dry_run: bool) -> None:
        """Record the config in the bucket, and the bucket's name on this minion."""
        account = self.account
        step_names = [step.name for step in account.definition.config.steps]
        self.record.forgotten.difference_update(step_names)
        self.seed_steps()
        self._track_order(merge_order(self.record.list_steps(), step_names))
        retained.track(account, self.record)
        self.record.save()
        self._track_bucket(dry_run)

    def _track_bucket(self, dry_run: bool) -> None:
        """Note any bucket that the account had before its prefix, region or credentials were changed."""
        account = self.account
        local_record = ownership.open_file(account.opts, KEY, account.scope, dry_run)
        local_record.track(_BUCKET, account.cloud.bucket, "found")
        local_record.save()
        for leftover in local_record.leftovers({(_BUCKET, account.cloud.bucket): ()}, [_BUCKET]):
            command = removals.format_forget_command(Address(KEY, account.scope, _BUCKET, leftover.name))
            account.warnings.append(
                f"Pillar no longer leads to the bucket {leftover.name}, whose steps are no longer managed. "
                f"Nothing is removed. End this note with: {command}"
            )

    def locate_step(self, step_name: str, job: StepJob) -> None:
        """Record where an Argo CD step has its Applications."""
        entry = self.record.entries.get((STEP, step_name))
        if entry:
            entry.details |= {"cluster": job.cluster, "namespace": job.namespace}

    def get_location(self, step_name: str) -> tuple[str | None, str] | None:
        """Return the cluster and the namespace of a step's Applications, or None if they are not known."""
        entry = self.record.entries.get((STEP, step_name))
        if not entry or "namespace" not in entry.details:
            return None
        return entry.details["cluster"], entry.details["namespace"]

    def seed_applications(self, step_name: str) -> None:
        """Add the Application of each module that ``state.yaml`` has for a step whose location is known."""
        location = self.get_location(step_name)
        if not location:
            return
        cluster, namespace = location
        references = self.record.list_objects(step_name).values()
        recorded_modules = {reference.object_name for reference in references if reference.is_module}
        for module_name in self.state.get_module_names(step_name):
            name = _name_application(step_name, namespace, module_name)
            source = self.state.get_module(step_name, module_name).get("source")
            if source and module_name not in recorded_modules and name not in self.record.forgotten:
                reference = ObjectReference(
                    cluster, "argoproj.io/v1alpha1", "Application", namespace, module_name, is_module=True
                )._replace(repository=argocd.format_repo_url(source))
                self.record.track(STEP, name, "created", **reference._asdict())

    def track_objects(self, step: Step, job: StepJob) -> None:
        """Record an Argo CD step's objects. Call it before an apply, and after it for their UIDs."""
        if not step.is_apps:
            return
        with self._lock:
            self.record.forgotten.difference_update(
                _name_application(step.name, job.namespace, module.name) for module in step.modules
            )
            self.locate_step(step.name, job)
            self.seed_applications(step.name)
            if not job.build:  # a pipeline's cluster may be out of this minion's reach
                self._track_manifests(step.name, job)
            self.record.save()

    def _track_manifests(self, step_name: str, job: StepJob) -> None:
        # Imported here because the Kubernetes client is slow to load.
        from saltext_estate.infralib.executors.argocd import connection, manifest_files, objects
        from saltext_estate.infralib.executors.argocd.apps import app_status

        account = self.account
        manifests = {
            f"{step_name}/{manifest.label}": manifest for manifest in manifest_files.read_manifests(job)
        }
        with connection.connect(
            account.settings, account.cloud, account.folder, job.cluster, account.redactor
        ) as cluster:
            for name, manifest in manifests.items():
                reference = objects.refer_to(manifest, job.cluster)
                live_object = objects.find(cluster, reference)
                if live_object:
                    self.declared_uids.add(live_object["metadata"]["uid"])
                if live_object and manifest.is_application:
                    labels = app_status.list_resources(live_object)
                    self._deployed_resources |= {self._locate_resource(reference, label) for label in labels}
                self._track_object(name, reference, live_object)
        self.declared_objects[step_name] = set(manifests)

    def _track_object(
        self, name: str, reference: ObjectReference, live_object: dict[str, Any] | None
    ) -> None:
        from saltext_estate.infralib.executors.argocd import objects

        record = self.record
        if self.account.redactor.contains_secret([name, reference.namespace]):
            self.account.warnings.append(
                f"{name} has a secret in its name, so it stays if it leaves the config."
            )
            return
        references = record.list_objects()
        is_created = not live_object or any(
            record.entries[STEP, other_name].origin == "created" and objects.is_same(other, live_object)
            for other_name, other in references.items()
        )
        reference = reference._replace(uid=live_object["metadata"]["uid"] if live_object else None)
        earlier = references.get(name, reference)
        has_moved = (earlier.cluster, earlier.namespace) != (reference.cluster, reference.namespace)
        if has_moved and earlier.uid not in (None, reference.uid):
            self.account.warnings.append(
                f"{name} moves to another cluster or namespace. The earlier one stays, unmanaged."
            )
        is_deletable = is_created and reference.object_kind not in _KINDS_NEVER_DELETED
        record.entries[STEP, name] = ownership.Entry(
            "created" if is_deletable else "found", details=reference._asdict()
        )
        record.forgotten.discard(name)

    def _locate_resource(self, application: ObjectReference, label: str) -> tuple[str | None, str]:
        return None if self.account.settings.kubeconfig else application.cluster, label

    def is_deployed(self, application: ObjectReference, label: str) -> bool:
        """Return whether a declared Application in the same cluster manages the resource with this label."""
        return self._locate_resource(application, label) in self._deployed_resources


def _name_application(step_name: str, namespace: str, module_name: str) -> str:
    return f"{step_name}/Application {namespace}/{module_name}"
