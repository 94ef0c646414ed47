"""Deletes a prefix's resources. It lists the project, so it also finds steps that have left the config."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.infralib.clouds.common import TAG_KEY, TAG_VALUE
from saltext_estate.infralib.clouds.google.client.api import NOT_FOUND
from saltext_estate.infralib.clouds.google.identity import cicd_account, iam
from saltext_estate.infralib.clouds.google.project import Project, Resource, short_name
from saltext_estate.infralib.clouds.google.storage.secret_manager import SECRETS
from saltext_estate.infralib.clouds.resource_changes import CloudResource

from . import agent, cloud_deploy, cloud_run, git_logins
from .job_templates import STAGES

log = logging.getLogger(__name__)


class Remover:
    """Deletes resources one by one. It collects ``errors`` and goes on, so that a run deletes all it can."""

    def __init__(self, project: Project, recorder: Recorder) -> None:
        self._project = project
        self._api = project.api
        self._recorder = recorder
        self.errors: list[str] = []

    @contextmanager
    def _collect_errors(self) -> Iterator[None]:
        try:
            yield
        except EstateError as error:
            log_failure(error)
            self.errors.append(str(error))

    def _delete(self, kind: str, collection: str, path: str, **options: bool) -> None:
        name = short_name(path)
        request = self._api.collection(collection).delete(name=path, **options)
        starts_operation = collection not in (SECRETS, agent.SCHEDULES)
        send: Callable[..., object] = (
            self._project.run_operation if starts_operation else self._api.call_ignoring
        )
        with self._collect_errors():
            CloudResource(self._recorder, kind, name).delete(partial(send, request, name, NOT_FOUND))

    def _remove_secrets(self, should_delete: Callable[[str, Resource], bool]) -> None:
        """Delete each secret for whose id and labels ``should_delete`` returns True."""
        project = self._project
        for secret in project.list_all(SECRETS, "secrets", parent=project.path, pageSize=1000):
            secret_id = short_name(secret["name"])
            if should_delete(secret_id, secret.get("labels", {})):
                self._delete("secret", SECRETS, f"{project.path}/secrets/{secret_id}")

    def _belongs_to_prefix(self, job: Resource) -> bool:
        project = self._project
        name = short_name(job["name"])
        variables = cloud_run.plain_variables(cloud_run.task_of(job))
        if name in [agent.job_name(project, command) for command in agent.COMMANDS]:
            return variables.get("AWS_PREFIX", variables.get("PREFIX")) == project.prefix
        is_step_job = "COMMAND" in variables and name.startswith(f"{project.prefix}-")
        return is_step_job and variables.get("INFRALIB_BUCKET") == project.objects.bucket

    def _remove_jobs(self) -> None:
        """Delete the prefix's jobs. Their logins go first, since only the jobs show whose those are."""
        project = self._project
        jobs = project.list_all(cloud_run.JOBS, "jobs", parent=project.location_path)
        used_by_prefix: set[str] = set()
        used_by_others: set[str] = set()
        for job in jobs:
            secret_ids = used_by_prefix if self._belongs_to_prefix(job) else used_by_others
            secret_ids.update(cloud_run.secret_variables(cloud_run.task_of(job)).values())

        def is_unshared_login(secret_id: str, labels: Resource) -> bool:
            return (
                secret_id.startswith(git_logins.SECRET_STEM)
                and (secret_id in used_by_prefix or labels.get(git_logins.PREFIX_LABEL) == project.prefix)
                and secret_id not in used_by_others
            )

        shared_ids = used_by_prefix & used_by_others
        if shared_ids:
            log.debug("Keeping the secrets %s, which another prefix uses", sorted(shared_ids))
        with self._collect_errors():
            self._remove_secrets(is_unshared_login)
        for job in filter(self._belongs_to_prefix, jobs):
            self._delete("job", cloud_run.JOBS, job["name"])

    def _remove_account(self, email: str) -> None:
        with self._collect_errors():
            iam.revoke_roles(self._project, email, self._recorder)
        with self._collect_errors():
            iam.delete_account(self._project, email, self._recorder)

    def remove_pipelines(self) -> None:
        """Delete the schedules, delivery pipelines, jobs, git logins and targets, and the jobs' account."""
        project = self._project
        with self._collect_errors():
            for schedule in agent.find_schedules(project):
                self._delete("schedule", agent.SCHEDULES, schedule["name"])
        with self._collect_errors():
            for pipeline in cloud_deploy.list_pipelines(project):
                self._delete("delivery pipeline", cloud_deploy.PIPELINES, pipeline["name"], force=True)
        with self._collect_errors():
            self._remove_jobs()
        for stage in STAGES:
            target_path = cloud_deploy.target_path(project, stage)
            with self._collect_errors():
                if project.find(cloud_deploy.TARGETS, target_path):
                    self._delete("target", cloud_deploy.TARGETS, target_path)
        self._remove_account(project.agent_email)

    def remove_cicd_account(self) -> None:
        """Delete the CI/CD account, its roles, and the secret that holds its key."""
        project = self._project
        secret_path = f"{project.path}/secrets/{cicd_account.secret_id(project)}"
        with self._collect_errors():
            if project.find(SECRETS, secret_path):
                self._delete("secret", SECRETS, secret_path)
        account_id = cicd_account.account_id(project)
        if len(account_id) <= cicd_account.MAX_ID_LENGTH:
            self._remove_account(project.account_email(account_id))

    def remove_bucket(self) -> None:
        """Delete the bucket and then its config's passwords, which a config that stays would still need."""
        # Every password is in a list. Its index tells it apart from the secrets of a step named "config".
        password_id = re.compile(rf"entigo-infralib-{re.escape(self._project.prefix)}-config-\w+-\d+-.+")

        def is_config_password(secret_id: str, labels: Resource) -> bool:
            return bool(password_id.fullmatch(secret_id)) and labels.get(TAG_KEY) == TAG_VALUE

        with self._collect_errors():
            self._project.objects.remove_bucket(self._recorder)
        if not self.errors:
            with self._collect_errors():
                self._remove_secrets(is_config_password)
