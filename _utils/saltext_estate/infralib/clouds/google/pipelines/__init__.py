"""Steps on Google Cloud: Cloud Deploy for the approval, and Cloud Run jobs for the work."""

from __future__ import annotations

import re

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib.clouds.common import Refused
from saltext_estate.infralib.clouds.google.client.api import FORBIDDEN
from saltext_estate.infralib.clouds.google.identity import cicd_account, iam
from saltext_estate.infralib.clouds.google.project import last
from saltext_estate.infralib.clouds.pipelines import Build

from . import agent, cloud_deploy, cloud_run, git_logins, job_templates, required_apis
from .executions import Executions
from .removal import Removal

_OWN_ROLES = ("editor", "iam.securityAdmin", "iam.serviceAccountAdmin")
_FURTHER_ROLES = (
    "container.admin",
    "secretmanager.secretAccessor",
    "iam.roleAdmin",
    "servicenetworking.networksAdmin",
)
_SHORTEST_TOKEN = 6
_LONGEST_STEP = cloud_run.NAME_AND_TOKEN - _SHORTEST_TOKEN - len("-apply-destroy")
_LONGEST_PREFIX = 28  # beyond it, two prefixes could share the agent's account, whose name is cut


def _check_name(name: str, kind: str, longest: int) -> None:
    if len(name) > longest or not re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?", name):
        raise InputError(
            f"The {kind} {name} cannot name Google Cloud's pipelines. "
            f"Use up to {longest} lower-case letters, digits and -, and begin with a letter."
        )


class GooglePipelines(Executions):
    def exist(self) -> bool:
        try:
            return bool(cloud_deploy.pipelines(self._project))
        except Refused as err:
            if err.code != FORBIDDEN:
                raise
            raise EstateError(
                f"{err} So it is unknown whether the steps have pipelines. "
                "Set pipeline_type to local or cloud, or grant clouddeploy.deliveryPipelines.list."
            ) from None

    def ensure_shared_resources(self, edits: Edits) -> None:
        project = self._project
        _check_name(project.prefix, "prefix", _LONGEST_PREFIX)
        required_apis.enable(project, edits)
        iam.ensure_account(project, project.agent_account, "Infralib jobs", _OWN_ROLES, _FURTHER_ROLES, edits)
        for stage in job_templates.STAGES:
            cloud_deploy.ensure_target(project, stage, edits)

    def ensure_step(self, build: Build, edits: Edits) -> None:
        project = self._project
        _check_name(build.name, "step", _LONGEST_STEP)
        cloud_deploy.ensure_pipeline(project, build, edits)
        for login in build.logins:
            git_logins.store(project, login, edits)
        for stage in job_templates.STAGES:
            cloud_run.ensure(
                project,
                job_templates.job(build, stage, True),
                job_templates.destroying(project, build, stage),
                edits,
            )

    def ensure_agent_jobs(self, version: str, edits: Edits) -> None:
        agent.ensure_jobs(self._project, version, edits)

    def find_agent_schedule(self) -> str | None:
        live = (one for one in agent.schedules(self._project) if one.get("state") == "ENABLED")
        return next((last(one["name"]) for one in live), None)

    def ensure_service_account(self, edits: Edits) -> str:
        cicd_account.check(self._project)
        required_apis.enable(self._project, edits)
        return cicd_account.ensure(self._project, edits)

    def remove_resources(self, service_account: bool, edits: Edits) -> list[str]:
        removal = Removal(self._project, edits)
        removal.pipelines()
        if service_account:
            removal.service_account()
        return removal.errors

    def remove_bucket(self, edits: Edits) -> list[str]:
        removal = Removal(self._project, edits)
        removal.bucket()
        return removal.errors
