"""Goes through what has left an account's config, later steps first, and lists, notes or removes it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan import context, enforcement, removals
from saltext_estate.core.plan.changes import Action, Change, describe_change
from saltext_estate.core.plan.result import Result
from saltext_estate.infralib import layout
from saltext_estate.infralib.backend import pending_plans, tfstate
from saltext_estate.infralib.backend.account_record import STEP
from saltext_estate.infralib.backend.pending_plans import REMOVE
from saltext_estate.infralib.engine.step_runner import StepRunner

from . import approvals, retained, terraform_steps
from .base import Removal, describe_deletion


@dataclass
class Remover:
    """Deals with one account's leftovers. Use it only after a run of all the steps of a valid config."""

    step_runner: StepRunner
    result: Result  # gets the changes and the approvals as they come, so that an error loses none
    _blocked_step: str = ""  # a later step whose removal has an obstacle
    _steps_with_deletions: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._account = self.step_runner.account
        self._record = self.step_runner.tracker.record
        self._declared_steps = {step.name for step in self._account.definition.config.steps}
        self._recorder = self._account.new_recorder(self.step_runner.dry_run)
        self._recorder.changes = self.result.changes

    def run(self) -> None:
        """List the removals in a plan, make the approved ones in a saved plan's apply, and else note them."""
        for step_name in reversed(self._record.list_steps()):
            step_removals = [removal for removal in self._plan_step(step_name) if removal.changes]
            were_made = [self._carry_out(step_name, removal) for removal in step_removals]
            if all(were_made) and step_name not in self._declared_steps:
                self._drop_step(step_name)
        self._forget_retained()
        self._record.save()
        if not self._recorder.dry_run:
            pending_plans.drop_plans(self._account.cloud, self._is_outdated)

    def _is_outdated(self, plan: pending_plans.PendingPlan) -> bool:
        return plan.step not in (
            self._steps_with_deletions if plan.command == REMOVE else self._declared_steps
        )

    def _plan_step(self, step_name: str) -> list[Removal]:
        tracker = self.step_runner.tracker
        if step_name not in self._declared_steps:
            removal = terraform_steps.plan_removal(self.step_runner, step_name) or self._plan_unlocated(
                step_name
            )
            if removal:
                return [removal]
            tracker.seed_applications(step_name)
        if not self._record.list_objects(step_name):
            return []
        # Imported here because the Kubernetes client is slow to load.
        from .cluster_objects import ObjectRemover

        return ObjectRemover(tracker, step_name).plan()

    def _plan_unlocated(self, step_name: str) -> Removal | None:
        """Return the removal of an Argo CD step that only ``state.yaml`` tells of, without its cluster."""
        cloud = self._account.cloud
        prefixed_step = f"{self._account.prefix}-{step_name}"
        module_names = self.step_runner.state.get_module_names(step_name)
        if (
            not module_names
            or self.step_runner.tracker.get_location(step_name)
            or tfstate.read_state(cloud, prefixed_step)
            or cloud.get(f"{layout.step_folder(prefixed_step)}main.tf")
        ):
            return None
        change = describe_deletion(self._account, step_name, [f"module {name}" for name in module_names])
        advice = terraform_steps.advise_destroy(self._account, step_name)
        return Removal([change], obstacle=f"The bucket does not say which cluster has this step. {advice}")

    def _carry_out(self, step_name: str, removal: Removal) -> bool:
        """List, note or make a removal. Return whether it was made."""
        obstacle = self._account.redactor.mask_known_secrets(removal.obstacle)
        if removal.needs_approval:
            self._steps_with_deletions.add(step_name)
            if self._blocked_step and not obstacle:
                obstacle = (
                    f"What has left the later step {self._blocked_step} must be removed or forgotten first."
                )
            if obstacle:
                self._blocked_step = self._blocked_step or step_name
                self._refuse_if_planned(step_name, removal, obstacle)
        admitted = [removals.admit(self._recorder, change, obstacle) for change in removal.changes]
        changes = list(filter(None, admitted))
        if not changes:
            return False
        if not self._recorder.dry_run:
            enforcement.require_planned(changes)
        if removal.needs_approval:
            self._ask_for_approval(step_name, changes)
            if self.result.approvals and not self._recorder.dry_run:  # for this step, or for a later one
                self.result.status = "pending"
                return False
        if self.step_runner.lease:
            self.step_runner.lease.ensure_valid()
        self._recorder.apply_all(changes, partial(self._write, removal))
        return not self._recorder.dry_run

    def _write(self, removal: Removal) -> None:
        removal.write()
        self._record.save()

    def _refuse_if_planned(self, step_name: str, removal: Removal, obstacle: str) -> None:
        """Raise if the obstacle has come up since the plan, whose apply would otherwise count as finished."""
        allowed = context.current_allowed()
        if allowed is None:
            return
        if any(allowed.fingerprints.intersection(change.fingerprints.values()) for change in removal.changes):
            raise EstateError(f"{step_name}: what has left the config was not removed. {obstacle}")

    def _ask_for_approval(self, step_name: str, changes: list[Change]) -> None:
        """Add the deletions to the result's approvals, unless they are approved. A real run stores them."""
        account = self._account
        plan = approvals.find_plan(account.cloud, step_name, changes)
        if plan and not plan.reason:
            return
        has_id = bool(plan) or not self._recorder.dry_run
        if not plan:
            plan = approvals.make_plan(account, step_name, changes)
            if not self._recorder.dry_run:
                approvals.save_plan(account.cloud, plan, changes)
                self.step_runner.reporter.report_waiting(plan)
        label = ": ".join(filter(None, (account.name, f"the removal in {step_name}")))
        self.result.approvals[plan.id if has_id else label] = (
            f"{plan.summary}; needs approval, by {plan.reason}\n"
            + pending_plans.advise_approval(plan.id if has_id else None)
        )

    def _drop_step(self, step_name: str) -> None:
        """Delete what the bucket has about a step of which nothing is left, but for its empty tfstate."""
        if self._recorder.dry_run or self._record.list_objects(step_name):
            return
        self._account.cloud.delete(layout.outputs_key(f"{self._account.prefix}-{step_name}"))
        self.step_runner.drop_step_records(step_name)
        self._record.drop(STEP, step_name)

    def _forget_retained(self) -> None:
        """Show each thing that stays in the cloud after it has left pillar, and take it off the record."""
        for kind, name in retained.list_leftovers(self._account, self._record):
            attributes = {"": describe_change("managed", retained.describe_outcome(kind, name))}
            change = self._recorder.describe(Action.FORGET, kind, name, attributes)
            self._carry_out("", Removal([change], partial(self._record.drop, kind, name)))
