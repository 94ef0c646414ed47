"""Steps on Google Cloud: Cloud Deploy for the approval, and Cloud Run jobs for the work."""

from __future__ import annotations

import re

from ....core.edits import Edits
from ....core.errors import EstateError, InputError
from ..common import Refused
from ..pipelines import Build
from . import agent, cicd, deploy, iam, jobs, logins, services, tasks
from .api import FORBIDDEN
from .executions import Executions
from .project import last
from .removal import Removal

_OWN_ROLES = ("editor", "iam.securityAdmin", "iam.serviceAccountAdmin")
_FURTHER_ROLES = (
    "container.admin",
    "secretmanager.secretAccessor",
    "iam.roleAdmin",
    "servicenetworking.networksAdmin",
)
_SHORTEST_TOKEN = 6
_LONGEST_STEP = jobs.NAME_AND_TOKEN - _SHORTEST_TOKEN - len("-apply-destroy")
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
            return bool(deploy.pipelines(self._project))
        except Refused as err:
            if err.code != FORBIDDEN:
                raise
            raise EstateError(
                f"{err} So it is unknown whether the steps have pipelines. "
                "Set pipeline_type to local or cloud, or grant clouddeploy.deliveryPipelines.list."
            ) from None

    def converge(self, edits: Edits) -> None:
        project = self._project
        _check_name(project.prefix, "prefix", _LONGEST_PREFIX)
        services.enable(project, edits)
        iam.ensure_account(project, project.agent_account, "Infralib jobs", _OWN_ROLES, _FURTHER_ROLES, edits)
        for stage in tasks.STAGES:
            deploy.ensure_target(project, stage, edits)

    def ensure(self, build: Build, edits: Edits) -> None:
        project = self._project
        _check_name(build.name, "step", _LONGEST_STEP)
        deploy.ensure_pipeline(project, build, edits)
        for login in build.logins:
            logins.store(project, login, edits)
        for stage in tasks.STAGES:
            jobs.ensure(
                project, tasks.job(build, stage, True), tasks.destroying(project, build, stage), edits
            )

    def agent_jobs(self, version: str, edits: Edits) -> None:
        agent.ensure_jobs(self._project, version, edits)

    def agent_schedule(self) -> str | None:
        live = (one for one in agent.schedules(self._project) if one.get("state") == "ENABLED")
        return next((last(one["name"]) for one in live), None)

    def service_account(self, edits: Edits) -> str:
        cicd.check(self._project)
        services.enable(self._project, edits)
        return cicd.ensure(self._project, edits)

    def remove(self, service_account: bool, edits: Edits) -> list[str]:
        removal = Removal(self._project, edits)
        removal.pipelines()
        if service_account:
            removal.service_account()
        return removal.errors

    def remove_bucket(self, edits: Edits) -> list[str]:
        removal = Removal(self._project, edits)
        removal.bucket()
        return removal.errors
