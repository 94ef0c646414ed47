"""Keeps in the bucket the record of what pillar has driven in an account. It holds only names and ids."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from saltext_estate.core.plan.ownership import OwnershipRecord
from saltext_estate.infralib import layout
from saltext_estate.infralib.clouds import Cloud

from . import records

KEY = f"{layout.ESTATE_FOLDER}ownership.json"
STEP = "step"  # the kind of a step, named STEP, and of its Kubernetes objects, named STEP/OBJECT

_FORMAT_VERSION = 1


class ObjectReference(NamedTuple):
    """How to find a Kubernetes object again. The field names are the keys of its entry's details."""

    cluster: str | None
    api_version: str
    object_kind: str
    namespace: str  # unused if its kind is cluster-wide
    object_name: str
    is_module: bool = False  # whether it is the Application of the module with its name
    is_argocd: bool = False
    uid: str | None = None  # None until it has been seen in the cluster
    repository: str | None = None  # of a module that only ``state.yaml`` has told of


class AccountRecord(OwnershipRecord):
    """An account's record. In a dry run, changes stay in memory."""

    def __init__(self, cloud: Cloud, dry_run: bool) -> None:
        self._cloud = cloud
        self._dry_run = dry_run
        document = records.read_record(cloud, KEY, _FORMAT_VERSION) or {"entries": [], "forgotten": []}
        try:
            super().__init__(document["entries"], None)
            # The names of forgotten steps and objects, which the bucket's other files must not bring back.
            self.forgotten: set[str] = set(document["forgotten"])
        except (LookupError, TypeError, ValueError) as error:
            raise records.make_damaged_error(cloud, KEY) from error
        self._stored_document = self._to_document()

    def _to_document(self) -> dict[str, Any]:
        return {"entries": self.to_json(), "forgotten": sorted(self.forgotten)}

    def save(self) -> None:
        """Store the record if it has changed."""
        document = self._to_document()
        if not self._dry_run and document != self._stored_document:
            records.write_record(self._cloud, KEY, _FORMAT_VERSION, document)
            self._stored_document = document

    def list_steps(self) -> list[str]:
        """Return the steps, in the order that they had in the config."""
        names = [name for kind, name in self.entries if kind == STEP and "/" not in name]
        return sorted(names, key=lambda name: self.entries[STEP, name].details["position"])

    def list_objects(self, step_name: str | None = None) -> dict[str, ObjectReference]:
        """Return the Kubernetes objects of one step, or of all, by the names of their entries."""
        return {
            name: ObjectReference(**entry.details)
            for (kind, name), entry in self.entries.items()
            if kind == STEP and "/" in name and step_name in (None, name.partition("/")[0])
        }

    def drop_applications(self, step_name: str, module_names: Collection[str]) -> None:
        """Take the Applications of these modules of a step off the record."""
        for name, reference in self.list_objects(step_name).items():
            if reference.is_module and reference.object_name in module_names:
                self.drop(STEP, name)

    def forget(self, name: str) -> None:
        """Take a step or an object off the record, until the config declares it again."""
        self.drop(STEP, name)
        self.forgotten.add(name)
