"""Models the options in pillar ``infralib``: how to reach an account, and how to run its steps."""

from __future__ import annotations

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, model_validator

from saltext_estate.core.config.validation import (
    FilePath,
    Model,
    Pause,
    Seconds,
    Secret,
    Text,
    pattern_validator,
)

from .fields import Prefix

PathOrSaltUrl = Annotated[
    str, pattern_validator(r"(salt:/)?/[^\x00-\x1f]*", "an absolute path or a salt:// address")
]
Region = Annotated[str, pattern_validator(r"[a-z][a-z0-9-]+", "a name such as eu-north-1")]
Url = Annotated[str, pattern_validator(r"https?://[^\s@]+", "an http:// or https:// URL")]
VariableName = Annotated[str, pattern_validator(r"[A-Za-z_][A-Za-z0-9_]*", "the name of a variable")]


class Timeouts(Model):
    """Timeouts, in seconds."""

    git: Seconds = 600
    """How long fetching a source may take."""
    command: Seconds = 28800
    """How long one stage of a pipeline, or one Terraform command, may take before it is interrupted."""
    sync: Seconds = 1200
    """How long an Application may take to become synced and healthy."""
    lock: Pause = 0
    """How long to wait for another run on the same prefix to end."""


class UpdateSchedule(Model):
    """When the minion's scheduler runs `infralib.update`. By default, at the config's `update_cron`."""

    cron: Annotated[str, pattern_validator(r"(\S+ +){4}\S+", "five fields, such as 0 4 * * 1")] | None = None
    """A cron expression, in the minion's time zone."""
    hours: Annotated[int, Field(ge=1)] | None = None
    """The hours between updates. Use it instead of `cron`."""
    splay: Annotated[int, Field(ge=0)] = 0
    """A random delay of up to this many seconds."""

    @model_validator(mode="after")
    def _check_one_interval(self) -> UpdateSchedule:
        if bool(self.cron) == bool(self.hours):
            raise ValueError("give either cron or hours.")
        return self


class Settings(Model):
    """How to reach one account, where its config is, and how to run its steps."""

    config: PathOrSaltUrl | None = None
    """The path of a `config.yaml`, with `config/` and `ca-certificates/` beside it."""
    config_root: PathOrSaltUrl | None = None
    """For a config in pillar: the folder that holds `config/` and `ca-certificates/`."""
    source_root: FilePath | None = None
    """The folder on the minion from which a source such as `./modules` starts. By default, the config's."""
    prefix: Prefix | None = None
    """Overrides the config's prefix. If pillar gives no config, the bucket's copy is used."""
    region: Region | None = None
    """The AWS region. By default, the one that boto3 finds."""
    account_id: Annotated[str, pattern_validator(r"\d{12}", "twelve digits, in quotes")] | None = None
    """On AWS, refuse credentials of any other account."""
    role_arn: Annotated[str, pattern_validator(r"arn:[\w-]+:iam::\d{12}:role/\S+", "a role's ARN")] | None = (
        None
    )
    """An AWS role to assume. Its session is renewed during long runs."""
    aws_profile: Text | None = None
    """The AWS profile to use. By default, credentials come from boto3's usual chain."""
    aws_access_key_id: Secret | None = None
    """The id of an AWS access key. Needs `aws_secret_access_key`."""
    aws_secret_access_key: Secret | None = None
    """The secret of that access key. Needs `aws_access_key_id`."""
    project_id: Annotated[str, pattern_validator(r"[a-z][a-z0-9-]+", "a project id")] | None = None
    """A Google Cloud project to use instead of AWS. Needs `location` and `zone`."""
    location: Region | None = None
    """The Google Cloud region."""
    zone: Region | None = None
    """The Google Cloud zone."""
    google_application_credentials_json: Secret | None = None
    """A Google key, as JSON. By default, the application default credentials are used."""
    endpoint_url: Url | None = None
    """One address for all the cloud's APIs, such as a gateway's."""
    git_token: Secret | None = None
    """A token for the repositories on `git_token_host` that have no password of their own."""
    git_token_host: Annotated[str, pattern_validator(r"[\w.-]+(:\d+)?", "a host name")] = "github.com"
    """The only host that `git_token` is sent to."""
    pipeline_type: Literal["local", "cloud"] | None = None
    """Where steps run. By default on the minion, unless the account has step pipelines."""
    agent_jobs: bool = False
    """Let `bootstrap` also create the cloud jobs that run the agent's own image."""
    terraform_cache: bool = True
    """Let the cloud's pipelines keep each step's `.terraform` folder in the bucket."""
    tool: (
        Annotated[str, pattern_validator(r"tofu|terraform|/.+", "tofu, terraform or an absolute path")] | None
    ) = None
    """The Terraform program. By default `terraform` if it is installed, and otherwise `tofu`."""
    env: dict[VariableName, Secret] = {}
    """Extra environment variables for Terraform."""
    kubeconfig: FilePath | None = None
    """For `argocd-apps` steps. By default, the cloud gives access to `kubernetes_cluster_name`."""
    allow_parallel: bool = True
    """Run steps in parallel where their tags show no dependency."""
    max_parallel: Annotated[int, Field(ge=1, le=64)] = 4
    """The most steps that run at the same time."""
    timeouts: Timeouts = Field(default_factory=Timeouts)
    update_schedule: UpdateSchedule | None = None

    @model_validator(mode="after")
    def _check_combination(self) -> Settings:
        aws_keys = ("region", "account_id", "role_arn", "aws_profile", "aws_access_key_id")
        google_keys = ("location", "zone", "google_application_credentials_json")
        for key in aws_keys:
            if self.project_id and getattr(self, key):
                raise ValueError(f"{key} is for AWS, but project_id selects Google Cloud.")
        for key in google_keys:
            if not self.project_id and getattr(self, key):
                raise ValueError(f"{key} needs project_id.")
        if self.project_id and not (self.location and self.zone):
            raise ValueError("project_id needs location and zone.")
        if bool(self.aws_access_key_id) != bool(self.aws_secret_access_key):
            raise ValueError("give both aws_access_key_id and aws_secret_access_key, or neither.")
        if self.config and self.config_root:
            raise ValueError("config_root is for an inline config. A config file's folders are beside it.")
        return self


class AccountPillar(NamedTuple):
    """One account's part of pillar ``infralib``, split into settings and config."""

    path: str  # in pillar, such as infralib:accounts:dev
    settings: Settings
    inline_config: dict[str, Any]  # the keys of the agent's config, without the prefix
    sdb_variables: set[str]  # the names in ``env`` whose values come from sdb
