"""Models the Infralib Agent's config file: its sources, steps, modules and provider settings."""

from __future__ import annotations

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, model_validator

from . import cron, versions
from .fields import AgentModel, Ids, Inputs, Line, Name, Prefix, Secret, Text, Texts, check_login
from .reporting import Destination, Notification

OCI_SCHEME = "oci://"

Command = Literal["run", "update"]  # the two commands that a step has approval rules for
Approve = Literal["minor", "major", "never", "always", "force", "reject"]
ManualApprove = Literal["always", "changes", "removes", "never", "reject"]

_OCI_URL = re.compile(rf"{OCI_SCHEME}[\w.-]+(:\d+)?(/[a-z0-9][a-z0-9._-]*)+/?", re.ASCII)
_OFFICIAL_URL = re.compile(
    r"(https://github\.com|oci://public\.ecr\.aws|oci://ghcr\.io)/entigolabs/entigo-infralib-release\b"
)


def _check_release(version: str | None) -> None:
    if version not in (None, versions.STABLE) and not versions.parse(version):
        raise ValueError(f"version {version} is neither stable nor a release such as v1.2.3.")


class Source(AgentModel):
    """A repository of modules."""

    url: Line
    """An `https://` git URL, an `oci://` URL, or a folder on the minion."""
    version: Line | None = None
    """The highest release to use. By default `stable`, the newest."""
    force_version: bool = False
    """Use `version`, which may then be any branch, tag or OCI digest, for every module."""
    include: Texts = []
    """The only modules to take from this source."""
    exclude: Texts = []
    """Modules never to take from this source."""
    username: Text | None = None
    """The user name for git or the registry."""
    password: Secret | None = None
    """The password or token for git or the registry."""
    insecure: bool = False
    """Do not verify a git server's certificate."""
    ca_file: Text | None = None
    """A file that must exist in `ca-certificates`. Every file there is trusted."""
    repo_path: Text | None = None
    """Has no effect, and gets a warning: clones are kept in the minion's cache."""
    use_oci_digests: bool = False
    """Name each Terraform module of an OCI source by its digest, and not by its tag."""
    verify_signature: bool = False
    """Refused if it is true, since signatures are not verified."""

    @property
    def is_oci(self) -> bool:
        """Whether the source is in an OCI registry."""
        return self.url.startswith(OCI_SCHEME)

    @property
    def is_git(self) -> bool:
        """Whether the source is a git repository."""
        return self.url.startswith(("http:", "https:"))

    @property
    def is_local(self) -> bool:
        """Whether the source is a folder on the minion."""
        return not (self.is_git or self.is_oci)

    @property
    def is_official(self) -> bool:
        """Whether the source is Entigo's own, with whose releases the base images are released."""
        return bool(_OFFICIAL_URL.match(self.url))

    @property
    def forced_ref(self) -> str | None:
        """The one ref that all its modules use, or None if they follow the source's releases."""
        return "local" if self.is_local else self.version if self.force_version else None

    @model_validator(mode="after")
    def _check_combination(self) -> Source:
        if self.is_local and not self.url.startswith(("/", "./", "../")):
            raise ValueError("url needs to start with https://, oci://, /, ./ or ../.")
        if re.match(r"\w+://[^/]*:[^/]*@", self.url):
            raise ValueError("url holds a password, which would be stored. Use username and password.")
        if self.is_oci and not _OCI_URL.fullmatch(self.url):
            raise ValueError("url needs to be like oci://HOST/PATH, in lower case and without a tag.")
        if self.is_oci and self.insecure:
            raise ValueError("OpenTofu always verifies a registry. Use ca_file instead of insecure.")
        if self.use_oci_digests and not self.is_oci:
            raise ValueError("use_oci_digests needs an oci:// url.")
        if self.verify_signature:
            raise ValueError(
                "verify_signature is not supported. Verify a release with cosign, and then give its digest "
                "as version, with force_version."
            )
        if self.include and self.exclude:
            raise ValueError("give include or exclude, but not both.")
        if self.force_version and not self.version:
            raise ValueError("force_version needs a version.")
        _check_release(None if self.forced_ref else self.version)
        check_login(self.username, self.password)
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
        check_login(self.http_username, self.http_password, "http_")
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
    """When `infralib.update` runs by itself."""

    update_cron: Annotated[Text, AfterValidator(cron.check)] | None = None
    """A cron expression in UTC, with five fields or with the six of AWS. `update_schedule` overrides it."""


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
    """Use `tofu`, even where `terraform` is installed. A source in an OCI registry implies this."""
    use_oci_proxy: bool = False
    """Fetch modules from Entigo's registries through the config's `ecr-proxy` or `gar-proxy` module."""
    agent_version: Text | None = None
    """The version of the agent's image, for its own cloud jobs."""
    base_image_source: Text | None = None
    """The image that cloud pipelines run, unless a step names another."""
    base_image_version: Text | None = None
    """The tag of that image."""
    schedule: Schedule = Field(default_factory=Schedule)
    destinations: list[Destination] = []
    """The git repositories that get a copy of each step's files."""
    notifications: list[Notification] = []
    """The chats that are told of runs."""

    @property
    def uses_opentofu(self) -> bool:
        """Whether the config needs OpenTofu. Terraform cannot fetch a module from an OCI registry."""
        return self.enable_opentofu or any(source.is_oci for source in self.sources)

    @property
    def chooses_tool(self) -> bool:
        """Whether ``enable_opentofu`` is written out. Agents differ in its default."""
        return "enable_opentofu" in self.model_fields_set
