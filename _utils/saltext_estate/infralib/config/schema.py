"""The agent's config."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from saltext_estate.core.config import validation
from saltext_estate.core.config.validation import Model
from saltext_estate.infralib.templating import goyaml

from . import versions

Approve = Literal["minor", "major", "never", "always", "force", "reject"]
ManualApprove = Literal["always", "changes", "removes", "never", "reject"]


def _typed(value: object) -> object:
    """A config file keeps ``1.10`` as it was typed. Pillar has lost that already."""
    return getattr(value, "text", value)


def _shaped(pattern: str, need: str) -> BeforeValidator:
    return BeforeValidator(lambda value: validation.pattern_parser(pattern, need)(_typed(value)))


def _ids(value: object) -> object:
    return (
        ",".join(validation.parse_text(_typed(item)) for item in value) if isinstance(value, list) else value
    )


Text = Annotated[str, BeforeValidator(lambda value: validation.parse_text(_typed(value)))]
Texts = Annotated[list[Text], BeforeValidator(validation.wrap_in_list)]
Secret = Annotated[validation.Secret, BeforeValidator(_typed)]
Ids = Annotated[Text, BeforeValidator(_ids)]
Inputs = Annotated[dict[Any, Any], AfterValidator(goyaml.exact)]
Name = Annotated[str, _shaped(r"[A-Za-z0-9_][A-Za-z0-9_-]*", "letters, digits, - and _")]
Line = Annotated[str, _shaped(r"[^\x00-\x1f-][^\x00-\x1f]*", "one line that does not start with -")]
Prefix = Annotated[str, _shaped(r"[A-Za-z0-9][A-Za-z0-9-]*", "letters, digits and -")]


class Part(Model):
    """To the agent, a key with no value is not there."""

    @model_validator(mode="before")
    @classmethod
    def _given(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {key: item for key, item in value.items() if item not in (None, "")}


def _check_release(version: str | None) -> None:
    if version not in (None, versions.STABLE) and not versions.parse(version):
        raise ValueError(f"version {version} is neither stable nor a release such as v1.2.3.")


def _check_login(username: str | None, password: SecretStr | None, prefix: str = "") -> None:
    if bool(username) != bool(password):
        raise ValueError(f"give both {prefix}username and {prefix}password, or neither.")


class Source(Part):
    """A repository of modules."""

    url: Line
    """An `https://` git URL, or a folder on the minion."""
    version: Line | None = None
    """The highest release to use. By default `stable`, the newest."""
    force_version: bool = False
    """Use `version`, which may then be any branch or tag, for every module."""
    include: Texts = []
    """The only modules to take from here."""
    exclude: Texts = []
    """Modules never to take from here."""
    username: Text | None = None
    """For git."""
    password: Secret | None = None
    """For git."""
    insecure: bool = False
    """Do not verify the server's certificate."""
    ca_file: Text | None = None
    """A file that must be in `ca-certificates`, all of which are trusted."""
    repo_path: Text | None = None
    """Not used: clones are kept in the minion's cache."""

    @property
    def is_local(self) -> bool:
        return not self.url.startswith(("http:", "https:"))

    @property
    def forced(self) -> str | None:
        return "local" if self.is_local else self.version if self.force_version else None

    @model_validator(mode="after")
    def _sound(self) -> Source:
        if self.url.startswith("oci:"):
            raise ValueError("oci:// sources are not supported. Give the git URL.")
        if self.is_local and not self.url.startswith("/"):
            raise ValueError("url needs to start with https://, or to be an absolute path.")
        if re.match(r"https?://[^/]*:[^/]*@", self.url):
            raise ValueError("url holds a password, which would be stored. Use username and password.")
        if self.include and self.exclude:
            raise ValueError("give include or exclude, but not both.")
        if self.force_version and not self.version:
            raise ValueError("force_version needs a version.")
        _check_release(None if self.forced else self.version)
        _check_login(self.username, self.password)
        return self


class IgnoreTags(Part):
    """Tags that Terraform leaves alone."""

    key_prefixes: Texts = []
    """Added to the source's."""
    keys: Texts = []
    """Added to the source's."""


class DefaultTags(Part):
    """Tags for every resource."""

    tags: dict[Text, Text] = {}
    """Merged over the source's."""


class AwsProvider(Part):
    """Added to each `aws` provider."""

    ignore_tags: IgnoreTags = Field(default_factory=IgnoreTags)
    default_tags: DefaultTags = Field(default_factory=DefaultTags)
    endpoints: dict[Name, Text] = {}
    """URLs by service."""


class KubernetesProvider(Part):
    """Added to the `kubernetes` provider."""

    ignore_annotations: Texts = []
    """Added to the source's."""
    ignore_labels: Texts = []
    """Added to the source's."""


