"""Models the Infralib Agent's config file: its sources, steps, modules and provider settings."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from saltext_estate.core.config import validation
from saltext_estate.core.config.validation import Model
from saltext_estate.infralib.templating import goyaml

from . import versions

Command = Literal["run", "update"]  # the two commands that a step has approval rules for
Approve = Literal["minor", "major", "never", "always", "force", "reject"]
ManualApprove = Literal["always", "changes", "removes", "never", "reject"]


def _pattern_validator(pattern: str, description: str) -> BeforeValidator:
    return BeforeValidator(
        lambda value: validation.pattern_parser(pattern, description)(goyaml.as_written(value))
    )


def _join_ids(value: object) -> object:
    if not isinstance(value, list):
        return value
    return ",".join(validation.parse_text(goyaml.as_written(item)) for item in value)


# From a config file, these types get a number such as 1.10 as it was written. Pillar has lost that already.
Text = Annotated[str, BeforeValidator(lambda value: validation.parse_text(goyaml.as_written(value)))]
Texts = Annotated[list[Text], BeforeValidator(validation.wrap_in_list)]
Secret = Annotated[validation.Secret, BeforeValidator(goyaml.as_written)]
Ids = Annotated[Text, BeforeValidator(_join_ids)]
Inputs = Annotated[dict[Any, Any], AfterValidator(goyaml.require_exact_numbers)]
Name = Annotated[str, _pattern_validator(r"[A-Za-z0-9_][A-Za-z0-9_-]*", "letters, digits, - and _")]
Line = Annotated[
    str, _pattern_validator(r"[^\x00-\x1f-][^\x00-\x1f]*", "one line that does not start with -")
]
Prefix = Annotated[str, _pattern_validator(r"[A-Za-z0-9][A-Za-z0-9-]*", "letters, digits and -")]


class AgentModel(Model):
    """A part of the agent's config. As with the agent, a key with no value counts as absent."""

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {key: item for key, item in value.items() if item not in (None, "")}


def _check_release(version: str | None) -> None:
    if version not in (None, versions.STABLE) and not versions.parse(version):
        raise ValueError(f"version {version} is neither stable nor a release such as v1.2.3.")


def _check_login(username: str | None, password: SecretStr | None, prefix: str = "") -> None:
    if bool(username) != bool(password):
        raise ValueError(f"give both {prefix}username and {prefix}password, or neither.")


class Source(AgentModel):
    """A repository of modules."""

    url: Line
    """An `https://` git URL, or a folder on the minion."""
    version: Line | None = None
    """The highest release to use. By default `stable`, the newest."""
    force_version: bool = False
    """Use `version`, which may then be any branch or tag, for every module."""
    include: Texts = []
    """The only modules to take from this source."""
    exclude: Texts = []
    """Modules never to take from this source."""
    username: Text | None = None
    """The user name for git."""
    password: Secret | None = None
    """The password or token for git."""
    insecure: bool = False
    """Do not verify the server's certificate."""
    ca_file: Text | None = None
    """A file that must exist in `ca-certificates`. Every file there is trusted."""
    repo_path: Text | None = None
    """Ignored: clones are kept in the minion's cache."""

    @property
    def is_local(self) -> bool:
        """Whether the source is a folder on the minion, and not a git URL."""
        return not self.url.startswith(("http:", "https:"))

    @property
    def forced_ref(self) -> str | None:
        """The one ref that all its modules use, or None if they follow the source's releases."""
        return "local" if self.is_local else self.version if self.force_version else None

    @model_validator(mode="after")
    def _check_combination(self) -> Source:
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
        _check_release(None if self.forced_ref else self.version)
        _check_login(self.username, self.password)
        return self


class IgnoreTags(AgentModel):
    """AWS tags that Terraform leaves alone."""

    key_prefixes: Texts = []
    """Prefixes of tag keys, added to those in the source's provider file."""
    keys: Texts = []
    """Tag keys, added to those in the source's provider file."""


class DefaultTags(AgentModel):
    """AWS tags for every resource."""

    tags: dict[Text, Text] = {}
    """Merged over the tags in the source's provider file."""


class AwsProvider(AgentModel):
    """Settings that are added to each `aws` provider."""

    ignore_tags: IgnoreTags = Field(default_factory=IgnoreTags)
    default_tags: DefaultTags = Field(default_factory=DefaultTags)
    endpoints: dict[Name, Text] = {}
    """Custom endpoint URLs, by AWS service."""


class KubernetesProvider(AgentModel):
    """Settings that are added to the `kubernetes` provider."""

    ignore_annotations: Texts = []
    """Annotations to leave alone, added to those in the source's provider file."""
    ignore_labels: Texts = []
    """Labels to leave alone, added to those in the source's provider file."""


class Provider(AgentModel):
    """Settings for `provider.tf`. A key that a step sets replaces the same top-level key."""

    inputs: Inputs = {}
    """Defaults for the provider files' variables."""
    aws: AwsProvider = Field(default_factory=AwsProvider)
    kubernetes: KubernetesProvider = Field(default_factory=KubernetesProvider)


