"""Infralib on AWS: S3 for files, DynamoDB for state locks, SSM for parameters, CodePipeline for steps."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal

from saltext_estate.core.errors import InputError
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.infralib.clouds import Cloud, Parameter
from saltext_estate.infralib.clouds.aws.client.api import Api, sign_in
from saltext_estate.infralib.clouds.aws.client.environment import share_credentials
from saltext_estate.infralib.clouds.aws.identity.iam import Iam
from saltext_estate.infralib.clouds.aws.storage.bucket import Bucket
from saltext_estate.infralib.clouds.aws.storage.lock_table import LockTable
from saltext_estate.infralib.clouds.aws.storage.objects import ObjectStore
from saltext_estate.infralib.clouds.common import TAG_KEY, TAG_VALUE
from saltext_estate.infralib.config.settings import Settings

from . import eks
from .names import TAGS, ResourceNames
from .pipelines import AwsPipelines

log = logging.getLogger(__name__)


class Aws(ObjectStore):
    """The ``Cloud`` for one prefix in one AWS account and region."""

    name: Literal["aws", "google"] = "aws"

    def __init__(self, api: Api, partition: str, account: str, prefix: str) -> None:
        names = ResourceNames(prefix, partition, account, api.region)
        super().__init__(api, account, names.bucket)
        self.region = api.region
        self._bucket = Bucket(api, partition, account, self.bucket)
        self._lock_table = LockTable(api, names.lock_table)
        self._iam = Iam(api, names)
        self.pipelines = AwsPipelines(self, api, names)

    def ensure_prerequisites(self, recorder: Recorder) -> None:
        """Create Auto Scaling's service-linked role."""
        self._iam.ensure_autoscaling_role(recorder)

    def ensure_storage(self, recorder: Recorder) -> None:
        """Create or repair the bucket and the lock table."""
        self._bucket.ensure(recorder)
        self._lock_table.ensure(recorder)

    def ensure_encryption(self, key: str, recorder: Recorder) -> None:
        """Make a KMS key the bucket's default, unless the bucket already has one."""
        self._bucket.ensure_encryption(key, recorder)

    def encrypt_secrets_with(self, key: str) -> None:
        """Use a KMS key for what is written to SSM and Secrets Manager from now on."""
        self.api.secrets_key = key

    def get_parameter(self, name: str) -> Parameter | None:
        """Return a decrypted SSM parameter, or None if it does not exist."""
        not_found = ("ParameterNotFound", "ParameterVersionNotFound")
        response = self.api.call_ignoring(
            not_found, "ssm", "get_parameter", name, Name=name, WithDecryption=True
        )
        if not response:
            return None
        parameter = response["Parameter"]
        return Parameter(
            parameter["Value"],
            is_list=parameter["Type"] == "StringList",
            is_secret=parameter["Type"] == "SecureString",
        )

    def put_secret(self, name: str, value: str) -> None:
        """Create or replace a SecureString in SSM. Only a value of over 4 KB uses the paid tier."""
        request = {"Name": name, "Value": value, "Type": "SecureString", "Tier": "Intelligent-Tiering"}
        if self.api.secrets_key:
            request["KeyId"] = self.api.secrets_key
        with self.api.using("ssm", f"put_parameter of {name}", value) as ssm:
            try:
                ssm.put_parameter(**request, Tags=TAGS)
            except ssm.exceptions.ParameterAlreadyExists:
                log.debug("AWS ssm put_parameter of %s: it exists, so it will be overwritten", name)
                ssm.put_parameter(**request, Overwrite=True)  # SSM refuses tags with an overwrite

    def list_secrets(self) -> list[str]:
        """Return the names of the SSM parameters that have the agent's tag."""
        filters = [{"Key": f"tag:{TAG_KEY}", "Values": [TAG_VALUE]}]
        pages = self.api.get_pages("ssm", "describe_parameters", self.account, ParameterFilters=filters)
        return sorted(parameter["Name"] for page in pages for parameter in page["Parameters"])

    def delete_secret(self, name: str) -> None:
        """Delete an SSM parameter, if it exists."""
        self.api.call_ignoring(("ParameterNotFound",), "ssm", "delete_parameter", name, Name=name)

    def backend_config(self, step: str) -> tuple[str, dict[str, str]]:
        """Return the type and the settings of a step's S3 backend."""
        return "s3", {
            "bucket": self.bucket,
            "dynamodb_table": self._lock_table.name,
            "encrypt": "true",
            "key": self.state_key(step),
        }

    def state_key(self, step: str) -> str:
        """Return the bucket key of a step's Terraform state."""
        return f"{step}/terraform.tfstate"

    def unlock_state(self, step: str, recorder: Recorder) -> None:
        """Delete a step's state lock from the lock table."""
        self._lock_table.unlock(f"{self.bucket}/{self.state_key(step)}", recorder)

    def program_environment(self, folder: Path) -> AbstractContextManager[Mapping[str, str | None]]:
        """Yield the ``AWS_*`` variables that give another program our access."""
        return share_credentials(self.api, folder)

    def kubeconfig(self, cluster: str) -> dict[str, Any]:
        """Return a kubeconfig for an EKS cluster."""
        return eks.get_kubeconfig(self.api, cluster)


def connect(settings: Settings, prefix: str) -> Cloud:
    """Sign in to AWS. Raise InputError if the credentials are not for pillar's ``account_id``."""
    api = sign_in(settings, prefix)
    caller = api.call("sts", "get_caller_identity", "these credentials")
    if settings.account_id not in (None, caller["Account"]):
        raise InputError(
            f"pillar infralib:account_id is {settings.account_id}, but the credentials are for account "
            f"{caller['Account']}. Nothing was changed."
        )
    log.debug("Signed in to the AWS account %s in %s as %s", caller["Account"], api.region, caller["Arn"])
    partition = caller["Arn"].split(":")[1]
    return Aws(api, partition, caller["Account"], prefix)
