"""Runs an ``argocd-apps`` step through the Kubernetes API. Argo CD's own API and CLI are not needed."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from saltext_estate.infralib.clouds import Cloud
from saltext_estate.infralib.config.settings import Settings
from saltext_estate.infralib.executors.base import Job, Outputs, Plan

from . import bootstrap, deletion, manifests, planning, syncing
from .connection import Cluster
from .manifests import Declared
from .saved_plan import Intent


@dataclass(frozen=True)
class ArgoCd:
    settings: Settings
    cloud: Cloud
    folder: Path  # this account's, which only we can read

    @contextmanager
    def open(self, job: Job) -> Iterator[_Session]:
        declared = manifests.read(job)
        with (
            tempfile.TemporaryDirectory(dir=self.folder, prefix="apps-") as private,
            closing(
                Cluster(self.settings, self.cloud, job, Path(private), manifests.redactor(job, declared))
            ) as cluster,
        ):
            yield _Session(job, declared, cluster)


@dataclass(frozen=True)
class _Session:
    job: Job
    declared: list[Declared]
    cluster: Cluster

    def basis(self) -> str:
        return planning.basis(planning.look(self.cluster, self.declared))

    def plan(self) -> Plan:
        return planning.plan(self.cluster, self.job, self.declared)

    def apply(self, saved: Mapping[str, bytes]) -> Outputs:
        assert not self.job.dry
        intent = Intent.load(saved)
        planned = [one for one in self.declared if one.label in intent.objects]
        if self.job.destroy:
            deletion.delete(self.cluster, planned)
            return {}
        if intent.install:
            bootstrap.install(self.cluster, next(one for one in self.declared if one.is_argocd))
        syncing.roll_out(self.cluster, planned, intent)
        return {}
