"""Finishes or abandons the cloud executions of earlier runs, after a killed job or a console approval."""

from __future__ import annotations

import logging

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan import context
from saltext_estate.infralib import secret_values
from saltext_estate.infralib.backend import pending_plans, secret_inputs, tfstate
from saltext_estate.infralib.backend.pending_plans import PendingPlan
from saltext_estate.infralib.config.schema import Step
from saltext_estate.infralib.executors import pipeline
from saltext_estate.infralib.render.tag_lookup import OutputUnknownError

from .release_pass import ReleasePass
from .reports import StepResult
from .step_runner import StepRunner

log = logging.getLogger(__name__)


def _record_versions(
    step_runner: StepRunner, release_pass: ReleasePass, step: Step, plan: PendingPlan, is_applied: bool
) -> None:
    """Record the plan's versions of those modules that are still in the step."""
    urls = {name: release.url for name, release in release_pass.get_releases(step).items()}
    modules = {name: (urls[name], version) for name, version in plan.versions.items() if name in urls}
    step_runner.state.record_versions(step, modules, is_applied, ran_apply=is_applied)


def finish_execution(
    step_runner: StepRunner, release_pass: ReleasePass, step: Step, plan: PendingPlan
) -> StepResult:
    """Wait for an approved apply and record it, even if the config has changed since its plan."""
    cloud = step_runner.account.cloud
    output_store = step_runner.output_store
    lease = step_runner.lease
    if not lease:
        return StepResult(
            "would change",
            f"{plan.summary}; approved, and to be finished",
            plan.changes,
            resource_changes=step_runner.describe_execution(plan),
            deferral="An approved execution of its pipeline has to end first.",
        )
    if plan.reason:
        pending_plans.mark_approved(cloud, plan, {"by": "the cloud's console"})
        step_runner.reporter.report_approved(plan, "Somebody in the cloud's console")
    recorded_inputs = secret_inputs.read_record(cloud, step.name)
    secrets = recorded_inputs.read_values(cloud, output_store) if recorded_inputs else set()
    try:  # a plan that an earlier release stored has no such record, so the config is asked too
        prepared = release_pass.prepare_step(step, plan.versions)
        secrets |= release_pass.build_job(prepared, dry_run=True).secrets.texts
    except (EstateError, OutputUnknownError) as error:
        step_runner.account.log_masked_failure(error)
    # The apply's errors may quote these secrets.
    step_runner.account.redactor.add(*secret_values.expand_secrets(secrets))
    previous_outputs = output_store.get(step.name)
    _record_versions(step_runner, release_pass, step, plan, is_applied=False)
    outputs = pipeline.finish(cloud, plan.build, str(plan.execution))
    lease.ensure_valid()
    output_store.put(
        step.name, secret_values.mark_sensitive_outputs(outputs, secrets, previous_outputs), dry_run=False
    )
    _record_versions(step_runner, release_pass, step, plan, is_applied=True)
    pending_plans.drop_plans(cloud, lambda stored: stored.id == plan.id)
    result = StepResult("applied", plan.summary, plan.changes)
    if context.current_allowed() is None:
        result.resource_changes = step_runner.describe_execution(plan)
    else:  # its changes were approved before this apply, and are not the saved plan's
        step_runner.account.warnings.append(f"step {step.name}: {plan.id} has been applied: {plan.summary}.")
    return result


def abandon_execution(
    step_runner: StepRunner, release_pass: ReleasePass, step: Step, plan: PendingPlan, has_ended: bool
) -> None:
    """Drop a plan that is out of date, or whose execution has ended without success."""
    cloud = step_runner.account.cloud
    if has_ended and tfstate.read_digest(cloud, plan.name) != plan.basis:
        # The state has changed, so it may have been approved in the console and have failed half-way.
        log.debug("Plan %s may be partly applied, so its versions are recorded as attempted", plan.id)
        _record_versions(step_runner, release_pass, step, plan, is_applied=False)
    if not step_runner.dry_run:
        pending_plans.drop_plans(cloud, lambda stored: stored.id == plan.id)
