"""Runs a step in the cloud's own pipeline, from the files in the bucket."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib import layout
from saltext_estate.infralib.backend import mirror, tfstate
from saltext_estate.infralib.clouds import Cloud
from saltext_estate.infralib.clouds.pipelines import Build

from . import plan_log
from .base import ANY_OUTPUT, Counts, Job, Outputs, Plan

T = TypeVar("T")

EXECUTION = "execution"


def _followed(log: plan_log.Log, work: Callable[[], T]) -> T:
    try:
        return work()
    except EstateError as err:
        raise EstateError("\n".join([str(err), *log.errors])) from None


def finish(cloud: Cloud, build: Build, execution: str) -> Outputs:
    log = plan_log.Log()
    _followed(log, lambda: cloud.pipelines.apply(build, execution, log.read))
    return mirror.outputs(cloud, build.name)


@dataclass(frozen=True)
class Pipeline:
    cloud: Cloud

    @contextmanager
    def open(self, job: Job) -> Iterator[_Session]:
        assert job.build
        yield _Session(self.cloud, job, job.build)


@dataclass(frozen=True)
class _Session:
    cloud: Cloud
    job: Job
    build: Build

    def basis(self) -> str:
        return tfstate.digest(self.cloud, self.job.name)

    def plan(self) -> Plan:
        if self.job.dry:
            return self._compared()
        log, pipelines = plan_log.Log(), self.cloud.pipelines
        execution = _followed(
            log, lambda: pipelines.plan(self.build, log.read, lambda: log.counts is not None)
        )
        if log.counts is None or not log.changes:
            pipelines.abandon(self.job.name, execution)
        if log.counts is None:
            raise EstateError("The plan's log does not say what it would change, so nothing was approved.")
        outputs, saved = mirror.outputs(self.cloud, self.job.name), {EXECUTION: execution.encode()}
        return Plan(log.counts, log.changes, execution, self.basis(), saved, outputs, execution)

    def _compared(self) -> Plan:
        """Starting a pipeline is a write, so a dry run can only see whether the step's files differ."""
        edits = Edits(test=True)
        mirror.step(self.cloud, self.job.name, {} if self.job.destroy else self.job.files, edits)
        changes = {
            key.removeprefix(layout.step_folder(self.job.name)): one for key, one in edits.changes.items()
        }
        outputs = ANY_OUTPUT if changes else mirror.outputs(self.cloud, self.job.name)
        return Plan(Counts(), changes, "", outputs=outputs, is_real=False)

    def apply(self, saved: Mapping[str, bytes]) -> Outputs:
        return finish(self.cloud, self.build, saved[EXECUTION].decode())
