"""Takes one step through plan, approval and apply."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from saltext_estate.core.errors import EstateError, InputError, describe_os_error
from saltext_estate.core.output.results import describe_change
from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib import layout, secret_values
from saltext_estate.infralib.account import Account
from saltext_estate.infralib.backend import mirror, pending_plans, secret_inputs
from saltext_estate.infralib.backend.agent_state import State
from saltext_estate.infralib.backend.lock import Lease
from saltext_estate.infralib.backend.pending_plans import Pending
from saltext_estate.infralib.config import versions
from saltext_estate.infralib.config.schema import Step
from saltext_estate.infralib.executors import pipeline, tofu
from saltext_estate.infralib.executors.base import Executor, Job, Outputs, Plan, PlanExceededError, Session
from saltext_estate.infralib.render.tag_lookup import NotKnownYet, Store

from . import approval_rules
from .approval_rules import Command
from .release_pass import Pass, Staged
from .reports import FILES_ONLY, StepResult


def held(one: Pending) -> StepResult:
    return StepResult("pending", f"{one.summary}; needs approval, by {one.reason}", {}, one.id, one.changes)


@dataclass
class Stepper:
    account: Account
    state: State
    store: Store
    lease: Lease | None  # none in a dry run

    @property
    def dry(self) -> bool:
        return self.lease is None

    def _executor(self, job: Job) -> Executor:
        account = self.account
        if job.build and not (job.dry and self._can_plan_here(job)):
            return pipeline.Pipeline(account.cloud)
        if job.is_apps:
            from saltext_estate.infralib.executors.argocd import (
                executor,  # the Kubernetes client is slow to load
            )

            return executor.ArgoCd(account.settings, account.cloud, account.folder)
        wants_tofu = account.definition.config.enable_opentofu
        keep = [self.lease.descriptor] if self.lease else []
        return tofu.Tofu(
            account.settings, account.cloud, wants_tofu, account.folder, account.cache / "providers", keep
        )

    def _can_plan_here(self, job: Job) -> bool:
        """A dry run starts no pipeline. A cluster or a VPC may be out of this minion's reach."""
        try:
            tofu.tool(self.account.settings, self.account.definition.config.enable_opentofu)
        except InputError:
            return False
        return not (job.is_apps or (job.build and job.build.network))

    def _prepare(self, job: Job) -> dict[str, Any]:
        """What changes in the step's pipelines."""
        edits = Edits(self.dry, warnings=self.account.warnings)
        if job.build:
            if self.lease:
                self.lease.confirm()
                self._store_files(job)
            self.account.cloud.pipelines.ensure_step(job.build, edits)
        return edits.changes

    def is_current(self, job: Job, one: Pending) -> bool:
        with self._executor(job).open(job) as session:
            return (
                bool(job.build) == bool(one.execution)
                and session.basis() == one.basis
                and self.state.applied(one.step) == one.applied
            )

    def guarded(self, work: Callable[[], StepResult]) -> StepResult:
        try:
            return work()
        except NotKnownYet as err:
            return StepResult("waiting", f"It can be planned only after {err.step} is applied.")
        except EstateError as err:
            return StepResult("failed", str(err))
        except OSError as err:
            return StepResult("failed", describe_os_error(err))

    def _moves(self, staged: Staged) -> dict[str, Any]:
        applied = self.state.applied(staged.step.name)
        return {
            f"module {name}": describe_change(applied.get(name), staged.versions.get(name))
            for name in {**staged.versions, **applied}
            if applied.get(name) != staged.versions.get(name)
        }

    def _unfinished(self, staged: Staged) -> str | None:
        """A higher release that a failed or killed update may have applied in part."""
        for name, pick in staged.picks.items():
            known = self.state.module(staged.step.name, name)
            tried, due = versions.parse(known.get("version")), versions.parse(pick.version)
            if tried and due and tried > due and known["version"] != known.get("applied_version"):
                return str(tried)
        return None

    def _note(self, staged: Staged, is_done: bool, ran: bool = False) -> None:
        if self.lease:
            self.lease.confirm()
        picks = {name: (pick.url, pick.version) for name, pick in staged.picks.items()}
        self.state.note(staged.step, picks, is_done, ran)

    def advance(self, staged: Staged) -> StepResult:
        """For a release that has nothing new for the step."""
        moves = self._moves(staged)
        self._note(staged, is_done=True)
        return StepResult("unchanged", "", moves)

    def execute(self, now: Pass, staged: Staged, command: Command) -> StepResult:
        job = now.job(staged, self.dry)
        prepared = self._prepare(job)
        with self._executor(job).open(job) as session:
            try:
                result = self._decide(now, staged, command, job, session)
            except PlanExceededError:
                result = self._decide(now, staged, command, job, session)
        result.changes |= prepared
        return result

    def _decide(self, now: Pass, staged: Staged, command: Command, job: Job, session: Session) -> StepResult:
        step, cloud = staged.step, self.account.cloud
        previous = self.store.get(step.name)
        plan = session.plan()
        summary = (str(plan.counts) or "no resource changes") if plan.is_real else FILES_ONLY
        changes = self._moves(staged) | dict(plan.changes)
        if step.is_apps:
            self.account.warnings += [
                f"step {step.name}: module {name} has left the config. Its Application is still there."
                for name in self.state.applied(step.name)
                if name not in staged.versions
            ]
        if approval_rules.rejects(step, command):
            if plan.execution:
                cloud.pipelines.abandon(job.name, plan.execution)
            rule = approval_rules.setting(step, command)
            return StepResult("failed", f"{summary}; rejected by {rule}.", planned=changes)
        reason = self._why_manual(staged, command, plan)
        if self.dry:
            self.store.put(
                step.name, secret_values.marked(plan.outputs, job.secrets.texts, previous), dry=True
            )
            self._note(staged, is_done=True)
            comment = f"{summary}; would need approval, by {reason}" if reason else summary
            return (
                StepResult("would change", comment, changes, needs=reason)
                if plan.changes
                else StepResult("unchanged", "" if plan.is_real else summary, changes)
            )
        if not plan.changes:
            self._store_files(job)  # the last run may have been killed just after its apply
            self._record_applied(step, job, plan.outputs, previous)
            self._note(staged, is_done=True)
            pending_plans.drop(cloud, lambda one: (one.step, one.command) == (step.name, command))
            return StepResult("unchanged", "", changes)
        if plan.execution:  # the cloud's console can approve it without us
            secret_inputs.add(cloud, step.name, job.files, job.secrets.origins)
        if reason or plan.execution:
            one = Pending(
                step=step.name,
                command=command,
                versions=staged.versions,
                applied=self.state.applied(step.name),
                config=now.config(staged, job),
                basis=plan.basis,
                digest=plan.digest,
                summary=summary,
                reason=reason,
                changes=self.account.redactor.mask_known_secrets(changes),
                saved=list(plan.saved),
                name=job.name,
                is_apps=job.is_apps,
                execution=plan.execution,
            )
            self._keep(one, plan)
            if reason:
                return held(one)
        self._apply(staged, job, session, plan.saved)
        return StepResult("applied", summary, changes)

    def _why_manual(self, staged: Staged, command: Command, plan: Plan) -> str:
        applied = self.state.applied(staged.step.name)
        moves = [(applied.get(name), version) for name, version in staged.versions.items()]
        unfinished = self._unfinished(staged) if plan.changes else None
        going_back = f"going back from an unfinished update to {unfinished}" if unfinished else ""
        return approval_rules.why_manual(staged.step, command, plan.counts, moves) or going_back

    def _keep(self, one: Pending, plan: Plan) -> None:
        cloud = self.account.cloud
        if one.id not in pending_plans.listed(cloud):
            pending_plans.store(cloud, one, plan.saved)
        pending_plans.drop(
            cloud, lambda old: (old.step, old.command) == (one.step, one.command) and old.id != one.id
        )

    def _store_files(self, job: Job) -> None:
        mirror.step(self.account.cloud, job.name, job.files, Edits(test=False))

    def _record_applied(self, step: Step, job: Job, outputs: Outputs, previous: Outputs) -> None:
        """Store the outputs of a job that is applied in full, and which secrets it had."""
        if not step.is_apps:
            self.store.put(step.name, secret_values.marked(outputs, job.secrets.texts, previous), dry=False)
        secret_inputs.replace(self.account.cloud, step.name, job.files, job.secrets.origins)

    def _apply(self, staged: Staged, job: Job, session: Session, saved: Mapping[str, bytes]) -> None:
        self._note(staged, is_done=False)
        secret_inputs.add(self.account.cloud, staged.step.name, job.files, job.secrets.origins)
        previous = self.store.get(staged.step.name)
        with ThreadPoolExecutor(1) as aside:
            storing = aside.submit(self._store_files, job)
            self._record_applied(staged.step, job, session.apply(saved), previous)
            storing.result()
        self._note(staged, is_done=True, ran=True)
        pending_plans.drop(self.account.cloud, lambda one: one.step == staged.step.name)

    def approve(
        self, found: tuple[Staged, Job] | None, one: Pending, who: Mapping[str, str | None]
    ) -> StepResult:
        refusal = f"has changed since this plan. Nothing was applied. Use {one.command} for a new plan."
        if not found:
            raise InputError(f"The config, or an output that it reads, {refusal}")
        (staged, job), cloud = found, self.account.cloud
        if bool(job.build) != bool(one.execution):
            raise InputError(f"The pipeline_type {refusal}")
        if not self.is_current(job, one):
            raise InputError(f"The state {refusal}")
        if one.phase(cloud) == "ended":
            raise InputError(
                f"Its execution has been stopped, or has expired. Use {one.command} for a new plan."
            )
        with self._executor(job).open(job) as session:
            if self.dry:
                return StepResult("would change", one.summary, one.changes)
            saved = pending_plans.saved(cloud, one)
            pending_plans.approve(cloud, one, who)
            try:
                self._apply(staged, job, session, saved)
            except PlanExceededError as err:
                raise EstateError(f"{err} Use {one.command} for a new plan.") from None
            finally:
                if not one.execution:  # what became of that is for the next run to see
                    pending_plans.drop(cloud, lambda old: old.id == one.id)
        return StepResult("applied", one.summary, one.changes)

    def destroy(self, now: Pass, staged: Staged) -> StepResult:
        job, name, cloud = now.job(staged, self.dry, destroy=True), staged.step.name, self.account.cloud
        if not self.dry:
            pending_plans.drop(cloud, lambda one: one.step == name)
        self._prepare(job)
        with self._executor(job).open(job) as session:
            plan = session.plan()
            summary = (str(plan.counts) or "no resources") if plan.is_real else FILES_ONLY
            if not self.lease:
                return StepResult("would change", summary, dict(plan.changes))
            self.lease.confirm()
            if plan.changes:
                session.apply(plan.saved)
        cloud.delete(layout.outputs_key(job.name))
        self.forget(name)
        return StepResult("destroyed", summary, dict(plan.changes))

    def forget(self, step: str) -> None:
        """Its Terraform state stays."""
        cloud = self.account.cloud
        if not self.dry:
            mirror.sync(cloud, layout.step_folder(f"{self.account.prefix}-{step}"), {}, Edits(test=False))
            pending_plans.drop(cloud, lambda one: one.step == step)
        self.state.drop(step)
