"""The names and tags that the Infralib agent gives to a prefix's AWS resources."""

from __future__ import annotations

from typing import NamedTuple

from saltext_estate.infralib.clouds.common import TAG_KEY, TAG_VALUE

SOURCE_ZIP = "agent-source.zip"  # the bucket key that every pipeline's source stage reads
REGISTRY = "public.ecr.aws"
AGENT_COMMANDS = ("update", "run")
TAGS = [{"Key": TAG_KEY, "Value": TAG_VALUE}]
LOWERCASE_TAGS = [{"key": TAG_KEY, "value": TAG_VALUE}]  # as CodeBuild and CodePipeline spell them


class ResourceNames(NamedTuple):
    """Derives resource names and ARNs from a prefix, an account and a region."""

    prefix: str
    partition: str
    account: str
    region: str

    @property
    def bucket(self) -> str:
        """The name of the S3 bucket that holds the config, the steps' files and the Terraform states."""
        return f"{self.prefix}-{self.account}-{self.region}"

    @property
    def bucket_arn(self) -> str:
        """The bucket's ARN, which has neither a region nor an account."""
        return f"arn:{self.partition}:s3:::{self.bucket}"

    @property
    def lock_table(self) -> str:
        """The name of the DynamoDB table in which Terraform locks its states."""
        return f"{self.prefix}-{self.account}"

    @property
    def log_group(self) -> str:
        """The name of the builds' log group. The name of each stream in it starts with this too."""
        return f"{self.prefix}-log"

    def agent_job(self, command: str) -> str:
        """Return the name of the project and the pipeline that run the agent's ``run`` or ``update``."""
        return f"{self.prefix}-agent-{command}"

    def iam_name(self, purpose: str) -> str:
        """Return the name that a role or a user shares with its policy."""
        return f"{self.prefix}-{purpose}-{self.region}"

    def role_arn(self, purpose: str) -> str:
        """Return the ARN of the role for a purpose such as ``build`` or ``pipeline``."""
        return self.arn("iam", f"role/{self.iam_name(purpose)}")

    def arn(self, service: str, resource: str) -> str:
        """Return the ARN of a resource in this account and region."""
        region = "" if service == "iam" else self.region
        return f"arn:{self.partition}:{service}:{region}:{self.account}:{resource}"
