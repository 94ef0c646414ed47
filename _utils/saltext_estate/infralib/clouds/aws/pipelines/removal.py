"""Deletes what a prefix has. It asks the account, so steps that have left the config are found too."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib import layout
from saltext_estate.infralib.clouds.aws.client.api import Api
from saltext_estate.infralib.clouds.aws.client.retries import settled
from saltext_estate.infralib.clouds.aws.identity import cicd_user
from saltext_estate.infralib.clouds.aws.identity.iam import Iam
from saltext_estate.infralib.clouds.aws.names import Names
from saltext_estate.infralib.clouds.aws.storage.bucket import Bucket

from . import declarations, git_logins
from .codebuild import Project, Projects
from .codepipeline import Pipeline
from .declarations import Declaration
from .logs import Group

_GONE = ("ResourceNotFoundException", "PipelineNotFoundException", "ParameterNotFound", "NoSuchBucket")
_BATCH = 1000


def pipelines(api: Api, start: str) -> Iterator[Declaration]:
    """Those whose name has that start."""
    for page in api.pages("codepipeline", "list_pipelines", api.region):
        for name in (one["name"] for one in page.get("pipelines", [])):
            if name.startswith(start) and (found := Pipeline(api, name).find()):
                yield found


class Removal:
    def __init__(self, api: Api, names: Names, edits: Edits) -> None:
        self._api, self._names, self._edits = api, names, edits
        self._errors: list[str] = []

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except EstateError as err:
            self._errors.append(str(err))

    def _delete(self, kind: str, name: str, service: str, operation: str, /, **request: Any) -> None:
        call = partial(self._api.find, _GONE, service, operation, name, **request)
        busy = ("ConcurrentModificationException", "ResourceInUseException")
        with self._noting():
            self._edits.do(f"{kind} {name}", "present", None, partial(settled, call, *busy))

    def all_but_bucket(self, with_service_account: bool) -> list[str]:
        api, names = self._api, self._names
        with self._noting():  # first, so that it starts nothing meanwhile
            if api.find(_GONE, "scheduler", "get_schedule", name := names.agent("update"), Name=name):
                self._delete("schedule", name, "scheduler", "delete_schedule", Name=name)
        self._jobs()
        with self._noting():
            table = api.find(_GONE, "dynamodb", "describe_table", names.table, TableName=names.table)
            if table and table["Table"]["TableStatus"] != "DELETING":
                self._delete("lock table", names.table, "dynamodb", "delete_table", TableName=names.table)
        with self._noting():
            Group(api, names.log).remove(self._edits)
        for purpose in ("build", "pipeline", "agent-schedule"):
            self._identity(purpose, "role", "policy")
        if with_service_account:
            with self._noting():
                self._parameters(cicd_user.parameters(names))
            self._identity("service-account", "role", "user", "policy")
        return self._errors

    def _identity(self, purpose: str, *kinds: str) -> None:
        for kind in kinds:
            with self._noting():
                Iam(self._api, self._names).remove(kind, self._names.identity(purpose), self._edits)

    def _jobs(self) -> None:
        own: list[Declaration] = []
        projects: list[Project] = []
        builder = Projects(self._api, self._names)
        with self._noting():
            found = pipelines(self._api, f"{self._names.prefix}-")
            own += [one for one in found if declarations.is_ours(self._names, one)]
        with self._noting():
            projects += builder.every()
        own_projects = [one for one in projects if builder.is_ours(one)]
        with self._noting():  # before the jobs, which tell what they are
            self._secrets([*own, *own_projects])
        for name in (one["name"] for one in own):
            self._delete("pipeline", name, "codepipeline", "delete_pipeline", name=name)
        for name in (one["name"] for one in own_projects):
            self._delete("project", name, "codebuild", "delete_project", name=name)

    def _secrets(self, jobs: list[dict[str, Any]]) -> None:
        """A login stays while another prefix's job refers to it."""
        prefix, wanted = self._names.prefix, [{"Key": "name", "Values": ["entigo-infralib-"]}]
        named = {f"entigo-infralib-{prefix}-wrapper-config", *git_logins.referred_to(jobs)}
        doomed = {
            one["Name"]
            for page in self._api.pages("secretsmanager", "list_secrets", prefix, Filters=wanted)
            for one in page["SecretList"]
            if one["Name"] in named or {"Key": git_logins.MADE_FOR, "Value": prefix} in one.get("Tags", [])
        }
        if doomed:
            builder = Projects(self._api, self._names)
            others = [one for one in pipelines(self._api, "") if not declarations.is_ours(self._names, one)]
            doomed -= git_logins.referred_to(
                [others, [one for one in builder.every() if not builder.is_ours(one)]]
            )
        for name in sorted(doomed):
            request = {"SecretId": name, "ForceDeleteWithoutRecovery": True}
            self._delete("secret", name, "secretsmanager", "delete_secret", **request)

    def _parameters(self, starts: tuple[str, ...]) -> None:
        for start in starts:
            wanted = [{"Key": "Name", "Option": "BeginsWith", "Values": [start]}]
            for page in self._api.pages("ssm", "describe_parameters", start, ParameterFilters=wanted):
                for name in (one["Name"] for one in page["Parameters"]):
                    self._delete("parameter", name, "ssm", "delete_parameter", Name=name)

    def bucket(self) -> list[str]:
        """The passwords go last, since a config that is left needs them."""
        names = self._names
        with self._noting():
            if Bucket(self._api, names.partition, names.account, names.bucket).exists():
                self._edits.do(f"s3://{names.bucket}", "present", None, self._delete_bucket)
            self._parameters((f"{layout.parameter_name(names.prefix, 'config')}-",))
        return self._errors

    def _delete_bucket(self) -> None:
        url = f"s3://{self._names.bucket}"
        ours = {"Bucket": self._names.bucket, "ExpectedBucketOwner": self._names.account}
        versions = [
            {"Key": one["Key"], "VersionId": one["VersionId"]}
            for page in self._api.pages("s3", "list_object_versions", url, **ours)
            for one in (*page.get("Versions", []), *page.get("DeleteMarkers", []))
        ]
        refused: dict[str, dict[str, None]] = {}  # the keys, by the reason
        for start in range(0, len(versions), _BATCH):
            batch = {"Objects": versions[start : start + _BATCH], "Quiet": True}
            for one in self._api.call("s3", "delete_objects", url, Delete=batch, **ours).get("Errors", []):
                refused.setdefault(one["Code"], {})[one["Key"]] = None
        if refused:
            told = "; ".join(f"{code} for {format_names(list(keys))}" for code, keys in refused.items())
            raise EstateError(f"{url} stays, since not all of its objects could be deleted: {told}.")
        self._api.find(_GONE, "s3", "delete_bucket", url, **ours)
