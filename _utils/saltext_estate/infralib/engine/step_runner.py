"""Takes one step through plan, approval and apply, and records the result in the bucket."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from saltext_estate.core.errors import EstateError, InputError, PlanExceededError, describe_os_error
from saltext_estate.core.plan.changes import Action, Change, describe_change, to_salt_changes
from saltext_estate.infralib import layout, secret_values
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.backend import mirror, pending_plans, secret_inputs
from saltext_estate.infralib.backend.agent_state import AgentState
from saltext_estate.infralib.backend.lock import Lease
from saltext_estate.infralib.backend.pending_plans import REMOVE, DecidedBy, PendingPlan
from saltext_estate.infralib.backend.step_outputs import Outputs, OutputStore
from saltext_estate.infralib.config import versions
from saltext_estate.infralib.config.schema import Command, Step
from saltext_estate.infralib.executors import pipeline, plan_log, tofu
from saltext_estate.infralib.executors.base import (
    Executor,
    Plan,
    PlannedChange,
    Session,
    StepJob,
    nest_changes,
)
from saltext_estate.infralib.render.tag_lookup import OutputUnknownError
from saltext_estate.infralib.reporting.reporter import Reporter

from . import approval_rules
from .release_pass import PreparedStep, ReleasePass
from .reports import StepResult
from .step_checker import StepChecker
from .step_recorder import StepRecorder
from .tracker import Tracker

log = logging.getLogger(__name__)

_FILES_ONLY = "only files were compared"
_PIPELINE_ONLY = "Only its cloud pipeline can plan it. Anything destructive there will wait for approval."
_DEFERRED_DESTRUCTION = "the saved plan, which has deferred this step"


class RebuiltJob(NamedTuple):
    """The job that a saved plan was made for, as the config gives it now."""

    release_pass: ReleasePass
    prepared: PreparedStep
    job: StepJob


def make_pending_result(plan: PendingPlan) -> StepResult:
    """Return the result of a step whose plan waits for approval."""
    comment = f"{plan.summary}; needs approval, by {plan.reason}"
    return StepResult("pending", comment, approval=plan.id, planned=plan.changes)


@dataclass
class StepRunner:
    """Plans, applies and destroys the steps of one account, under its lock."""

    account: Account
    state: AgentState
    output_store: OutputStore
    tracker: Tracker
    reporter: Reporter
    lease: Lease | None  # None in a dry run

    @property
    def dry_run(self) -> bool:
        """Whether nothing may be written. Only a dry run goes without the lock."""
        return self.lease is None

    def open_session(self, job: StepJob) -> AbstractContextManager[Session]:
        """Start a session for a job, on this minion or in the cloud."""
        return self._choose_executor(job).open(job)

    def _choose_executor(self, job: StepJob) -> Executor:
        account = self.account
        if job.build and not (job.dry_run and self._can_plan_locally(job)):
            log.debug("Step %s uses the cloud's pipeline", job.prefixed_step)
            return pipeline.PipelineExecutor(account.cloud)
        log.debug("Step %s runs on this minion", job.prefixed_step)
        if job.is_apps:
            # Imported here because the Kubernetes client is slow to load.
            from saltext_estate.infralib.executors.argocd.executor import ArgoCdExecutor

            return ArgoCdExecutor(account.settings, account.cloud, account.folder)
        return tofu.TofuExecutor(
            account.settings,
            account.cloud,
            account.definition.config.uses_opentofu,
            account.folder,
            provider_cache=account.shared_cache / "providers",
            inherited_fds=[self.lease.file_descriptor] if self.lease else [],
        )

    def _can_plan_locally(self, job: StepJob) -> bool:
        """Return whether a dry run, which starts no pipeline, can plan a cloud step on this minion."""
        try:
            tofu.find_tool(self.account.settings, self.account.definition.config.uses_opentofu)
        except InputError:
            log.debug("Step %s cannot be planned here, since Terraform is not installed", job.prefixed_step)
            return False
        # A cluster or a VPC may be out of this minion's reach, and it has no login for a proxy.
        uses_proxy = self.account.definition.config.use_oci_proxy
        return not (job.is_apps or (job.build and job.build.network) or uses_proxy)

    def _ensure_pipeline(self, job: StepJob, recorder: StepRecorder) -> None:
        """Upload a cloud step's files and ensure its pipelines."""
        if not job.build:
            return
        if self.lease and not recorder.dry_run:
            self.lease.ensure_valid()
            self._upload_files(job)
        self.account.cloud.pipelines.ensure_step(job.build, recorder)

    def describe_execution(self, plan: PendingPlan) -> list[Change]:
        """Return the typed changes of a stored plan that a cloud pipeline has made."""
        recorder = StepRecorder.for_step(self.account, plan.step, dry_run=True)
        return recorder.describe_planned(plan_log.parse_entries(plan.changes))

    def is_plan_current(self, job: StepJob, plan: PendingPlan) -> bool:
        """Return whether the executor, the state and the applied versions are still those of the plan."""
        with self.open_session(job) as session:
            return (
                bool(job.build) == bool(plan.execution)
                and session.read_state_digest() == plan.basis
                and self.state.get_applied_versions(plan.step) == plan.applied
            )

    def catch_failure(self, action: Callable[[], StepResult]) -> StepResult:
        """Call ``action``, and turn an expected error into the step's result."""
        try:
            return action()
        except OutputUnknownError as error:
            return StepResult("waiting", f"It can be planned only after {error.step_name} is applied.")
        except PlanExceededError as error:
            self.account.log_masked_failure(error)
            return StepResult("failed", str(error), unplanned=error.unplanned)
        except EstateError as error:
            self.account.log_masked_failure(error)
            return StepResult("failed", str(error))
        except OSError as error:
            self.account.log_masked_failure(error)
            return StepResult("failed", describe_os_error(error))

    def plan_versions(self, prepared: PreparedStep) -> list[PlannedChange]:
        """Return the changes to the versions that ``state.yaml`` records for a step's modules."""
        applied_versions = self.state.get_applied_versions(prepared.step.name)
        return [
            PlannedChange(
                Action.UPDATE if name in applied_versions else Action.CREATE,
                (f"module {name}",),
                {"": describe_change(applied_versions.get(name), prepared.versions.get(name))},
                desired={"version": prepared.versions.get(name)},
            )
            for name in {**prepared.versions, **applied_versions}
            if applied_versions.get(name) != prepared.versions.get(name)
        ]

    def _find_unfinished_update(self, prepared: PreparedStep) -> str | None:
        """Return a higher release that a failed or killed update may have applied in part, or None."""
        for name, release in prepared.releases.items():
            entry = self.state.get_module(prepared.step.name, name)
            attempted = versions.parse(entry.get("version"))
            planned = versions.parse(release.version)
            if (
                attempted
                and planned
                and attempted > planned
                and entry["version"] != entry.get("applied_version")
            ):
                return str(attempted)
        return None

    def _record_versions(self, prepared: PreparedStep, is_applied: bool, ran_apply: bool = False) -> None:
        if self.lease:
            self.lease.ensure_valid()
        modules = {name: (release.url, release.version) for name, release in prepared.releases.items()}
        self.state.record_versions(prepared.step, modules, is_applied, ran_apply)

    def advance_versions(self, prepared: PreparedStep) -> StepResult:
        """Record a release as applied without planning, because it changes nothing in this step."""
        version_changes = nest_changes(self.plan_versions(prepared))
        self._record_versions(prepared, is_applied=True)
        return StepResult("unchanged", "", version_changes)

    def execute(self, release_pass: ReleasePass, prepared: PreparedStep, command: Command) -> StepResult:
        """Plan a step, and apply the plan or save it for approval. An exceeded plan is redone once."""
        job = release_pass.build_job(prepared, self.dry_run)
        self.tracker.track_objects(prepared.step, job)
        checker = StepChecker(release_pass, prepared)
        if job.build and self.lease and checker.has_saved_plan and not self._check_cloud_step(checker, job):
            return StepResult("unchanged", _FILES_ONLY)
        recorder = StepRecorder.for_step(self.account, prepared.step.name, self.dry_run)
        self._ensure_pipeline(job, recorder)
        pipeline_changes = to_salt_changes(recorder.changes)
        with self.open_session(job) as session:
            attempt = partial(self._plan_and_apply, checker, recorder, command, job, session)
            try:
                result = attempt()
            except PlanExceededError as error:
                if error.unplanned:  # the saved plan has refused it, and not the executor
                    raise
                log.debug("Step %s would exceed its plan, and is planned again", prepared.step.name)
                checker.state_now = "The step is partly applied."
                result = attempt()
        result.changes |= pipeline_changes
        result.resource_changes = recorder.changes
        return result

    def _check_cloud_step(self, checker: StepChecker, job: StepJob) -> bool:
        """Check a cloud step against the saved plan by a dry run. Return whether to start its pipeline."""
        dry_job = replace(job, dry_run=True)
        recorder = StepRecorder.for_step(self.account, checker.prepared.step.name, dry_run=True)
        self._ensure_pipeline(dry_job, recorder)
        with self.open_session(dry_job) as session:
            preview = session.plan()
        recorder.apply_all(
            recorder.describe_planned([*self.plan_versions(checker.prepared), *preview.planned_changes])
        )
        if preview.is_files_only and not (recorder.changes or checker.is_deferred):
            return False  # the plan could not see its drift, and so must not repair it
        if recorder.changes or checker.is_deferred:
            checker.check(recorder.changes)
        checker.preview = preview
        checker.state_now = "Its pipeline has planned, and has applied nothing."
        return True

    def _check_plan(
        self, checker: StepChecker, job: StepJob, plan: Plan, recorder: StepRecorder
    ) -> tuple[list[Change], list[Change]]:
        """Return a plan's typed changes, and those of them that a saved plan leaves to a person."""
        version_changes = self.plan_versions(checker.prepared)
        try:
            changes = recorder.describe_planned([*version_changes, *checker.match_preview(plan)])
            return changes, checker.check(changes) if changes and self.lease else []
        except PlanExceededError:
            if plan.execution:
                self.account.cloud.pipelines.abandon(job.prefixed_step, plan.execution)
            raise

    def _plan_and_apply(
        self, checker: StepChecker, recorder: StepRecorder, command: Command, job: StepJob, session: Session
    ) -> StepResult:
        prepared = checker.prepared
        step = prepared.step
        cloud = self.account.cloud
        previous_outputs = self.output_store.get(step.name)
        plan = session.plan()
        summary = _FILES_ONLY if plan.is_files_only else str(plan.counts) or "no resource changes"
        changes = nest_changes([*self.plan_versions(prepared), *plan.planned_changes])
        if approval_rules.is_rejected(step, command):
            if plan.execution:
                cloud.pipelines.abandon(job.prefixed_step, plan.execution)
            rule = approval_rules.describe_rule(step, command)
            return StepResult("failed", f"{summary}; rejected by {rule}.", planned=changes)
        resource_changes, unreviewed = self._check_plan(checker, job, plan, recorder)
        reason = self._get_approval_reason(prepared, command, plan)
        if unreviewed and not reason:
            reason = _DEFERRED_DESTRUCTION
        log.debug("Step %s: %s; reason for approval: %s", step.name, summary, reason or "none")
        if self.dry_run:
            outputs = secret_values.mark_sensitive_outputs(plan.outputs, job.secrets.texts, previous_outputs)
            self.output_store.put(step.name, outputs, dry_run=True)
            self._record_versions(prepared, is_applied=True)
            recorder.apply_all(resource_changes)
            deferral = _PIPELINE_ONLY if plan.is_files_only and recorder.changes else ""
            if not plan.planned_changes:
                return StepResult(
                    "unchanged", summary if plan.is_files_only else "", changes, deferral=deferral
                )
            comment = f"{summary}; would need approval, by {reason}" if reason else summary
            return StepResult("would change", comment, changes, needs=reason, deferral=deferral)
        if not plan.planned_changes:
            # Record it all the same: the last run may have been killed just after its apply.
            record = partial(self._record_unchanged, prepared, command, job, plan.outputs)
            recorder.apply_all(resource_changes, record)
            return StepResult("unchanged", "", changes)
        if plan.execution:  # from now on, someone can approve it in the cloud's console
            secret_inputs.record_before_apply(cloud, step.name, job.files, job.secrets.origins)
        if reason or plan.execution:
            pending_plan = PendingPlan(
                step=step.name,
                command=command,
                versions=prepared.versions,
                applied=self.state.get_applied_versions(step.name),
                config=checker.release_pass.digest_config(prepared, job),
                basis=plan.state_digest,
                digest=plan.digest,
                summary=summary,
                reason=reason,
                changes=self.account.redactor.mask_known_secrets(changes),
                saved=list(plan.files),
                name=job.prefixed_step,
                is_apps=job.is_apps,
                execution=plan.execution,
            )
            self._save_plan(pending_plan, plan.files)
            if reason:
                return replace(make_pending_result(pending_plan), unplanned=unreviewed)
        recorder.apply_all(resource_changes, partial(self._apply, prepared, job, session, plan.files))
        return StepResult("applied", summary, changes)

    def _record_unchanged(
        self, prepared: PreparedStep, command: Command, job: StepJob, outputs: Outputs
    ) -> None:
        step = prepared.step
        self._upload_files(job)
        self._record_outputs_and_secrets(step, job, outputs, self.output_store.get(step.name))
        self._record_versions(prepared, is_applied=True)
        pending_plans.drop_plans(
            self.account.cloud, lambda stored: (stored.step, stored.command) == (step.name, command)
        )

    def _get_approval_reason(self, prepared: PreparedStep, command: Command, plan: Plan) -> str:
        applied_versions = self.state.get_applied_versions(prepared.step.name)
        version_changes = [
            (applied_versions.get(name), version) for name, version in prepared.versions.items()
        ]
        unfinished_version = self._find_unfinished_update(prepared) if plan.planned_changes else None
        rollback_reason = (
            f"going back from an unfinished update to {unfinished_version}" if unfinished_version else ""
        )
        return (
            approval_rules.get_approval_reason(prepared.step, command, plan.counts, version_changes)
            or rollback_reason
        )

    def _save_plan(self, plan: PendingPlan, plan_files: Mapping[str, bytes]) -> None:
        """Store a plan unless it is stored already, and drop older plans of the same step and command."""
        cloud = self.account.cloud
        if plan.id not in pending_plans.list_plans(cloud):
            pending_plans.save_plan(cloud, plan, plan_files)
            if plan.reason:
                self.reporter.report_waiting(plan)
        pending_plans.drop_plans(
            cloud,
            lambda stored: (
                (stored.step, stored.command) == (plan.step, plan.command) and stored.id != plan.id
            ),
        )

    def _upload_files(self, job: StepJob) -> None:
        mirror.upload_step_files(self.account.cloud, job.prefixed_step, job.files)

    def _record_outputs_and_secrets(
        self, step: Step, job: StepJob, outputs: Outputs, previous_outputs: Outputs
    ) -> None:
        """Store the outputs of a fully applied job, and the names of the secrets that it had."""
        if not step.is_apps:
            outputs = secret_values.mark_sensitive_outputs(outputs, job.secrets.texts, previous_outputs)
            self.output_store.put(step.name, outputs, dry_run=False)
        secret_inputs.record_after_apply(self.account.cloud, step.name, job.files, job.secrets.origins)

    def _apply(
        self, prepared: PreparedStep, job: StepJob, session: Session, plan_files: Mapping[str, bytes]
    ) -> None:
        step = prepared.step
        self._record_versions(prepared, is_applied=False)
        secret_inputs.record_before_apply(self.account.cloud, step.name, job.files, job.secrets.origins)
        previous_outputs = self.output_store.get(step.name)
        with ThreadPoolExecutor(1) as background:
            upload = background.submit(self._upload_files, job)
            self._record_outputs_and_secrets(step, job, session.apply(plan_files), previous_outputs)
            upload.result()
        self._record_versions(prepared, is_applied=True, ran_apply=True)
        pending_plans.drop_plans(
            self.account.cloud, lambda stored: stored.step == step.name and stored.command != REMOVE
        )
        self.tracker.track_objects(step, job)

    def approve(self, rebuilt_job: RebuiltJob | None, plan: PendingPlan, decided_by: DecidedBy) -> StepResult:
        """Apply a saved plan if it is current. ``rebuilt_job`` is None if the config no longer gives it."""
        cloud = self.account.cloud
        advice = f"Use {plan.command} for a new plan."
        refusal = f"has changed since this plan. Nothing was applied. {advice}"
        if not rebuilt_job:
            raise InputError(f"The config, or an output that it reads, {refusal}")
        _, prepared, job = rebuilt_job
        if bool(job.build) != bool(plan.execution):
            raise InputError(f"The pipeline_type {refusal}")
        if not self.is_plan_current(job, plan):
            raise InputError(f"The state {refusal}")
        if plan.get_phase(cloud) == "ended":
            raise InputError(f"Its execution has been stopped, or has expired. {advice}")
        with self.open_session(job) as session:
            if self.dry_run:
                return StepResult("would change", plan.summary, plan.changes)
            plan_files = pending_plans.read_plan_files(cloud, plan)
            pending_plans.mark_approved(cloud, plan, decided_by)
            self.reporter.report_approved(plan, str(decided_by["by"]))
            try:
                self._apply(prepared, job, session, plan_files)
            except PlanExceededError as error:
                raise EstateError(f"{error} {advice}") from error
            finally:
                if not plan.execution:  # a cloud execution's plan stays, so that the next run can check on it
                    pending_plans.drop_plans(cloud, lambda stored: stored.id == plan.id)
        return StepResult("applied", plan.summary, plan.changes)

    def destroy(self, release_pass: ReleasePass, prepared: PreparedStep) -> StepResult:
        """Destroy a step's resources without approval, and remove the step's records from the bucket."""
        job = release_pass.build_job(prepared, self.dry_run, destroy=True)
        step_name = prepared.step.name
        cloud = self.account.cloud
        if not self.dry_run:
            pending_plans.drop_plans(cloud, lambda stored: stored.step == step_name)
        self._ensure_pipeline(job, StepRecorder.for_step(self.account, step_name, self.dry_run))
        with self.open_session(job) as session:
            plan = session.plan()
            summary = _FILES_ONLY if plan.is_files_only else str(plan.counts) or "no resources"
            if not self.lease:
                return StepResult("would change", summary, plan.changes)
            self.lease.ensure_valid()
            if plan.planned_changes:
                session.apply(plan.files)
        # Their cluster may be destroyed next, and could then no longer tell that they are gone.
        self.tracker.record.drop_applications(step_name, prepared.versions)
        self.tracker.record.save()
        cloud.delete(layout.outputs_key(job.prefixed_step))
        self.drop_step_records(step_name)
        return StepResult("destroyed", summary, plan.changes)

    def drop_step_records(self, step_name: str) -> None:
        """Delete a step's rendered files, saved plans and entry in ``state.yaml``. Its tfstate stays."""
        cloud = self.account.cloud
        if not self.dry_run:
            mirror.delete_step_files(cloud, f"{self.account.prefix}-{step_name}")
            pending_plans.drop_plans(cloud, lambda stored: stored.step == step_name)
        self.state.drop_step(step_name)
