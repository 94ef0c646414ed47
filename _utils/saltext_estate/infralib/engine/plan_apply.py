"""Implements the commands that plan and apply steps: ``run``, ``update``, ``approve`` and ``destroy``."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.errors import EstateError, InputError, PlanExceededError
from saltext_estate.core.plan import context, enforcement
from saltext_estate.core.plan.changes import KNOWN_AFTER_APPLY, Change
from saltext_estate.core.plan.result import Result
from saltext_estate.infralib import layout
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.backend import encryption, mirror, pending_plans
from saltext_estate.infralib.backend.account_record import AccountRecord
from saltext_estate.infralib.backend.agent_state import AgentState
from saltext_estate.infralib.backend.lock import Lease
from saltext_estate.infralib.backend.pending_plans import DecidedBy, PendingPlan
from saltext_estate.infralib.backend.step_outputs import OutputStore
from saltext_estate.infralib.config.schema import Command, Step
from saltext_estate.infralib.executors import tool_check
from saltext_estate.infralib.render.tag_lookup import OutputUnknownError
from saltext_estate.infralib.reporting.reporter import Reporter
from saltext_estate.infralib.sources.catalog import Catalog

from . import resume, scheduler
from .release_pass import PreparedStep, ReleasePass
from .removal import forgetting
from .removal.remover import Remover
from .reports import StepResult, build_report
from .step_checker import StepChecker
from .step_recorder import StepRecorder
from .step_runner import RebuiltJob, StepRunner, make_pending_result
from .tracker import Tracker

log = logging.getLogger(__name__)

StepProgressCallback = Callable[[str, str, str], None]  # takes a step's name, its status and a comment


@dataclass
class Engine:
    """Runs one command on one account. Creating it reads the config and ``state.yaml``."""

    account: Account
    dry_run: bool
    emit_progress: StepProgressCallback = lambda step, status, comment: None
    results: dict[str, StepResult] = field(default_factory=dict, init=False)  # by step name
    removal_result: Result = field(default_factory=Result, init=False)  # for what has left the config
    # By step name: its ``digest_without_versions`` when this command last executed it.
    _executed_digests: dict[str, str | None] = field(default_factory=dict)
    # By step name: the plan of an earlier run whose execution still waits for approval in the cloud.
    _waiting_executions: dict[str, PendingPlan] = field(default_factory=dict)
    # By step name: why a saved plan does not let this run start an approved execution's apply.
    _refusals: dict[str, PlanExceededError] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._config = self.account.definition.config
        self.backend_recorder = self.account.new_recorder(self.dry_run)
        self.reporter = Reporter(self.account, self.dry_run)
        self._read_bucket()

    def _read_bucket(self) -> None:
        account = self.account
        self.state = AgentState(account.cloud, self.dry_run)
        self.output_store = OutputStore(account.cloud, account.prefix)
        self._catalog: Catalog | None = None

    @property
    def catalog(self) -> Catalog:
        """The release of each module in each pass. The sources are fetched when this is first read."""
        if not self._catalog:
            self._catalog = Catalog(self._config, self.account.repositories, self.state)
        return self._catalog

    def _report_progress(self, step_name: str, status: str, comment: str) -> None:
        self.emit_progress(step_name, status, comment)
        self.reporter.report_step(step_name, status, comment)

    def get_pass(self, index: int) -> ReleasePass:
        """Return a pass over the steps. Pass 0 has the current releases, and each later one the next."""
        return ReleasePass(self.account, self.catalog, self.output_store, index)

    @contextmanager
    def _lock_account(self, command: str) -> Iterator[StepRunner]:
        """Yield a step runner, under the account's lock unless this is a dry run."""
        if self.dry_run:
            yield self._make_step_runner(None)
            return
        with self.account.hold_lock(command) as lease:
            self._read_bucket()  # another run may have changed it before the lock was taken
            yield self._make_step_runner(lease)

    def _make_step_runner(self, lease: Lease | None) -> StepRunner:
        tracker = Tracker(self.account, self.state, AccountRecord(self.account.cloud, self.dry_run))
        return StepRunner(self.account, self.state, self.output_store, tracker, self.reporter, lease)

    def _check_before_changes(self, steps: list[Step], pass_index: int) -> None:
        """Raise every error that can be found before anything is changed."""
        account = self.account
        release_pass = self.get_pass(pass_index)
        errors = []
        for step in steps:
            try:
                release_pass.render_preview(release_pass.prepare_step(step))
            except InputError as error:
                account.log_masked_failure(error)
                errors.append(str(error))
        lacks_config_root = account.account_pillar.inline_config and not account.settings.config_root
        if lacks_config_root and account.cloud.list_objects(layout.INPUTS_FOLDER):
            errors.append(
                f"pillar {account.account_pillar.path}:config_root: needed, as the bucket has inputs or "
                "included files in config/. Fetch them with infralib.pull, or delete them there."
            )
        if errors:
            raise InputError("\n".join(errors))
        tool_check.check_steps(account, steps)

    def _has_newer_release(self, steps: list[Step], pass_index: int) -> bool:
        """Return whether a pass gives a newer release to any module, or the first to one."""
        try:
            releases_by_step = {step.name: self.get_pass(pass_index).get_releases(step) for step in steps}
        except InputError:  # such as a release that lacks a module: the pass must run, to report that
            return True
        for step_name, releases in releases_by_step.items():
            applied_versions = self.state.get_applied_versions(step_name)
            for module_name, (repository, version) in releases.items():
                follows_releases = repository and not repository.source.forced_ref
                if module_name not in applied_versions:
                    return True
                if follows_releases and applied_versions[module_name] != version:
                    return True
        return False

    def converge(self, command: Command, step_names: Collection[str]) -> dict[str, Any]:
        """Ensure the backend, then do a ``run`` or an ``update`` of the named steps, or of all steps."""
        return self.reporter.report_command(command, partial(self._converge, command, step_names))

    def _converge(self, command: Command, step_names: Collection[str]) -> dict[str, Any]:
        account = self.account
        steps = account.definition.select_steps(step_names)
        self.reporter.report_config(self.catalog)
        first_pass: int | None = 0
        if command == "update":
            later_passes = range(1, self.catalog.pass_count)
            first_pass = next(
                (index for index in later_passes if self._has_newer_release(steps, index)), None
            )
        if first_pass is None and not self._has_cloud_executions():
            return build_report({}, [], self.dry_run, "there is no newer release to apply")
        self._check_before_changes(steps, first_pass or 0)
        self._check_backend()
        account.ensure_backend(self.backend_recorder)
        account.encrypt_new_secrets()
        with self._lock_account(command) as step_runner:
            step_runner.tracker.track_config(self.dry_run)
            self.reporter.report_schedule()
            mirror.upload_config(account.cloud, account.definition, self.backend_recorder)
            may_continue = self._resume_executions(step_runner, steps)
            note = self._run_passes(step_runner, steps, command) if may_continue else ""
            self._ensure_encryption()
            if not step_names and self._may_remove():
                Remover(step_runner, self.removal_result).run()
        results = {step.name: self.results[step.name] for step in steps if step.name in self.results}
        return build_report(results, self.backend_recorder.changes, self.dry_run, note)

    def _may_remove(self) -> bool:
        """Return False if a saved plan's apply has steps to finish first. Other runs only list or note."""
        if self.dry_run or context.current_allowed() is None:
            return True
        finished_steps = [
            name for name, result in self.results.items() if result.status in ("unchanged", "applied")
        ]
        return len(finished_steps) == len(self._config.steps)

    def _check_backend(self) -> None:
        """Raise PlanExceededError before the first write, if a saved plan lacks a change to the backend."""
        if self.dry_run or context.current_allowed() is None:
            return
        recorder = self.account.new_recorder(dry_run=True)
        self.account.ensure_backend(recorder)
        mirror.upload_config(self.account.cloud, self.account.definition, recorder)
        enforcement.require_planned(recorder.changes)

    def _run_passes(self, step_runner: StepRunner, steps: list[Step], command: Command) -> str:
        """Run the command's passes until one stops. Return a note about any that a dry run leaves out."""
        for index in [0] if command == "run" else range(1, self.catalog.pass_count):
            if command == "update" and not self._has_newer_release(steps, index):
                log.debug("Skipping pass %d, which has no newer release for these steps", index)
                continue
            if self.dry_run and any(result.status == "would change" for result in self.results.values()):
                return f"{format_count(self.catalog.pass_count - index, 'later release')} not planned"
            log.debug("Starting pass %d of the %s of %s", index, command, self.account.prefix)
            if not self._run_pass(step_runner, steps, index, command):
                break
        return ""

    def _has_cloud_executions(self) -> bool:
        return any(plan.execution for plan in pending_plans.list_plans(self.account.cloud).values())

    def _resume_executions(self, step_runner: StepRunner, steps: list[Step]) -> bool:
        """Keep, finish or abandon each cloud execution of an earlier run. Return whether to go on."""
        cloud = self.account.cloud
        steps_by_name = {step.name: step for step in steps}
        for plan in pending_plans.list_plans(cloud).values():
            if not plan.execution or plan.step not in steps_by_name:
                continue
            step = steps_by_name[plan.step]
            phase = plan.get_phase(cloud)
            rebuilt_job = self._rebuild_job(step, plan) if phase in ("waiting", "approved") else None
            is_current = bool(rebuilt_job and step_runner.is_plan_current(rebuilt_job.job, plan))
            log.debug("Found the execution of plan %s: phase %s, current %s", plan.id, phase, is_current)
            if phase == "waiting" and is_current and plan.reason:
                self._waiting_executions[step.name] = plan  # a new plan would end it, so none is made
            elif phase in ("applying", "applied") or (phase == "approved" and is_current):
                if rebuilt_job and not self.dry_run:  # it is this run that starts the apply
                    try:
                        StepChecker(self.get_pass(0), rebuilt_job.prepared).check([])
                    except PlanExceededError as error:
                        self._refusals[step.name] = error
                        continue
                self._report_progress(step.name, "started", "attaching to its execution")
                finish = partial(resume.finish_execution, step_runner, self.get_pass(0), step, plan)
                if not self._record_result(step.name, step_runner.catch_failure(finish)):
                    return False
                self._catalog = None  # the applied versions have changed
            else:
                resume.abandon_execution(
                    step_runner, self.get_pass(0), step, plan, has_ended=phase == "ended"
                )
        return True

    def _find_kms_key(self, output_name: str) -> str | None:
        """Return a key of the config's ``kms`` module. In a dry run, one that it would make counts too."""
        definition = self.account.definition
        target = definition.module_index.find_default(encryption.MODULE_TYPE)
        result = self.results.get(target.step.name) if target else None
        key = encryption.find_key(definition, self.output_store, output_name)
        will_be_created = self.dry_run and result and (result.resource_changes or result.deferral)
        return key or (KNOWN_AFTER_APPLY if will_be_created else None)

    def _ensure_encryption(self) -> None:
        """Encrypt the bucket and the pipelines' logs with any ``kms`` module's keys, as the agent does."""
        cloud = self.account.cloud
        bucket_key = self._find_kms_key(encryption.CONFIG_KEY)
        if bucket_key:
            cloud.ensure_encryption(bucket_key, self.backend_recorder)
        log_key = self._find_kms_key(encryption.LOG_KEY)
        if log_key and self.account.runs_in_cloud:
            cloud.pipelines.ensure_log_encryption(log_key, self.backend_recorder)

    def _run_pass(self, step_runner: StepRunner, steps: list[Step], index: int, command: Command) -> bool:
        """Run every step at the releases of one pass. Return whether all of them completed."""
        release_pass = self.get_pass(index)
        prepared_steps = {}
        for step in steps:
            try:
                prepared_steps[step.name] = release_pass.prepare_step(step)
            except EstateError as error:
                self.account.log_masked_failure(error)
                self._record_result(step.name, StepResult("failed", str(error)))
                return False

        def run_step(name: str) -> StepResult:
            render = partial(release_pass.render_masked, prepared_steps[name])
            self.reporter.push_files("plan", name, render)
            result = step_runner.catch_failure(
                partial(self._run_step, step_runner, release_pass, prepared_steps[name], command)
            )
            if result.status == "applied":  # it may have been that of the ``kms`` module
                encryption.encrypt_new_secrets(self.account.cloud, self.account.definition, self.output_store)
            if result.status in ("unchanged", "applied"):
                self.reporter.push_files("apply", name, render)
            return result

        def announce_start(name: str) -> None:
            self._report_progress(
                name, "started", ", ".join(sorted(set(prepared_steps[name].versions.values())))
            )

        dependencies = {
            name: release_pass.get_dependencies(prepared)._replace(runs_alone=self._runs_alone(prepared))
            for name, prepared in prepared_steps.items()
        }
        unstarted_steps = scheduler.run_steps(
            scheduler.find_prerequisites(dependencies),
            self.account.settings.max_parallel,
            run_step,
            on_start=announce_start,
            on_end=self._record_result,
        )
        for name, unmet in unstarted_steps.items():
            comment = f"It comes after {format_names(sorted(unmet))}." if unmet else "Not started."
            self._record_result(name, StepResult("waiting", comment))
        if self.dry_run:
            for prepared in prepared_steps.values():
                self._complete_dry_result(step_runner, StepChecker(release_pass, prepared))
        return all(
            self.results[name].status in ("unchanged", "applied", "would change") for name in prepared_steps
        )

    def _runs_alone(self, prepared: PreparedStep) -> bool:
        """
        Return whether a step installs or updates a module, which then happens in the config's order.

        No tag says that ``google/vpc`` needs the APIs that ``google/services`` enables, for example.
        """
        applied_versions = self.state.get_applied_versions(prepared.step.name)
        return not self.dry_run and not prepared.versions.items() <= applied_versions.items()

    def _complete_dry_result(self, step_runner: StepRunner, checker: StepChecker) -> None:
        """Defer a step that could not be planned, and bind the config and sources of one that has work."""
        name = checker.prepared.step.name
        result = self.results[name]
        if result.status == "waiting":
            recorder = StepRecorder.for_step(self.account, name, dry_run=True)
            result.resource_changes += recorder.describe_planned(step_runner.plan_versions(checker.prepared))
            result.deferral = result.comment
        elif result.status == "pending":
            result.resource_changes += step_runner.describe_execution(self._waiting_executions[name])
            result.deferral = "An execution of its pipeline waits for approval."

        def bind_inputs() -> StepResult:
            if checker.has_saved_plan:
                checker.check_inputs(result.resource_changes)
            else:
                result.input_fingerprints = checker.get_input_fingerprints()
            return result

        if result.resource_changes or result.deferral:
            self.results[name] = step_runner.catch_failure(bind_inputs)

    def _run_step(
        self, step_runner: StepRunner, release_pass: ReleasePass, prepared: PreparedStep, command: Command
    ) -> StepResult:
        """Execute a step, unless an earlier pass of this update has, and only its versions differ now."""
        name = prepared.step.name
        if name in self._refusals:
            raise self._refusals[name]
        if name in self._waiting_executions:
            return make_pending_result(self._waiting_executions[name])
        digest = release_pass.digest_without_versions(prepared) if command == "update" else None
        if digest and self._executed_digests.get(name) == digest:
            log.debug(
                "Step %s is not planned, since pass %d changes only its versions", name, release_pass.index
            )
            return step_runner.advance_versions(prepared)
        self._executed_digests[name] = digest
        return step_runner.execute(release_pass, prepared, command)

    def _record_result(self, name: str, result: StepResult) -> bool | None:
        """Keep a step's result. Return True if it completed, None if it failed, and else False."""
        log.debug("Step %s ended with the status %s", name, result.status)
        self._report_progress(name, result.status, result.comment)
        self.results[name] = result.merge_earlier(self.results[name]) if name in self.results else result
        if result.unplanned:  # a saved plan has refused it, which stops only the steps that depend on it
            return False
        return None if result.status == "failed" else result.status not in ("pending", "waiting")

    def _rebuild_job(self, step: Step, plan: PendingPlan) -> RebuiltJob | None:
        """Return the job that a saved plan was made for, or None if the config no longer produces it."""
        # The plan stores no pass number, since passes are renumbered as releases are applied.
        for release_pass in map(self.get_pass, range(self.catalog.pass_count)):
            versions = {name: release.version for name, release in release_pass.get_releases(step).items()}
            if versions != plan.versions:
                continue
            try:
                prepared = release_pass.prepare_step(step)
                job = release_pass.build_job(prepared, self.dry_run)
                if release_pass.digest_config(prepared, job) == plan.config:
                    return RebuiltJob(release_pass, prepared, job)
            except (InputError, OutputUnknownError) as error:
                # The step now reads something that does not exist yet.
                self.account.log_masked_failure(error)
        log.debug("No pass produces the versions and files of plan %s", plan.id)
        return None

    def approve(self, plan_id: str, decided_by: DecidedBy) -> dict[str, Any]:
        """Apply the saved plan with this id, and no other step. A removal is only marked as approved."""
        pending_plans.get_awaiting_approval(self.account.cloud, plan_id)  # a wrong id fails before the lock
        return self.reporter.report_command("approve", partial(self._approve, plan_id, decided_by))

    def _approve(self, plan_id: str, decided_by: DecidedBy) -> dict[str, Any]:
        cloud = self.account.cloud
        with self._lock_account("approve") as step_runner:
            plan = pending_plans.get_awaiting_approval(cloud, plan_id)
            if plan.command == pending_plans.REMOVE:
                return self._approve_removal(plan, decided_by)
            (step,) = self.account.definition.select_steps([plan.step])
            self._report_progress(plan.step, "started", plan.summary)
            was_approved_in_console = plan.get_phase(cloud) in ("applying", "applied")

            def apply_plan() -> StepResult:
                rebuilt = self._rebuild_job(step, plan)
                if was_approved_in_console:
                    result = resume.finish_execution(step_runner, self.get_pass(0), step, plan)
                else:
                    result = step_runner.approve(rebuilt, plan, decided_by)
                if rebuilt and result.status == "applied":
                    render = partial(rebuilt.release_pass.render_masked, rebuilt.prepared)
                    self.reporter.push_files("apply", step.name, render)
                return result

            self._record_result(plan.step, step_runner.catch_failure(apply_plan))
        is_applied = self.results[plan.step].status == "applied"
        note = "run or update again for whatever waited for it" if is_applied else ""
        return build_report(self.results, [], self.dry_run, note)

    def _approve_removal(self, plan: PendingPlan, decided_by: DecidedBy) -> dict[str, Any]:
        if not self.dry_run:
            pending_plans.mark_approved(self.account.cloud, plan, decided_by)
            self.reporter.report_approved(plan, str(decided_by["by"]))
        result = StepResult(
            "would change" if self.dry_run else "approved", plan.summary, planned=plan.changes
        )
        return build_report({plan.step: result}, [], self.dry_run, "to remove it, apply the saved plan again")

    def forget(self, patterns: Collection[str]) -> list[Change]:
        """Take what the patterns match off the account's record, and leave it as it is."""
        with self._lock_account("forget") as step_runner:
            return forgetting.forget(step_runner, self.get_pass(0), patterns)

    def destroy(self, confirm: str | None, step_names: Collection[str]) -> dict[str, Any]:
        """Destroy the resources of the named steps, or of all steps, in reverse order."""
        self.account.require_confirmation(confirm, self.dry_run, "destroy the steps' resources")
        selected_names = {step.name for step in self.account.definition.select_steps(step_names)}
        if selected_names.isdisjoint(self.state.step_names) and not self._has_cloud_executions():
            return build_report({}, [], self.dry_run, "there is nothing to destroy")
        with self._lock_account("destroy") as step_runner:
            if not self._resume_executions(step_runner, self._config.steps):
                return build_report(self.results, [], self.dry_run)
            release_pass = self.get_pass(0)
            prepared_steps = {
                step.name: release_pass.prepare_step(step, self.state.get_applied_versions(step.name))
                for step in self._config.steps
                if step.name in self.state.step_names
            }
            tool_check.check_steps(
                self.account,
                [prepared.step for name, prepared in prepared_steps.items() if name in selected_names],
            )
            for name, prepared in prepared_steps.items():
                if name in selected_names:
                    continue
                still_needed = sorted(selected_names & release_pass.find_steps_read_by(prepared))
                if still_needed:
                    raise InputError(
                        f"steps: {name} reads from {format_names(still_needed)}, so it must be destroyed too."
                    )
            for name in [name for name in reversed(prepared_steps) if name in selected_names]:
                self._report_progress(name, "started", "destroy")
                result = step_runner.catch_failure(
                    partial(step_runner.destroy, release_pass, prepared_steps[name])
                )
                if not self._record_result(name, result):
                    break
        return build_report(self.results, [], self.dry_run)
