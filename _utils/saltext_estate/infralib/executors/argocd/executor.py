"""Provides the executor for ``argocd-apps`` steps that run on this minion."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from saltext_estate.infralib.backend.step_outputs import Outputs
from saltext_estate.infralib.clouds import Cloud
from saltext_estate.infralib.config.settings import Settings
from saltext_estate.infralib.executors.base import Plan, StepJob

from . import bootstrap, deletion, external_dns, manifest_files, planning, syncing
from .connection import Cluster, connect
from .manifest_files import Manifest
from .saved_plan import SavedPlan


@dataclass(frozen=True)
class ArgoCdExecutor:
    """Applies a step's Applications and other manifests to its cluster."""

    settings: Settings
    cloud: Cloud
    account_folder: Path  # which only the minion's user can read

    @contextmanager
    def open(self, job: StepJob) -> Iterator[_Session]:
        """Parse the job's manifests, and yield a session that connects to the cluster when it needs to."""
        manifests = manifest_files.read_manifests(job)
        redactor = manifest_files.build_redactor(job, manifests)
        with connect(self.settings, self.cloud, self.account_folder, job.cluster, redactor) as cluster:
            yield _Session(job, manifests, cluster)


@dataclass(frozen=True)
class _Session:
    job: StepJob
    manifests: list[Manifest]
    cluster: Cluster

    def read_state_digest(self) -> str:
        return planning.digest_live_apps(planning.read_live_apps(self.cluster, self.manifests))

    def plan(self) -> Plan:
        return planning.make_plan(self.cluster, self.job, self.manifests)

    def apply(self, plan_files: Mapping[str, bytes]) -> Outputs:
        assert not self.job.dry_run
        plan = SavedPlan.from_files(plan_files)
        planned_manifests = [manifest for manifest in self.manifests if manifest.label in plan.objects]
        if self.job.destroy:
            external_dns.allow_deletions(self.cluster, planned_manifests)
            deletion.delete_applications(self.cluster, planned_manifests)
            return {}
        if plan.install:
            argocd_app = next(manifest for manifest in self.manifests if manifest.is_argocd)
            bootstrap.install_argocd(self.cluster, argocd_app)
        syncing.apply_waves(self.cluster, planned_manifests, plan)
        return {}
