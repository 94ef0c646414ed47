"""Checks one step against a saved ``estate`` plan: its changes, and the inputs that it was planned from."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import PlanExceededError
from saltext_estate.core.plan import context, enforcement
from saltext_estate.core.plan.changes import Action, Change, describe_change
from saltext_estate.core.plan.context import Allowed
from saltext_estate.infralib import layout
from saltext_estate.infralib.executors.base import Plan, PlannedChange

from . import step_recorder
from .release_pass import PreparedStep, ReleasePass
from .step_recorder import StepRecorder

_HAS_WORK = "(work)"  # its fingerprint is in a plan that has any work for the step


@dataclass
class StepChecker:
    """
    Checks a step against the job's saved plan. Without one, it allows everything.

    Deferred work may create anything, and a chart or a provisioner may do what no plan shows. So a step with
    work is also bound to its inputs: its config, and the commit of each module. Their fingerprints reach the
    plan as ``Result.input_fingerprints``.
    """

    release_pass: ReleasePass
    prepared: PreparedStep
    state_now: str = enforcement.UNTOUCHED  # for the message of a refusal
    preview: Plan | None = None  # the dry run of a cloud step, once that has been checked

    @property
    def has_saved_plan(self) -> bool:
        """Whether a saved plan limits this job."""
        return context.current_allowed() is not None

    @property
    def is_deferred(self) -> bool:
        """Whether the saved plan has deferred this step, or its whole account."""
        prefix = step_recorder.get_prefix(self.release_pass.account, self.prepared.step.name)
        deferred = (context.current_allowed() or Allowed()).deferred
        return prefix in deferred or prefix._replace(kind="", name="") in deferred

    def _read_config(self) -> list[Any]:
        account = self.release_pass.account
        step = self.prepared.step
        folder = f"{layout.INPUTS_FOLDER}{step.name}/"
        files = {path: data for path, data in account.definition.files.items() if path.startswith(folder)}
        variables = {
            name: value for name, value in account.settings.env.items() if name.startswith("TF_VAR_")
        }
        return [step, account.definition.config.provider, files, variables]

    @cached_property
    def _inputs(self) -> Change:
        """The step's inputs, as a change whose address no deferral of a step covers."""
        account = self.release_pass.account
        step_name = self.prepared.step.name
        values: dict[str, Any] = {"its config": self._read_config()}
        for name, revision in self.release_pass.get_revisions(self.prepared).items():
            values[f"the commit of module {name}"] = revision
            if revision is None:
                account.warnings.append(
                    f"step {step_name}: git on this minion cannot list the refs of module {name}, "
                    "so a saved plan does not pin its commit."
                )
        attributes = {name: describe_change("as planned", "changed") for name in values}
        return account.new_recorder(dry_run=True).describe(
            Action.UPDATE, "inputs", step_name, attributes, desired={_HAS_WORK: True, **values}
        )

    def get_input_fingerprints(self) -> list[str]:
        """Return what a plan must keep for ``check_inputs``. It is empty unless ``estate`` is planning."""
        if not context.current_or_default().key:
            return []
        return list(self._inputs.fingerprints.values())

    def check_inputs(self, changes: Sequence[Change]) -> None:
        """Raise PlanExceededError if the saved plan's work for this step was planned from other inputs."""
        allowed = context.current_allowed()
        if allowed is None or self._inputs.fingerprints[_HAS_WORK] not in allowed.fingerprints:
            return
        for changed in enforcement.find_unplanned([self._inputs], allowed):
            unplanned = [*enforcement.find_unplanned(changes, allowed), changed]
            addresses = format_names([str(change.address) for change in unplanned], 10)
            raise PlanExceededError(
                f"Since the plan was made, there was a change to {format_names(list(changed.attributes))}. "
                f"Not in the plan: {addresses}. {self.state_now} Save a new plan, and review it.",
                unplanned,
            )

    def check(self, changes: Sequence[Change]) -> list[Change]:
        """
        Raise PlanExceededError unless the saved plan has work for this step, and allows all of ``changes``.

        The destructive changes of a deferred step are returned instead, for a person to approve.
        """
        if not self.has_saved_plan:
            return []
        self.check_inputs(changes)
        try:
            enforcement.require_planned(changes, self.state_now)
        except PlanExceededError as error:
            if error.is_pending:
                return error.unplanned
            raise
        enforcement.require_planned([self._inputs], self.state_now)
        return []

    def match_preview(self, plan: Plan) -> Sequence[PlannedChange]:
        """
        Return the changes to check and report for a plan. Raises PlanExceededError if it exceeds the preview.

        A pipeline's log has no values. So where this minion could plan the step, that plan stands for it.
        """
        preview = self.preview
        if not preview:
            return plan.planned_changes
        if preview.is_files_only:
            return [*preview.planned_changes, *plan.planned_changes]
        if not plan.planned_changes:
            return []
        previewed = {(planned.name, planned.action) for planned in preview.planned_changes}
        extra = [
            planned
            for planned in plan.planned_changes
            if planned.resource and (planned.name, planned.action) not in previewed
        ]
        if extra or not previewed or any(map(operator.gt, plan.counts, preview.counts)):
            recorder = StepRecorder.for_step(self.release_pass.account, self.prepared.step.name, dry_run=True)
            enforcement.check(
                recorder.describe_planned(extra or plan.planned_changes), Allowed(), self.state_now
            )
        return preview.planned_changes
