"""Implements ``estate.forget`` for an account that is still in pillar."""

from __future__ import annotations

import glob
from collections.abc import Collection

from saltext_estate.core.plan import removals
from saltext_estate.core.plan.changes import Address, Change
from saltext_estate.infralib.backend import pending_plans
from saltext_estate.infralib.backend.account_record import STEP
from saltext_estate.infralib.engine.release_pass import ReleasePass
from saltext_estate.infralib.engine.step_runner import StepRunner
from saltext_estate.infralib.engine.tracker import Tracker

from .retained import PIPELINE


def _seed_record(tracker: Tracker, release_pass: ReleasePass) -> None:
    """Add what a plan shows from the bucket's other files, if no run has recorded it yet."""
    tracker.seed_steps()
    for step in tracker.account.definition.config.steps:
        left_modules = set(tracker.state.get_module_names(step.name)) - {
            module.name for module in step.modules
        }
        if step.is_apps and left_modules and not tracker.get_location(step.name):
            tracker.locate_step(
                step.name, release_pass.build_job(release_pass.prepare_step(step), dry_run=True)
            )
    for step_name in tracker.record.list_steps():
        tracker.seed_applications(step_name)


def forget(step_runner: StepRunner, release_pass: ReleasePass, patterns: Collection[str]) -> list[Change]:
    """Forget what the patterns match, and a step with its parts. Its tfstate and outputs stay."""
    account = step_runner.account
    record = step_runner.tracker.record
    recorder = account.new_recorder(step_runner.dry_run)
    _seed_record(step_runner.tracker, release_pass)
    addresses = [Address(recorder.system, recorder.scope, *key) for key in record.entries]
    names = [
        address.name for address in addresses if address.kind == STEP and removals.matches(address, patterns)
    ]
    step_names = [name for name in names if "/" not in name]
    unit_pattern = glob.escape(f"{recorder.system}:{recorder.scope}")
    part_patterns = [
        f"{unit_pattern}:{part}" for name in step_names for part in (f"{STEP}:{name}/*", f"{PIPELINE}:{name}")
    ]
    record.forgotten.update(names)
    removals.forget(recorder, record, [*patterns, *part_patterns])
    if not step_runner.dry_run:
        declared_steps = {step.name for step in account.definition.config.steps}
        for name in set(step_names) - declared_steps:
            step_runner.drop_step_records(name)
        affected_steps = {name.partition("/")[0] for name in names}
        pending_plans.drop_plans(
            account.cloud, lambda plan: plan.command == pending_plans.REMOVE and plan.step in affected_steps
        )
    return recorder.changes
