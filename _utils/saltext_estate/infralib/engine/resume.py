"""Executions in the cloud go on without us: a person decides in the console, or our job is killed."""

from __future__ import annotations

from contextlib import suppress

from saltext_estate.core.errors import EstateError
from saltext_estate.infralib import secret_values
from saltext_estate.infralib.backend import pending_plans, secret_inputs, tfstate
from saltext_estate.infralib.backend.pending_plans import Pending
from saltext_estate.infralib.config.schema import Step
from saltext_estate.infralib.executors import pipeline
from saltext_estate.infralib.render.tag_lookup import NotKnownYet

from .release_pass import Pass
from .reports import StepResult
from .step_runner import Stepper


def _note(stepper: Stepper, now: Pass, step: Step, one: Pending, is_done: bool) -> None:
    sources = {name: pick.url for name, pick in now.picks(step).items()}
    picks = {name: (sources[name], version) for name, version in one.versions.items() if name in sources}
    stepper.state.note(step, picks, is_done, ran=is_done)


def finish(stepper: Stepper, now: Pass, step: Step, one: Pending) -> StepResult:
    """Waits for an apply that has been approved, and records it, even if the config has moved on since."""
    cloud, lease = stepper.account.cloud, stepper.lease
    if not lease:
        return StepResult("would change", f"{one.summary}; approved, and to be finished", one.changes)
    if one.reason:
        pending_plans.approve(cloud, one, {"by": "the cloud's console"})
    applied = secret_inputs.read(cloud, step.name)
    secrets = applied.secrets(cloud, stepper.store) if applied else set()
    with suppress(EstateError, NotKnownYet):  # an earlier release has left no record
        secrets |= now.job(now.stage(step, one.versions), dry=True).secrets.texts
    stepper.account.redactor.add(*secret_values.parts(secrets))  # its errors may quote them
    previous = stepper.store.get(step.name)
    _note(stepper, now, step, one, is_done=False)
    outputs = pipeline.finish(cloud, one.build, str(one.execution))
    lease.confirm()
    stepper.store.put(step.name, secret_values.marked(outputs, secrets, previous), dry=False)
    _note(stepper, now, step, one, is_done=True)
    pending_plans.drop(cloud, lambda old: old.id == one.id)
    return StepResult("applied", one.summary, one.changes)


def give_up(stepper: Stepper, now: Pass, step: Step, one: Pending, has_ended: bool) -> None:
    """If the state has moved, it may have been approved in the console and have failed half-way."""
    cloud = stepper.account.cloud
    if has_ended and tfstate.digest(cloud, one.name) != one.basis:
        _note(stepper, now, step, one, is_done=False)
    if not stepper.dry:
        pending_plans.drop(cloud, lambda old: old.id == one.id)
