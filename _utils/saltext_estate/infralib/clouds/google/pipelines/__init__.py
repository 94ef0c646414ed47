"""Runs steps on Google Cloud: Cloud Deploy holds the approval, and Cloud Run jobs do the work."""

from __future__ import annotations

import re

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib.clouds.common import ApiError
from saltext_estate.infralib.clouds.google.client.api import FORBIDDEN
from saltext_estate.infralib.clouds.google.identity import cicd_account, iam
from saltext_estate.infralib.clouds.google.project import short_name
from saltext_estate.infralib.clouds.pipelines import Build

from . import agent, cloud_deploy, cloud_run, git_logins, job_templates, required_apis
from .executions import ExecutionRunner
from .job_templates import STAGES
from .removal import Remover

# The roles of the service account under which the jobs run.
_ROLES = ("editor", "iam.securityAdmin", "iam.serviceAccountAdmin")
_PROJECT_ONLY_ROLES = (
    "container.admin",
    "secretmanager.secretAccessor",
    "iam.roleAdmin",
    "servicenetworking.networksAdmin",
)
_MIN_TOKEN_LENGTH = 6
_MAX_STEP_LENGTH = cloud_run.MAX_NAME_AND_TOKEN_LENGTH - _MIN_TOKEN_LENGTH - len("-apply-destroy")
_MAX_PREFIX_LENGTH = 28  # longer prefixes could share the agent's account, whose id is truncated


def _check_name(name: str, kind: str, max_length: int) -> None:
    if len(name) > max_length or not re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?", name):
        raise InputError(
            f"The {kind} {name} cannot name Google Cloud's pipelines. "
            f"Use up to {max_length} lower-case letters, digits and -, and begin with a letter."
        )


class GooglePipelines(ExecutionRunner):
    """The ``Pipelines`` of one prefix on Google Cloud. The base class plans and applies."""

    def exist(self) -> bool:
        """Return whether any step of this prefix has a delivery pipeline."""
        try:
            return bool(cloud_deploy.list_pipelines(self._project))
        except ApiError as error:
            if error.code != FORBIDDEN:
                raise
            raise EstateError(
                f"{error} So it is unknown whether the steps have pipelines. "
                "Set pipeline_type to local or cloud, or grant clouddeploy.deliveryPipelines.list."
            ) from error

    def ensure_shared_resources(self, edits: Edits) -> None:
        """Enable the APIs, and create or repair the jobs' service account and the two targets."""
        project = self._project
        _check_name(project.prefix, "prefix", _MAX_PREFIX_LENGTH)
        required_apis.enable(project, edits)
        iam.ensure_account(project, project.agent_email, "Infralib jobs", _ROLES, _PROJECT_ONLY_ROLES, edits)
        for stage in STAGES:
            cloud_deploy.ensure_target(project, stage, edits)

    def ensure_step(self, build: Build, edits: Edits) -> None:
        """Ensure a step's delivery pipeline, git logins and destroy jobs. Releases deploy its other jobs."""
        project = self._project
        _check_name(build.name, "step", _MAX_STEP_LENGTH)
        cloud_deploy.ensure_pipeline(project, build, edits)
        for login in build.logins:
            git_logins.ensure_stored(project, login, edits)
        for stage in STAGES:
            job = job_templates.job_name(build, stage, destroy=True)
            cloud_run.ensure_job(project, job, job_templates.destroy_task(project, build, stage), edits)

    def ensure_agent_jobs(self, version: str, edits: Edits) -> None:
        """Create or update the agent's two jobs, and start ``run`` if they changed."""
        agent.ensure_jobs(self._project, version, edits)

    def find_agent_schedule(self) -> str | None:
        """Return the name of an enabled Cloud Scheduler job that starts the agent, or None."""
        for schedule in agent.find_schedules(self._project):
            if schedule.get("state") == "ENABLED":
                return short_name(schedule["name"])
        return None

    def ensure_service_account(self, edits: Edits) -> str:
        """Create or repair the CI/CD account, and return where its key is stored."""
        cicd_account.check_id_length(self._project)
        required_apis.enable(self._project, edits)
        return cicd_account.ensure(self._project, edits)

    def remove_resources(self, with_service_account: bool, edits: Edits) -> list[str]:
        """Delete all of this prefix's resources except the bucket, and return the errors."""
        remover = Remover(self._project, edits)
        remover.remove_pipelines()
        if with_service_account:
            remover.remove_cicd_account()
        return remover.errors

    def remove_bucket(self, edits: Edits) -> list[str]:
        """Delete the bucket and its config's passwords, and return the errors."""
        remover = Remover(self._project, edits)
        remover.remove_bucket()
        return remover.errors