class Provider(Part):
    """Settings for `provider.tf`. What a step gives replaces the same key at the top."""

    inputs: Inputs = {}
    """Defaults for the provider files' variables."""
    aws: AwsProvider = Field(default_factory=AwsProvider)
    kubernetes: KubernetesProvider = Field(default_factory=KubernetesProvider)


class Vpc(Part):
    """Where a cloud pipeline runs. The local executor runs where the minion is."""

    attach: bool | None = None
    """By default only for `argocd-apps`."""
    id: Text | None = None
    """By default from the `vpc` module."""
    subnet_ids: Ids | None = None
    """By default from the `vpc` module."""
    security_group_ids: Ids | None = None
    """By default from the `vpc` module."""


class Module(Part):
    """A Terraform module or an application."""

    name: Name
    """Unique within its step."""
    source: Line
    """Such as `aws/vpc`. Starting with `git::` or `git@`, it is external."""
    version: Line | None = None
    """The highest release to use. For an external module, any git ref."""
    default_module: bool = False
    """Wins when a tag names a type that several modules have."""
    http_username: Text | None = None
    """For an external module."""
    http_password: Secret | None = None
    """For an external module."""
    inputs: Inputs | None = None
    """By default from `config/STEP/MODULE.yaml`."""

    @property
    def is_external(self) -> bool:
        return self.source.startswith(("git::", "git@"))

    @property
    def type(self) -> str:
        if self.is_external:
            return self.source.partition("?")[0].rstrip("/").rpartition("/")[2].removesuffix(".git")
        return self.source.split("/", 1)[-1]

    @model_validator(mode="after")
    def _sound(self) -> Module:
        if self.is_external and not self.version:
            raise ValueError("an external module needs a version.")
        if re.match(r"git::https?://[^/]*:[^/]*@", self.source):
            raise ValueError("source holds a password. Use http_username and http_password.")
        if not self.is_external and not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)*", self.source):
            raise ValueError("source needs to be like aws/vpc, or to start with git:: or git@.")
        _check_release(None if self.is_external else self.version)
        _check_login(self.http_username, self.http_password, "http_")
        return self


class Step(Part):
    """Modules that are planned and applied together."""

    name: Name
    """Unique."""
    type: Literal["terraform", "argocd-apps"]
    """What its modules are."""
    approve: Approve | None = None
    """Which plans need a person. By default `always`."""
    manual_approve_run: ManualApprove | None = None
    """Instead of `approve`, for `run`. By default `changes`."""
    manual_approve_update: ManualApprove | None = None
    """Instead of `approve`, for `update`. By default `removes`."""
    base_image_source: Text | None = None
    """For cloud pipelines."""
    base_image_version: Text | None = None
    """For cloud pipelines."""
    vpc: Vpc = Field(default_factory=Vpc)
    kubernetes_cluster_name: Text | None = None
    """By default from the `eks` or `gke` module."""
    argocd_namespace: Text = "argocd"
    """Where the Applications go."""
    repo_url: Text | None = None
    """Fills `{{codeRepoSSHUrl}}` in a module's `argo-apps.yaml`."""
    provider: Provider = Field(default_factory=Provider)
    modules: list[Module] = []
    """In order."""

    @property
    def is_apps(self) -> bool:
        return self.type == "argocd-apps"

    def folder_of(self, module: Module) -> str:
        return f"modules/k8s/{module.source}" if self.is_apps else f"modules/{module.source}"

    @model_validator(mode="after")
    def _sound(self) -> Step:
        if self.approve and (self.manual_approve_run or self.manual_approve_update):
            raise ValueError("give approve or the manual_approve keys, but not both.")
        if self.name in ("agent-run", "agent-update"):
            raise ValueError(f"the name {self.name} is that of the agent's own job.")
        return self


class Schedule(Part):
    """The agent's cloud schedule."""

    update_cron: Text | None = None
    """Not used: see `update_schedule`."""


class Config(Part):
    prefix: Prefix | None = None
    """Starts every name. Lower-cased, and cut to 10 characters."""
    sources: list[Source] = []
    """In order of preference."""
    steps: list[Step] = []
    """In order."""
    provider: Provider = Field(default_factory=Provider)
    enable_opentofu: bool = False
    """Use `tofu`, even where `terraform` is installed."""
    agent_version: Text | None = None
    """For the agent's own cloud jobs."""
    base_image_source: Text | None = None
    """For cloud pipelines."""
    base_image_version: Text | None = None
    """For cloud pipelines."""
    schedule: Schedule = Field(default_factory=Schedule)
    destinations: list[dict[Text, Any]] = []
    """Kept, but no files are pushed there."""
    notifications: list[dict[Text, Any]] = []
    """Kept, but no messages are sent."""