class Vpc(AgentModel):
    """The network that a cloud pipeline runs in. It does not apply to steps that run on the minion."""

    attach: bool | None = None
    """Run in the VPC. By default, only `argocd-apps` steps do."""
    id: Text | None = None
    """The VPC. By default, from the `vpc` module."""
    subnet_ids: Ids | None = None
    """The subnets. By default, from the `vpc` module."""
    security_group_ids: Ids | None = None
    """The security groups. By default, from the `vpc` module."""


class Module(AgentModel):
    """A Terraform module or an Argo CD application."""

    name: Name
    """A name that is unique within its step."""
    source: Line
    """A module in a source, such as `aws/vpc`, or an external one that starts with `git::` or `git@`."""
    version: Line | None = None
    """The highest release to use. For an external module, any git ref."""
    default_module: bool = False
    """Choose this module when a tag names a type that several modules have."""
    http_username: Text | None = None
    """The git user name for an external module."""
    http_password: Secret | None = None
    """The git password or token for an external module."""
    inputs: Inputs | None = None
    """The module's variables or Helm values. By default, from `config/STEP/MODULE.yaml`."""

    @property
    def is_external(self) -> bool:
        """Whether the module has a git address of its own, and so is in none of the sources."""
        return self.source.startswith(("git::", "git@"))

    @property
    def type(self) -> str:
        """The name by which tags such as ``toutput`` find it: ``vpc`` for the source ``aws/vpc``."""
        if self.is_external:
            return self.source.partition("?")[0].rstrip("/").rpartition("/")[2].removesuffix(".git")
        return self.source.split("/", 1)[-1]

    @model_validator(mode="after")
    def _check_combination(self) -> Module:
        if self.is_external and not self.version:
            raise ValueError("an external module needs a version.")
        if re.match(r"git::https?://[^/]*:[^/]*@", self.source):
            raise ValueError("source holds a password. Use http_username and http_password.")
        if not self.is_external and not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)*", self.source):
            raise ValueError("source needs to be like aws/vpc, or to start with git:: or git@.")
        _check_release(None if self.is_external else self.version)
        _check_login(self.http_username, self.http_password, "http_")
        return self


class Step(AgentModel):
    """Modules that are planned and applied together."""

    name: Name
    """A name that is unique within the config."""
    type: Literal["terraform", "argocd-apps"]
    """Whether its modules are Terraform modules or Argo CD applications."""
    approve: Approve | None = None
    """Which plans need a person's approval. By default `always`."""
    manual_approve_run: ManualApprove | None = None
    """Which plans of a `run` need approval, instead of `approve`. By default `changes`."""
    manual_approve_update: ManualApprove | None = None
    """Which plans of an `update` need approval, instead of `approve`. By default `removes`."""
    base_image_source: Text | None = None
    """The image that the step's cloud pipeline runs."""
    base_image_version: Text | None = None
    """The tag of that image."""
    vpc: Vpc = Field(default_factory=Vpc)
    kubernetes_cluster_name: Text | None = None
    """The cluster of an `argocd-apps` step. By default, from the `eks` or `gke` module."""
    argocd_namespace: Text = "argocd"
    """The namespace that the Applications are created in."""
    repo_url: Text | None = None
    """Fills `{{codeRepoSSHUrl}}` in a module's `argo-apps.yaml`."""
    provider: Provider = Field(default_factory=Provider)
    modules: list[Module] = []
    """The step's modules, in order."""

    @property
    def is_apps(self) -> bool:
        """Whether the modules are Argo CD applications, and not Terraform modules."""
        return self.type == "argocd-apps"

    def module_folder(self, module: Module) -> str:
        """Return the folder of one of this step's modules in its source."""
        return f"modules/k8s/{module.source}" if self.is_apps else f"modules/{module.source}"

    @model_validator(mode="after")
    def _check_combination(self) -> Step:
        if self.approve and (self.manual_approve_run or self.manual_approve_update):
            raise ValueError("give approve or the manual_approve keys, but not both.")
        if self.name in ("agent-run", "agent-update"):
            raise ValueError(f"the name {self.name} is reserved for the agent's own job.")
        return self


class Schedule(AgentModel):
    """The agent's cloud schedule."""

    update_cron: Text | None = None
    """Ignored: use `update_schedule`."""


class Config(AgentModel):
    """The Infralib Agent's config: where modules come from, and the steps that apply them."""

    prefix: Prefix | None = None
    """The start of every name. It is lower-cased, and shortened to 10 characters."""
    sources: list[Source] = []
    """The repositories of modules, in order of preference."""
    steps: list[Step] = []
    """The steps, in order."""
    provider: Provider = Field(default_factory=Provider)
    enable_opentofu: bool = False
    """Use `tofu`, even where `terraform` is installed."""
    agent_version: Text | None = None
    """The version of the agent's image, for its own cloud jobs."""
    base_image_source: Text | None = None
    """The image that cloud pipelines run, unless a step names another."""
    base_image_version: Text | None = None
    """The tag of that image."""
    schedule: Schedule = Field(default_factory=Schedule)
    destinations: list[dict[Text, Any]] = []
    """Accepted, but no files are pushed there."""
    notifications: list[dict[Text, Any]] = []
    """Accepted, but no messages are sent."""
