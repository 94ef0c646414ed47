"""Pillar ``infralib``: the agent's options and ours, beside any inline config."""

from __future__ import annotations

from typing import Annotated, Literal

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

from .schema import Prefix

Place = Annotated[str, pattern_validator(r"(salt:/)?/[^\x00-\x1f]*", "an absolute path or a salt:// address")]
Region = Annotated[str, pattern_validator(r"[a-z][a-z0-9-]+", "a name such as eu-north-1")]
Url = Annotated[str, pattern_validator(r"https?://[^\s@]+", "an http:// or https:// URL")]
Variable = Annotated[str, pattern_validator(r"[A-Za-z_][A-Za-z0-9_]*", "the name of a variable")]


class Timeouts(Model):
    """Deadlines, in seconds."""

    git: Seconds = 600
    """For fetching a source."""
    command: Seconds = 28800
    """For one stage of a pipeline, or one command of Terraform, which is then interrupted."""
    sync: Seconds = 1200
    """For an Application to be synced and healthy."""
    lock: Pause = 0
    """For another run on the same prefix to end."""


class UpdateSchedule(Model):
    """When the minion's scheduler runs `infralib.update`."""

    cron: Annotated[str, pattern_validator(r"(\S+ +){4}\S+", "five fields, such as 0 4 * * 1")] | None = None
    """In the minion's time zone."""
    hours: Annotated[int, Field(ge=1)] | None = None
    """Instead of `cron`."""
    splay: Annotated[int, Field(ge=0)] = 0
    """A random delay of up to this many seconds."""

    @model_validator(mode="after")
    def _one(self) -> UpdateSchedule:
        if bool(self.cron) == bool(self.hours):
            raise ValueError("give either cron or hours.")
        return self


class Settings(Model):
    config: Place | None = None
    """A `config.yaml`, with `config/` and `ca-certificates/` beside it."""
    config_root: Place | None = None
    """For an inline config: the folder that holds those two."""
    prefix: Prefix | None = None
    """Overrides the config's. With no config, the bucket's copy is used."""
    region: Region | None = None
    """On AWS. By default as boto3 finds it."""
    account_id: Annotated[str, pattern_validator(r"\d{12}", "twelve digits, in quotes")] | None = None
    """On AWS, refuse credentials of any other account."""
    role_arn: Annotated[str, pattern_validator(r"arn:[\w-]+:iam::\d{12}:role/\S+", "a role's ARN")] | None = (
        None
    )
    """A role to assume. It is renewed during long runs."""
    aws_profile: Text | None = None
    """By default, credentials come from the usual chain."""
    aws_access_key_id: Secret | None = None
    """Needs `aws_secret_access_key`."""
    aws_secret_access_key: Secret | None = None
    """Needs `aws_access_key_id`."""
    project_id: Annotated[str, pattern_validator(r"[a-z][a-z0-9-]+", "a project id")] | None = None
    """Selects Google Cloud. Needs `location` and `zone`."""
    location: Region | None = None
    """The Google Cloud region."""
    zone: Region | None = None
    """The Google Cloud zone."""
    google_application_credentials_json: Secret | None = None
    """By default, the application default credentials."""
    endpoint_url: Url | None = None
    """One address for all the cloud's APIs, such as a gateway's."""
    git_token: Secret | None = None
    """For repositories on `git_token_host` that have no password of their own."""
    git_token_host: Annotated[str, pattern_validator(r"[\w.-]+(:\d+)?", "a host name")] = "github.com"
    """The only host that gets `git_token`."""
    pipeline_type: Literal["local", "cloud"] | None = None
    """Where steps run. By default on the minion, unless the account has step pipelines."""
    agent_jobs: bool = False
    """Let `bootstrap` also make the cloud jobs that run the agent's own image."""
    tool: (
        Annotated[str, pattern_validator(r"tofu|terraform|/.+", "tofu, terraform or an absolute path")] | None
    ) = None
    """By default `terraform` if it is installed, and otherwise `tofu`."""
    env: dict[Variable, Secret] = {}
    """Further variables for the tool."""
    kubeconfig: FilePath | None = None
    """For `argocd-apps` steps. By default the cloud gives access to `kubernetes_cluster_name`."""
    allow_parallel: bool = True
    """Run steps at once where their tags show no dependency."""
    max_parallel: Annotated[int, Field(ge=1, le=64)] = 4
    """How many steps at once."""
    timeouts: Timeouts = Field(default_factory=Timeouts)
    update_schedule: UpdateSchedule | None = None

    @model_validator(mode="after")
    def _one_cloud(self) -> Settings:
        aws = ("region", "account_id", "role_arn", "aws_profile", "aws_access_key_id")
        google = ("location", "zone", "google_application_credentials_json")
        for key in aws:
            if self.project_id and getattr(self, key):
                raise ValueError(f"{key} is for AWS, but project_id selects Google Cloud.")
        for key in google:
            if not self.project_id and getattr(self, key):
                raise ValueError(f"{key} needs project_id.")
        if self.project_id and not (self.location and self.zone):
            raise ValueError("project_id needs location and zone.")
        if bool(self.aws_access_key_id) != bool(self.aws_secret_access_key):
            raise ValueError("give both aws_access_key_id and aws_secret_access_key, or neither.")
        if self.config and self.config_root:
            raise ValueError("config_root is for an inline config. A file's folders lie beside it.")
        return self
