"""
Drives a step from its plan to its apply.

An execution's id is ``RELEASE@GENERATION``, or ``destroy:UUID@GENERATION``. The generation is that of the
plan in the bucket. A step has only one plan, so an execution is over once anybody has replaced it.
"""

from __future__ import annotations

import base64
import hashlib
import uuid
from collections.abc import Callable
from contextlib import suppress

from saltext_estate.core.errors import EstateError
from saltext_estate.infralib.clouds.google.project import Project
from saltext_estate.infralib.clouds.pipelines import Build, LogCallback, Phase

from . import cloud_run, job_templates, releases, skaffold
from .logs import Log, Quota
from .releases import Release

_DESTROY = "destroy:"


def _token(run: str) -> str:
    return base64.b32encode(hashlib.sha256(run.encode()).digest()).decode().lower()[:12]


def _artifact(name: str) -> str:
    return f"{name}-tf.tar.gz"


class Executions:
    def __init__(self, project: Project) -> None:
        self._project, self._quota = project, Quota()

    def _clear_the_way(self, build: Build) -> None:
        releases.abandon_waiting(self._project, build.name)
        for stage in job_templates.STAGES:
            for destroy in (False, True):
                cloud_run.wait_until_idle(self._project, job_templates.job(build, stage, destroy))
        self._project.objects.delete(_artifact(build.name))

    def _watch(
        self, job: str, run: str, follow: LogCallback, is_whole: Callable[[], bool] | None = None
    ) -> None:
        log = Log(self._project, self._quota, job, follow)
        ended = cloud_run.wait(self._project, job, _token(run), log.glance)
        failure = cloud_run.failure(ended)
        log.finish(ended, None if failure else is_whole)
        if failure:
            raise EstateError(failure)
        if log.error and is_whole and not is_whole():
            raise EstateError(f"The log of {job} cannot be read, so its plan is unknown. {log.error}")
        if log.error:
            follow(f"The log may be incomplete. {log.error}")

    def _run_plan(self, build: Build, run: str, follow: LogCallback, is_whole: Callable[[], bool]) -> str:
        job = job_templates.job(build, "plan", build.destroy)
        cloud_run.start(self._project, job, _token(run))
        self._watch(job, run, follow, is_whole)
        if not (generation := self._project.objects.generation(key := _artifact(build.name))):
            raise EstateError(
                f"The job {job} has left no {key} in the bucket. Is its image one of Infralib's?"
            )
        return f"{run}@{generation}"

    def _deploy_plan(self, build: Build) -> Release:
        release = Release(self._project, build.name)
        try:
            release.render(skaffold.upload(self._project, build))
            release.roll_out("plan")
            release.wait("plan")
        except EstateError:
            with suppress(EstateError):
                release.abandon()
            raise
        return release

    def plan(self, build: Build, follow: LogCallback, is_whole: Callable[[], bool]) -> str:
        self._clear_the_way(build)
        if build.destroy:
            return self._run_plan(build, f"{_DESTROY}{uuid.uuid4()}", follow, is_whole)
        release = self._project.settled(lambda: self._deploy_plan(build))
        try:
            execution = self._run_plan(build, release.id, follow, is_whole)
            release.roll_out("apply")
        except EstateError:
            with suppress(EstateError):
                release.abandon()
            raise
        return execution

    def _unstarted(self, name: str, execution: str) -> Phase:
        run, _, generation = execution.partition("@")
        if not generation or self._project.objects.generation(_artifact(name)) != generation:
            return "ended"
        if run.startswith(_DESTROY):
            return "waiting"
        release = Release(self._project, name, run)
        if not (release.is_live() and (rollout := release.rollout("apply"))):
            return "ended"
        if rollout.get("state") in releases.DEAD or rollout.get("approvalState") == "REJECTED":
            return "ended"
        return "approved" if rollout.get("approvalState") == "APPROVED" else "waiting"

    def get_phase(self, build: Build, execution: str) -> Phase:
        run = execution.partition("@")[0]
        job = job_templates.job(build, "apply", run.startswith(_DESTROY))
        if not (found := cloud_run.execution(self._project, job, _token(run))):
            return self._unstarted(build.name, execution)
        if not cloud_run.has_ended(found):
            return "applying"
        return "ended" if cloud_run.failure(found) else "applied"

    def _open_phase(self, build: Build, execution: str) -> Phase:
        if (phase := self._unstarted(build.name, execution)) == "ended":
            raise EstateError(
                f"The plan of {build.name} was rejected, abandoned or replaced. Run again for a new one."
            )
        return phase

    def apply(self, build: Build, execution: str, follow: LogCallback) -> None:
        run = execution.partition("@")[0]
        job = job_templates.job(build, "apply", destroy := run.startswith(_DESTROY))
        if not cloud_run.execution(self._project, job, _token(run)):
            phase = self._open_phase(build, execution)
            if not destroy:
                release = Release(self._project, build.name, run)
                if phase == "waiting":
                    release.decide(True)
                release.wait("apply")
                self._open_phase(build, execution)  # deploying takes a minute
            cloud_run.start(self._project, job, _token(run))
        self._watch(job, run, follow)

    def abandon(self, name: str, execution: str) -> None:
        run, _, generation = execution.partition("@")
        if not generation:
            return
        if not run.startswith(_DESTROY):
            Release(self._project, name, run).abandon()
        elif not cloud_run.execution(self._project, f"{name}-apply-destroy", _token(run)):
            self._project.objects.delete_version(_artifact(name), generation)
