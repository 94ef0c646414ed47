"""AWS: S3 for the files, DynamoDB for Terraform's locks, SSM for parameters, and CodePipeline."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal

from saltext_estate.core.errors import InputError
from saltext_estate.core.plan.edits import Edits
from saltext_estate.infralib.clouds import Cloud, Parameter
from saltext_estate.infralib.clouds.aws.client.api import Api, sign_in
from saltext_estate.infralib.clouds.aws.client.environment import lent
from saltext_estate.infralib.clouds.aws.storage.bucket import Bucket
from saltext_estate.infralib.clouds.aws.storage.lock_table import Table
from saltext_estate.infralib.clouds.aws.storage.objects import Objects
from saltext_estate.infralib.config.settings import Settings

from . import eks
from .names import TAGS, Names
from .pipelines import CodePipelines


class Aws(Objects):
    name: Literal["aws", "google"] = "aws"

    def __init__(self, api: Api, partition: str, account: str, prefix: str) -> None:
        names = Names(prefix, partition, account, api.region)
        super().__init__(api, account, names.bucket)
        self.region = api.region
        self._bucket = Bucket(api, partition, account, self.bucket)
        self._table = Table(api, names.table)
        self.pipelines = CodePipelines(self, api, names)

    def ensure_storage(self, edits: Edits) -> None:
        self._bucket.converge(edits)
        self._table.converge(edits)

    def ensure_encryption(self, key: str, edits: Edits) -> None:
        self._bucket.encrypt(key, edits)

    def get_parameter(self, name: str) -> Parameter | None:
        missing = ("ParameterNotFound", "ParameterVersionNotFound")
        if not (
            found := self.api.find(missing, "ssm", "get_parameter", name, Name=name, WithDecryption=True)
        ):
            return None
        kind = found["Parameter"]["Type"]
        return Parameter(found["Parameter"]["Value"], kind == "StringList", kind == "SecureString")

    def put_secret(self, name: str, value: str) -> None:
        """Only a value of over 4 KB takes the paid tier. SSM refuses tags with an overwrite."""
        request = {"Name": name, "Value": value, "Type": "SecureString", "Tier": "Intelligent-Tiering"}
        with self.api.using("ssm", f"put_parameter of {name}", value) as ssm:
            try:
                ssm.put_parameter(**request, Tags=TAGS)
            except ssm.exceptions.ParameterAlreadyExists:
                ssm.put_parameter(**request, Overwrite=True)

    def backend_config(self, step: str) -> tuple[str, dict[str, str]]:
        key, table = self.state_key(step), self._table.name
        return "s3", {"bucket": self.bucket, "dynamodb_table": table, "encrypt": "true", "key": key}

    def state_key(self, step: str) -> str:
        return f"{step}/terraform.tfstate"

    def unlock_state(self, step: str, edits: Edits) -> None:
        self._table.unlock(f"{self.bucket}/{self.state_key(step)}", edits)

    def program_environment(self, folder: Path) -> AbstractContextManager[Mapping[str, str | None]]:
        return lent(self.api, folder)

    def kubeconfig(self, cluster: str) -> dict[str, Any]:
        return eks.kubeconfig(self.api, cluster)


def connect(settings: Settings, prefix: str) -> Cloud:
    api = sign_in(settings, prefix)
    caller = api.call("sts", "get_caller_identity", "these credentials")
    if settings.account_id not in (None, caller["Account"]):
        raise InputError(
            f"pillar infralib:account_id is {settings.account_id}, but the credentials are for account "
            f"{caller['Account']}. Nothing was changed."
        )
    return Aws(api, caller["Arn"].split(":")[1], caller["Account"], prefix)
