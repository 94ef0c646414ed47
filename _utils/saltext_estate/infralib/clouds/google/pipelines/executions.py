"""
Drives a step from its plan to the end of its apply.

An execution's id is ``RUN@GENERATION``. RUN is the id of a Cloud Deploy release, or ``destroy:UUID``, since
a destroy has no release. GENERATION is that of the saved plan in the bucket. A step has only one saved plan,
so an execution is over once anybody has replaced it.
"""

from __future__ import annotations

import base64
import hashlib
import logging
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.infralib.clouds.google.project import Project
from saltext_estate.infralib.clouds.pipelines import Build, LogCallback, Phase

from . import cloud_run, releases, skaffold
from .job_templates import STAGES, job_name
from .logs import JobLogReader, ReadQuota
from .releases import Release

log = logging.getLogger(__name__)

_DESTROY_PREFIX = "destroy:"


def _start_token(run_id: str) -> str:
    """Return the token that names the Cloud Run executions of a run, so that none is started twice."""
    return base64.b32encode(hashlib.sha256(run_id.encode()).digest()).decode().lower()[:12]


def _saved_plan_key(step: str) -> str:
    return f"{step}-tf.tar.gz"


@contextmanager
def _abandoned_on_error(release: Release) -> Iterator[None]:
    try:
        yield
    except EstateError:
        try:
            release.abandon()
        except EstateError as error:
            log_failure(error)
        raise


