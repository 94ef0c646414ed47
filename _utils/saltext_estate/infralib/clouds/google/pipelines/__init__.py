"""Runs steps on Google Cloud: Cloud Deploy holds the approval, and Cloud Run jobs do the work."""

from __future__ import annotations

import re

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.infralib.clouds.common import ApiError
from saltext_estate.infralib.clouds.google import required_apis
from saltext_estate.infralib.clouds.google.client.api import FORBIDDEN
from saltext_estate.infralib.clouds.google.identity import cicd_account, iam
from saltext_estate.infralib.clouds.google.project import short_name
from saltext_estate.infralib.clouds.pipelines import Build, IdentityOptions

from . import agent, cloud_deploy, cloud_run, git_logins, job_templates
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

    def ensure_shared_resources(self, recorder: Recorder) -> None:
        """Create or repair the jobs' service account and the two targets."""
        project = self._project
        _check_name(project.prefix, "prefix", _MAX_PREFIX_LENGTH)
        iam.ensure_account(
            project, project.agent_email, "Infralib jobs", _ROLES, _PROJECT_ONLY_ROLES, recorder
        )
        for stage in STAGES:
            cloud_deploy.ensure_target(project, stage, recorder)

    def ensure_step(self, build: Build, recorder: Recorder) -> None:
        """Ensure a step's delivery pipeline, git logins and destroy jobs. Releases deploy its other jobs."""
        project = self._project
        _check_name(build.name, "step", _MAX_STEP_LENGTH)
        cloud_deploy.ensure_pipeline(project, build, recorder)
        for login in build.logins:
            git_logins.ensure_stored(project, login, recorder)
        for stage in STAGES:
            job = job_templates.job_name(build, stage, destroy=True)
            cloud_run.ensure_job(project, job, job_templates.destroy_task(project, build, stage), recorder)

    def ensure_agent_jobs(self, version: str, recorder: Recorder) -> None:
        """Create or update the agent's two jobs, and start ``run`` if they changed."""
        agent.ensure_jobs(self._project, version, recorder)

    def find_agent_schedule(self) -> str | None:
        """Return the name of an enabled Cloud Scheduler job that starts the agent, or None."""
        for schedule in agent.find_schedules(self._project):
            if schedule.get("state") == "ENABLED":
                return short_name(schedule["name"])
        return None

    def ensure_log_encryption(self, key: str, recorder: Recorder) -> None:
        """Do nothing, since the agent sets no key on Google Cloud either."""

    def get_console_url(self, step: str) -> str:
        """Return the address of the project's delivery pipelines."""
        return f"https://console.cloud.google.com/deploy/delivery-pipelines?project={self._project.id}"

    def ensure_service_account(self, options: IdentityOptions, recorder: Recorder) -> str:
        """Create or repair the CI/CD account, with its key or with the principal that may impersonate it."""
        cicd_account.check_arguments(self._project, options)
        required_apis.enable(self._project, recorder)
        return cicd_account.ensure(self._project, options, recorder)

    def remove_resources(self, with_service_account: bool, recorder: Recorder) -> list[str]:
        """Delete all of this prefix's resources except the bucket, and return the errors."""
        remover = Remover(self._project, recorder)
        remover.remove_pipelines()
        if with_service_account:
            remover.remove_cicd_account()
        return remover.errors

    def remove_bucket(self, recorder: Recorder) -> list[str]:
        """Delete the bucket and its config's passwords, and return the errors."""
        remover = Remover(self._project, recorder)
        remover.remove_bucket()
        return remover.errors
