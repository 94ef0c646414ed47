"""Executions in the cloud go on without us: a person decides in the console, or our job is killed."""

from __future__ import annotations

from contextlib import suppress

from ..core.errors import EstateError
from . import pending
from .executors import pipeline, tfstate
from .lookup import NotKnownYet
from .passes import Pass
from .pending import Pending
from .report import Result
from .schema import Step
from .stepping import Stepper


def _note(stepper: Stepper, now: Pass, step: Step, one: Pending, is_done: bool) -> None:
    sources = {name: pick.url for name, pick in now.picks(step).items()}
    picks = {name: (sources[name], version) for name, version in one.versions.items() if name in sources}
    stepper.state.note(step, picks, is_done, ran=is_done)


def finish(stepper: Stepper, now: Pass, step: Step, one: Pending) -> Result:
    """Waits for an apply that has been approved, and records it, even if the config has moved on since."""
    cloud, lease = stepper.account.cloud, stepper.lease
    if not lease:
        return Result("would change", f"{one.summary}; approved, and to be finished", one.changes)
    if one.reason:
        pending.approve(cloud, one, {"by": "the cloud's console"})
    with suppress(EstateError, NotKnownYet):  # rendering teaches the secrets that its errors may quote
        now.job(now.stage(step, one.versions), dry=True)
    _note(stepper, now, step, one, is_done=False)
    outputs = pipeline.finish(cloud, one.build, str(one.execution))
    stepper.store.put(step.name, outputs, dry=True)  # the job has stored them
    lease.confirm()
    _note(stepper, now, step, one, is_done=True)
    pending.drop(cloud, lambda old: old.id == one.id)
    return Result("applied", one.summary, one.changes)


def give_up(stepper: Stepper, now: Pass, step: Step, one: Pending, has_ended: bool) -> None:
    """If the state has moved, it may have been approved in the console and have failed half-way."""
    cloud = stepper.account.cloud
    if has_ended and tfstate.digest(cloud, one.name) != one.basis:
        _note(stepper, now, step, one, is_done=False)
    if not stepper.dry:
        pending.drop(cloud, lambda old: old.id == one.id)
