"""Runs a step in the cloud's own pipeline, which reads the step's files from the bucket."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.changes import Action, describe_change
from saltext_estate.infralib import layout
from saltext_estate.infralib.backend import mirror, tfstate
from saltext_estate.infralib.backend.step_outputs import UNKNOWN_OUTPUTS, Outputs, read_outputs
from saltext_estate.infralib.clouds import Cloud
from saltext_estate.infralib.clouds.pipelines import Build

from .base import ChangeCounts, Plan, PlannedChange, StepJob
from .plan_log import PlanLogParser

log = logging.getLogger(__name__)

_EXECUTION_FILE = "execution"  # the only file of a saved plan; it holds the execution's id


@contextmanager
def _adding_log_errors(parser: PlanLogParser) -> Iterator[None]:
    """Append the errors in the pipeline's log to any EstateError from the block."""
    try:
        yield
    except EstateError as error:
        raise EstateError("\n".join([str(error), *parser.errors])) from error


def finish(cloud: Cloud, build: Build, execution: str) -> Outputs:
    """Approve an execution if it still waits, wait for its apply to end, and return the step's outputs."""
    parser = PlanLogParser()
    with _adding_log_errors(parser):
        cloud.pipelines.apply(build, execution, parser.feed)
    return read_outputs(cloud, build.name)


@dataclass(frozen=True)
class PipelineExecutor:
    """The executor for steps that run in the cloud."""

    cloud: Cloud

    @contextmanager
    def open(self, job: StepJob) -> Iterator[_Session]:
        """Yield a session for a job that has a ``build``."""
        assert job.build
        yield _Session(self.cloud, job, job.build)


@dataclass(frozen=True)
class _Session:
    cloud: Cloud
    job: StepJob
    build: Build

    def read_state_digest(self) -> str:
        return tfstate.read_digest(self.cloud, self.job.prefixed_step)

    def plan(self) -> Plan:
        if self.job.dry_run:
            return self._compare_files()
        parser = PlanLogParser()
        pipelines = self.cloud.pipelines
        with _adding_log_errors(parser):
            execution = pipelines.plan(self.build, parser.feed, lambda: parser.counts is not None)
        log.debug("Execution %s of %s planned %r", execution, self.job.prefixed_step, parser.counts)
        if parser.counts is None or not parser.planned_changes:
            pipelines.abandon(self.job.prefixed_step, execution)
        if parser.counts is None:
            raise EstateError("The plan's log does not say what it would change, so nothing was approved.")
        outputs = read_outputs(self.cloud, self.job.prefixed_step)
        return Plan(
            parser.counts,
            parser.planned_changes,
            digest=execution,
            state_digest=self.read_state_digest(),
            files={_EXECUTION_FILE: execution.encode()},
            outputs=outputs,
            execution=execution,
        )

    def _compare_files(self) -> Plan:
        """Report which of the step's files differ. A dry run may not start a pipeline, as that is a write."""
        prefixed_step = self.job.prefixed_step
        folder = layout.step_folder(prefixed_step)
        files = {} if self.job.destroy else self.job.files
        changes = [
            PlannedChange(
                # Dropping a rendered file loses nothing. The pipeline's plan tells what follows from it.
                Action.CREATE if difference.stored_digest is None else Action.UPDATE,
                (difference.key.removeprefix(folder),),
                {"": describe_change(*difference.sides)},
                desired={"content": difference.data},
            )
            for difference in mirror.compare_step_files(self.cloud, prefixed_step, files)
        ]
        outputs = UNKNOWN_OUTPUTS if changes else read_outputs(self.cloud, prefixed_step)
        return Plan(ChangeCounts(), changes, "", outputs=outputs, is_files_only=True)

    def apply(self, plan_files: Mapping[str, bytes]) -> Outputs:
        return finish(self.cloud, self.build, plan_files[_EXECUTION_FILE].decode())
