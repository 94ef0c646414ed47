"""Deletes what a prefix has, as the project tells it and whatever the config says now."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib.clouds.common import TAG_KEY, TAG_VALUE
from saltext_estate.infralib.clouds.google.client.api import MISSING
from saltext_estate.infralib.clouds.google.identity import cicd_account, iam
from saltext_estate.infralib.clouds.google.project import Project, Resource, last
from saltext_estate.infralib.clouds.google.storage.secret_manager import SECRETS

from . import agent, cloud_deploy, cloud_run, git_logins, job_templates


class Removal:
    def __init__(self, project: Project, edits: Edits) -> None:
        self._project, self._api, self._edits = project, project.api, edits
        self.errors: list[str] = []

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except EstateError as err:
            self.errors.append(str(err))

    def _delete(self, kind: str, path: str, name: str, **options: bool) -> None:
        request = self._api.resource(path).delete(name=name, **options)
        send: Callable[..., object] = (
            self._api.find if path in (SECRETS, agent.SCHEDULES) else self._project.operate
        )
        with self._noting():
            self._edits.do(
                f"{kind} {last(name)}", "present", None, partial(send, request, last(name), MISSING)
            )

    def _secrets(self, is_meant: Callable[[str, Resource], object]) -> None:
        project = self._project
        for one in project.listing(SECRETS, "secrets", parent=project.name, pageSize=1000):
            if is_meant(name := last(one["name"]), one.get("labels", {})):
                self._delete("secret", SECRETS, f"{project.name}/secrets/{name}")

    def _is_ours(self, job: Resource) -> bool:
        project, variables = self._project, cloud_run.variables(cloud_run.task_of(job))
        if last(job["name"]) in agent.job_names(project):
            return variables.get("AWS_PREFIX", variables.get("PREFIX")) == project.prefix
        is_step = "COMMAND" in variables and last(job["name"]).startswith(f"{project.prefix}-")
        return is_step and variables.get("INFRALIB_BUCKET") == project.objects.bucket

    def _jobs(self) -> None:
        """The logins go first, since only the jobs tell which of the agent's are this prefix's."""
        found = self._project.listing(cloud_run.JOBS, "jobs", parent=self._project.parent)
        used: dict[bool, set[str]] = {True: set(), False: set()}  # by whether we do
        for job in found:
            used[self._is_ours(job)].update(cloud_run.references(cloud_run.task_of(job)).values())

        def is_only_ours(name: str, labels: Resource) -> bool:
            is_ours = name in used[True] or labels.get(git_logins.MAKER) == self._project.prefix
            return name.startswith(git_logins.STEM) and is_ours and name not in used[False]

        with self._noting():
            self._secrets(is_only_ours)
        for job in filter(self._is_ours, found):
            self._delete("job", cloud_run.JOBS, job["name"])

    def _account(self, email: str) -> None:
        with self._noting():
            iam.revoke(self._project, email, self._edits)
        with self._noting():
            iam.delete_account(self._project, email, self._edits)

    def pipelines(self) -> None:
        project = self._project
        with self._noting():
            for one in agent.schedules(project):
                self._delete("schedule", agent.SCHEDULES, one["name"])
        with self._noting():
            for one in cloud_deploy.pipelines(project):
                self._delete("delivery pipeline", cloud_deploy.PIPELINES, one["name"], force=True)
        with self._noting():
            self._jobs()
        for stage in job_templates.STAGES:
            with self._noting():
                if project.get(
                    cloud_deploy.TARGETS,
                    name := f"{project.parent}/targets/{cloud_deploy.target(project, stage)}",
                ):
                    self._delete("target", cloud_deploy.TARGETS, name)
        self._account(project.agent_account)

    def service_account(self) -> None:
        project = self._project
        with self._noting():
            if project.get(SECRETS, name := f"{project.name}/secrets/{cicd_account.secret(project)}"):
                self._delete("secret", SECRETS, name)
        if len(cicd_account.account(project)) <= cicd_account.LONGEST:
            self._account(project.email(cicd_account.account(project)))

    def bucket(self) -> None:
        # Every password lies in a list, whose index tells it from the secrets of a step named config.
        password = re.compile(rf"entigo-infralib-{re.escape(self._project.prefix)}-config-\w+-\d+-.+")
        with self._noting():
            self._project.objects.remove_bucket(self._edits)
        if not self.errors:  # a config that stays needs them
            with self._noting():
                self._secrets(
                    lambda name, labels: password.fullmatch(name) and labels.get(TAG_KEY) == TAG_VALUE
                )
