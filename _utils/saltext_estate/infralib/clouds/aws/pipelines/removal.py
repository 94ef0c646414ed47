"""Deletes a prefix's resources. It lists the account, so it also finds steps that have left the config."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.infralib import layout
from saltext_estate.infralib.clouds.aws.client.api import Api
from saltext_estate.infralib.clouds.aws.client.retries import retry_while_propagating
from saltext_estate.infralib.clouds.aws.identity import cicd_user
from saltext_estate.infralib.clouds.aws.identity.iam import Iam
from saltext_estate.infralib.clouds.aws.names import ResourceNames
from saltext_estate.infralib.clouds.aws.storage.bucket import Bucket
from saltext_estate.infralib.clouds.resource_changes import CloudResource

from . import git_logins
from .codebuild import BuildProjects, Project
from .codepipeline import list_declarations
from .declarations import Declaration, belongs_to_prefix
from .logs import LogGroup

log = logging.getLogger(__name__)

_NOT_FOUND = ("ResourceNotFoundException", "PipelineNotFoundException", "ParameterNotFound", "NoSuchBucket")
_BUSY = ("ConcurrentModificationException", "ResourceInUseException")
_BATCH_SIZE = 1000  # the most objects that DeleteObjects takes


class Remover:
    """Deletes resources one by one. It collects errors and goes on, so that one run deletes all it can."""

    def __init__(self, api: Api, names: ResourceNames, recorder: Recorder) -> None:
        self._api = api
        self._names = names
        self._recorder = recorder
        self._projects = BuildProjects(api, names)
        self._errors: list[str] = []

    @contextmanager
    def _collect_errors(self) -> Iterator[None]:
        try:
            yield
        except EstateError as error:
            log_failure(error)
            self._errors.append(str(error))

    def _delete(self, kind: str, name: str, service: str, operation: str, /, **request: Any) -> None:
        call = partial(self._api.call_ignoring, _NOT_FOUND, service, operation, name, **request)
        with self._collect_errors():
            CloudResource(self._recorder, kind, name).delete(partial(retry_while_propagating, call, *_BUSY))

    def remove_all_but_bucket(self, with_service_account: bool) -> list[str]:
        """Delete the schedule, jobs, secrets, lock table, log group and roles, and return the errors."""
        with self._collect_errors():
            self._remove_schedule()  # first, so that it starts nothing meanwhile
        self._remove_jobs()
        with self._collect_errors():
            self._remove_lock_table()
        with self._collect_errors():
            LogGroup(self._api, self._names.log_group).remove(self._recorder)
        for purpose in ("build", "pipeline", "agent-schedule"):
            self._remove_iam_entities(purpose, "role", "policy")
        if with_service_account:
            with self._collect_errors():
                self._remove_parameters(cicd_user.key_parameter_names(self._names))
            self._remove_iam_entities("service-account", "role", "user", "policy")
        return self._errors

    def _remove_schedule(self) -> None:
        name = self._names.agent_job("update")
        if self._api.call_ignoring(_NOT_FOUND, "scheduler", "get_schedule", name, Name=name):
            self._delete("schedule", name, "scheduler", "delete_schedule", Name=name)

    def _remove_lock_table(self) -> None:
        name = self._names.lock_table
        response = self._api.call_ignoring(_NOT_FOUND, "dynamodb", "describe_table", name, TableName=name)
        if response and response["Table"]["TableStatus"] != "DELETING":
            self._delete("lock table", name, "dynamodb", "delete_table", TableName=name)

    def _remove_iam_entities(self, purpose: str, *kinds: str) -> None:
        for kind in kinds:
            with self._collect_errors():
                Iam(self._api, self._names).remove(kind, self._names.iam_name(purpose), self._recorder)

    def _remove_jobs(self) -> None:
        """Delete the prefix's pipelines and projects, and the secrets that only they use."""
        pipelines: list[Declaration] = []
        projects: list[Project] = []
        with self._collect_errors():
            candidates = list_declarations(self._api, f"{self._names.prefix}-")
            pipelines = [pipeline for pipeline in candidates if belongs_to_prefix(self._names, pipeline)]
        with self._collect_errors():
            projects = list(filter(self._projects.belongs_to_prefix, self._projects.list_all()))
        with self._collect_errors():
            self._remove_secrets([*pipelines, *projects])  # first: only the jobs show which secrets are ours
        for pipeline in pipelines:
            self._delete(
                "pipeline", pipeline["name"], "codepipeline", "delete_pipeline", name=pipeline["name"]
            )
        for project in projects:
            self._delete("project", project["name"], "codebuild", "delete_project", name=project["name"])

    def _remove_secrets(self, jobs: list[dict[str, Any]]) -> None:
        """Delete the secrets that ``jobs`` use or the prefix created, unless another prefix uses them."""
        prefix = self._names.prefix
        name_filter = [{"Key": "name", "Values": ["entigo-infralib-"]}]
        used_names = {f"entigo-infralib-{prefix}-wrapper-config", *git_logins.referenced_secrets(jobs)}
        prefix_tag = {"Key": git_logins.PREFIX_TAG, "Value": prefix}
        names_to_delete = {
            secret["Name"]
            for page in self._api.get_pages("secretsmanager", "list_secrets", prefix, Filters=name_filter)
            for secret in page["SecretList"]
            if secret["Name"] in used_names or prefix_tag in secret.get("Tags", [])
        }
        shared_names = names_to_delete & self._secrets_of_other_prefixes() if names_to_delete else set()
        if shared_names:
            log.debug("Keeping the secrets %s, which another prefix uses", sorted(shared_names))
        for name in sorted(names_to_delete - shared_names):
            request = {"SecretId": name, "ForceDeleteWithoutRecovery": True}
            self._delete("secret", name, "secretsmanager", "delete_secret", **request)

    def _secrets_of_other_prefixes(self) -> set[str]:
        pipelines = [
            pipeline
            for pipeline in list_declarations(self._api, "")
            if not belongs_to_prefix(self._names, pipeline)
        ]
        projects = [
            project for project in self._projects.list_all() if not self._projects.belongs_to_prefix(project)
        ]
        return git_logins.referenced_secrets([pipelines, projects])

    def _remove_parameters(self, name_prefixes: tuple[str, ...]) -> None:
        for name_prefix in name_prefixes:
            filters = [{"Key": "Name", "Option": "BeginsWith", "Values": [name_prefix]}]
            pages = self._api.get_pages("ssm", "describe_parameters", name_prefix, ParameterFilters=filters)
            for name in [parameter["Name"] for page in pages for parameter in page["Parameters"]]:
                self._delete("parameter", name, "ssm", "delete_parameter", Name=name)

    def remove_bucket(self) -> list[str]:
        """Delete the bucket and then its config's passwords, which a config that stays would still need."""
        names = self._names
        with self._collect_errors():
            if Bucket(self._api, names.partition, names.account, names.bucket).exists():
                bucket = CloudResource(self._recorder, "bucket", names.bucket, f"s3://{names.bucket}")
                bucket.delete(self._empty_and_delete_bucket)
            self._remove_parameters((f"{layout.parameter_name(names.prefix, 'config')}-",))
        return self._errors

    def _empty_and_delete_bucket(self) -> None:
        url = f"s3://{self._names.bucket}"
        bucket_arguments = {"Bucket": self._names.bucket, "ExpectedBucketOwner": self._names.account}
        versions = [
            {"Key": version["Key"], "VersionId": version["VersionId"]}
            for page in self._api.get_pages("s3", "list_object_versions", url, **bucket_arguments)
            for version in (*page.get("Versions", []), *page.get("DeleteMarkers", []))
        ]
        failed_keys: dict[str, dict[str, None]] = {}  # an ordered set of keys for each error code
        for start in range(0, len(versions), _BATCH_SIZE):
            batch = {"Objects": versions[start : start + _BATCH_SIZE], "Quiet": True}
            response = self._api.call("s3", "delete_objects", url, Delete=batch, **bucket_arguments)
            for failure in response.get("Errors", []):
                failed_keys.setdefault(failure["Code"], {})[failure["Key"]] = None
        if failed_keys:
            reasons = "; ".join(
                f"{code} for {format_names(list(keys))}" for code, keys in failed_keys.items()
            )
            raise EstateError(f"{url} was kept, because some of its objects could not be deleted: {reasons}.")
        self._api.call_ignoring(_NOT_FOUND, "s3", "delete_bucket", url, **bucket_arguments)