class ExecutionRunner:
    """The methods of ``Pipelines`` that plan, apply and abandon."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._log_quota = ReadQuota()

    def _end_earlier_executions(self, build: Build) -> None:
        """Reject the step's waiting plans, wait for its running jobs, and delete its saved plan."""
        releases.abandon_waiting(self._project, build.name)
        for stage in STAGES:
            for destroy in (False, True):
                cloud_run.wait_until_idle(self._project, job_name(build, stage, destroy))
        self._project.objects.delete(_saved_plan_key(build.name))

    def _follow_job(
        self,
        job: str,
        run_id: str,
        on_log_line: LogCallback,
        has_plan_summary: Callable[[], bool] | None = None,
    ) -> None:
        """Pass on a job's log until it has ended. Raise if it fails, or if a plan's log cannot be read."""
        reader = JobLogReader(self._project, self._log_quota, job, on_log_line)
        execution = cloud_run.wait_for_execution(self._project, job, _start_token(run_id), reader.read_if_due)
        failure = cloud_run.describe_failure(execution)
        reader.read_to_end(execution, None if failure else has_plan_summary)
        if failure:
            raise EstateError(failure)
        if reader.last_error and has_plan_summary and not has_plan_summary():
            raise EstateError(
                f"The log of {job} cannot be read, so its plan is unknown. {reader.last_error}"
            ) from reader.last_error
        if reader.last_error:
            on_log_line(f"The log may be incomplete. {reader.last_error}")

    def _run_plan_job(
        self, build: Build, run_id: str, on_log_line: LogCallback, has_plan_summary: Callable[[], bool]
    ) -> str:
        """Run the plan job to its end, and return the execution id."""
        job = job_name(build, "plan", build.destroy)
        cloud_run.start_execution(self._project, job, _start_token(run_id))
        self._follow_job(job, run_id, on_log_line, has_plan_summary)
        key = _saved_plan_key(build.name)
        generation = self._project.objects.get_generation(key)
        if not generation:
            raise EstateError(
                f"The job {job} has left no {key} in the bucket. Is its image one of Infralib's?"
            )
        return f"{run_id}@{generation}"

    def _deploy_plan_job(self, build: Build) -> Release:
        release = Release(self._project, build.name)
        with _abandoned_on_error(release):
            release.create(skaffold.upload_bundle(self._project, build))
            release.create_rollout("plan")
            release.wait_for_rollout("plan")
        return release

    def plan(self, build: Build, on_log_line: LogCallback, has_plan_summary: Callable[[], bool]) -> str:
        """Run a step's plan job, leave the apply's rollout waiting for approval, and return the id."""
        self._end_earlier_executions(build)
        if build.destroy:
            run_id = f"{_DESTROY_PREFIX}{uuid.uuid4()}"
            return self._run_plan_job(build, run_id, on_log_line, has_plan_summary)
        release = self._project.retry_while_propagating(lambda: self._deploy_plan_job(build))
        with _abandoned_on_error(release):
            execution_id = self._run_plan_job(build, release.id, on_log_line, has_plan_summary)
            release.create_rollout("apply")
        return execution_id

    def _phase_before_apply(self, step: str, execution_id: str) -> Phase:
        """Return the phase of an execution whose apply job has not started."""
        run_id, _, generation = execution_id.partition("@")
        if not generation or self._project.objects.get_generation(_saved_plan_key(step)) != generation:
            log.debug("Execution %s of %s has ended: its saved plan is gone or replaced", execution_id, step)
            return "ended"
        if run_id.startswith(_DESTROY_PREFIX):
            return "waiting"
        release = Release(self._project, step, run_id)
        rollout = release.find_rollout("apply") if release.is_active() else None
        if not rollout:
            log.debug("Execution %s of %s has ended: it has no active release or rollout", execution_id, step)
            return "ended"
        state = rollout.get("state")
        approval = rollout.get("approvalState")
        log.debug("The apply rollout of %s is %s, and its approval is %s", run_id, state, approval)
        if state in releases.FAILED_STATES or approval == "REJECTED":
            return "ended"
        return "approved" if approval == "APPROVED" else "waiting"

    def get_phase(self, build: Build, execution_id: str) -> Phase:
        """Return how far an execution has come."""
        run_id = execution_id.partition("@")[0]
        job = job_name(build, "apply", run_id.startswith(_DESTROY_PREFIX))
        apply_execution = cloud_run.find_execution(self._project, job, _start_token(run_id))
        if not apply_execution:
            return self._phase_before_apply(build.name, execution_id)
        if not cloud_run.has_ended(apply_execution):
            return "applying"
        return "ended" if cloud_run.describe_failure(apply_execution) else "applied"

    def _require_valid_plan(self, build: Build, execution_id: str) -> Phase:
        """Return the phase of an execution that can still be applied, and raise for any other."""
        phase = self._phase_before_apply(build.name, execution_id)
        if phase == "ended":
            raise EstateError(
                f"The plan of {build.name} was rejected, abandoned or replaced. Run again for a new one."
            )
        return phase

    def apply(self, build: Build, execution_id: str, on_log_line: LogCallback) -> None:
        """Approve the rollout and start the apply job, unless that has happened, and wait for the job."""
        run_id = execution_id.partition("@")[0]
        is_destroy = run_id.startswith(_DESTROY_PREFIX)
        job = job_name(build, "apply", is_destroy)
        if cloud_run.find_execution(self._project, job, _start_token(run_id)):
            log.debug("Attaching to the job %s, which has already started for %s", job, run_id)
        else:
            phase = self._require_valid_plan(build, execution_id)
            if not is_destroy:
                release = Release(self._project, build.name, run_id)
                if phase == "waiting":
                    release.set_approval(True)
                release.wait_for_rollout("apply")
                self._require_valid_plan(build, execution_id)  # again, since deploying takes a minute
            cloud_run.start_execution(self._project, job, _start_token(run_id))
        self._follow_job(job, run_id, on_log_line)

    def abandon(self, step: str, execution_id: str) -> None:
        """Abandon an execution's release. For a destroy that has not started, delete its saved plan."""
        run_id, _, generation = execution_id.partition("@")
        if not generation:
            return
        if not run_id.startswith(_DESTROY_PREFIX):
            Release(self._project, step, run_id).abandon()
        elif not cloud_run.find_execution(self._project, f"{step}-apply-destroy", _start_token(run_id)):
            self._project.objects.delete_generation(_saved_plan_key(step), generation)
