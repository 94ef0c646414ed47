"""Executions in the cloud go on without us: a person decides in the console, or our job is killed."""

from __future__ import annotations

from . import pending
from .catalog import Catalog
from .executors import pipeline
from .pending import Pending
from .report import Result
from .schema import Step
from .stepping import Stepper


def finish(stepper: Stepper, catalog: Catalog, step: Step, one: Pending) -> Result:
    """Waits for an apply that has been approved, and records it, even if the config has moved on since."""
    cloud, lease = stepper.account.cloud, stepper.lease
    if not lease:
        return Result("would change", f"{one.summary}; approved, and to be finished", one.changes)
    if one.reason:
        pending.approve(cloud, one, {"by": "the cloud's console"})
    picks = {
        module.name: (catalog.pick(step, module, 0).url, one.versions[module.name])
        for module in step.modules
        if module.name in one.versions
    }
    stepper.state.note(step, picks, is_done=False)
    try:
        outputs = pipeline.finish(cloud, one.build, str(one.execution))
        stepper.store.put(step.name, outputs, dry=True)  # the job has stored them
        lease.confirm()
        stepper.state.note(step, picks, is_done=True, ran=True)
    finally:
        pending.drop(cloud, lambda old: old.id == one.id)
    return Result("applied", one.summary, one.changes)
