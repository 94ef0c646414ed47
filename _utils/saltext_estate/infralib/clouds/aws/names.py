"""What the agent calls a prefix's resources."""

from __future__ import annotations

from typing import NamedTuple

from saltext_estate.infralib.clouds.common import TAG_KEY, TAG_VALUE

SOURCE = "agent-source.zip"
REGISTRY = "public.ecr.aws"
AGENT_COMMANDS = ("update", "run")
TAGS = [{"Key": TAG_KEY, "Value": TAG_VALUE}]
CODE_TAGS = [{"key": TAG_KEY, "value": TAG_VALUE}]  # as CodeBuild and CodePipeline spell them


class Names(NamedTuple):
    prefix: str
    partition: str
    account: str
    region: str

    @property
    def bucket(self) -> str:
        return f"{self.prefix}-{self.account}-{self.region}"

    @property
    def bucket_arn(self) -> str:
        return f"arn:{self.partition}:s3:::{self.bucket}"

    @property
    def table(self) -> str:
        return f"{self.prefix}-{self.account}"

    @property
    def log(self) -> str:
        """The group, and the start of each stream's name."""
        return f"{self.prefix}-log"

    def agent(self, command: str) -> str:
        return f"{self.prefix}-agent-{command}"

    def identity(self, purpose: str) -> str:
        """A role or a user, and its policy."""
        return f"{self.prefix}-{purpose}-{self.region}"

    def role_arn(self, purpose: str) -> str:
        return self.arn("iam", f"role/{self.identity(purpose)}")

    def arn(self, service: str, resource: str) -> str:
        region = "" if service == "iam" else self.region
        return f"arn:{self.partition}:{service}:{region}:{self.account}:{resource}"
