"""Pillar ``k8s_bringup``: the playbook's variables, then our own."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from saltext_estate.core.config.validation import (
    FilePath,
    Model,
    Seconds,
    Secret,
    Text,
    Texts,
    pattern_validator,
    wrap_in_list,
)
from saltext_estate.core.waves.config import Wave, Waves

from .fields import (
    Address,
    DnsLabel,
    Endpoint,
    HostWithPath,
    Line,
    NodeName,
    ProxyUrl,
    Source,
    SubjectAltName,
    Subnet,
)

PUBLIC_REGISTRIES = ("k8s.gcr.io", "gcr.io", "quay.io", "docker.io")

Kind = Literal[
    "InitConfiguration",
    "ClusterConfiguration",
    "KubeletConfiguration",
    "KubeProxyConfiguration",
    "JoinConfiguration",
]
_Lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
_Listed = BeforeValidator(wrap_in_list)


def _shorthand(key: str) -> Any:
    """Lets text stand for a mapping with just ``key``."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


class Registry(Model):
    """Where a public registry's images come from instead."""

    url: HostWithPath | None = None
    """A host, with any port and path. Empty means the public registry."""

    @model_validator(mode="before")
    @classmethod
    def _empty(cls, value: Any) -> Any:
        return {} if value in (None, {"url": ""}) else value


class Oidc(Model):
    """The API server's OpenID Connect provider."""

    client_id: Line
    """The client that tokens must be issued for."""
    issuer_url: Annotated[str, pattern_validator(r"https://[^\s?#@]+", "an https:// URL with no query")]
    """The provider's URL."""
    username_claim: Line
    """The claim that names the user."""


class Manifest(Model):
    """A file of Kubernetes objects."""

    source: Source
    """A path on the host, or `salt://`."""
    template: Literal["jinja"] | None = None
    """With `jinja`, the file is rendered with `addresses` and `registries`."""
    namespace: DnsLabel | None = None
    """For objects that need a namespace and name none."""


class Repository(Model):
    """A Helm repository."""

    url: Annotated[
        str, pattern_validator(r"https?://[^\s@]+", "an http:// or https:// URL with no password in it")
    ]
    """Its address."""
    username: Line | None = None
    """Needs `password`."""
    password: Secret | None = None
    """Needs `username`."""
    ca_file: FilePath | None = None
    """The CA that its certificate is checked against, if not the system's."""

    @model_validator(mode="after")
    def _both(self) -> Repository:
        if bool(self.username) != bool(self.password):
            raise ValueError("give both username and password, or neither.")
        return self


class Release(Model):
    """A Helm release."""

    chart: Annotated[
        str, pattern_validator(r"[\w/][^\s@]*", "REPOSITORY/NAME, a URL, an absolute path or salt://")
    ]
    """`REPOSITORY/NAME`, an `oci://` or `https://` URL, a path on the host, or a `salt://` archive."""
    version: (
        Annotated[str, pattern_validator(r"v?\d+\.\d+\.\d+[\w.+-]*", "one exact version, such as 1.2.3")]
        | None
    ) = None
    """Without it the newest is installed, and then kept."""
    namespace: DnsLabel = "default"
    """Made if it is missing."""
    values: dict[Text, Any] = {}
    """Any text among them may be an `sdb://` address."""
    show_changes: bool = False
    """Report old and new text in `values`, except for secrets. Otherwise all text is masked."""

    @property
    def is_archive(self) -> bool:
        return self.chart.startswith(("/", "salt://", "http://", "https://"))

    @model_validator(mode="after")
    def _one_version(self) -> Release:
        if self.version and self.is_archive:
            raise ValueError("this chart has just one version, so remove the key version.")
        return self


class Helm(Model):
    """Helm's repositories and releases. Those not named are left alone."""

    repositories: dict[
        Annotated[str, pattern_validator(r"\w[\w.-]*", "a name")], Annotated[Repository, _shorthand("url")]
    ] = {}
    """By name. Each is a mapping, or just its URL."""
    releases: dict[DnsLabel, Annotated[Release, _shorthand("chart")]] = {}
    """By name, in the order to install them. Each is a mapping, or just its chart."""


class Selector(Model):
    """Pods that must be Ready."""

    selector: Line
    """Labels, as for `kubectl -l`."""
    namespace: DnsLabel = "kube-system"
    """Where the pods are."""


class Timeouts(Model):
    """Deadlines, in seconds."""

    control_plane: Seconds = 600
    """For `kubeadm`, and for a control plane that restarts."""
    api: Seconds = 60
    """For an API server that is away or busy."""
    images: Seconds = 1800
    """For one image archive."""
    helm: Seconds = 600
    """For a release to be ready."""
    online: Seconds = 150
    """For StarlingX to show the host as online."""


class RunSettings(Waves):
    """For `salt-run k8s_bringup.run`, which reads it from the master's pillar."""

    controller: Text
    """The controller's minion id. Any other minion with this key in its pillar is a worker."""
    waves: list[Wave] = []
    """The nodes to join, in order. Each is a mapping, or just its hosts."""
    timeout: Seconds = 3600
    """Seconds for one job on a batch."""
    token_ttl: Annotated[Seconds, Field(ge=60)] = 900
    """Seconds after which a join token expires, if a killed run could not revoke it."""


class PlaybookVariables(Model):
    system_mode: Annotated[Literal["simplex", "duplex", "duplex-direct"], _Lower] = "simplex"
    """Simplex runs one CoreDNS. A StarlingX of type Standard is always duplex."""
    distributed_cloud_role: Literal["none", "systemcontroller", "subcloud"] = "none"
    """Checked and recorded, for other roles."""
    timezone: Annotated[str, pattern_validator(r"[\w+-]+(/[\w+-]+)*", "a zone such as Europe/Tallinn")] = (
        "UTC"
    )
    """Checked and recorded, for other roles."""
    dns_servers: Annotated[list[Address], Field(min_length=1, max_length=3), _Listed] = ["8.8.8.8", "8.8.4.4"]
    """Checked and recorded, for other roles."""
    management_dynamic_address_allocation: bool = True
    """Recorded, for other roles."""
    cluster_host_dynamic_address_allocation: bool = True
    """Recorded, for other roles."""
    pxeboot_subnet: Subnet = "169.254.202.0/24"
    """Always IPv4."""
    pxeboot_start_address: Address | None = None
    """The floating address. By default at `start_index`."""
    pxeboot_end_address: Address | None = None
    """Like every end, by default the last address but one."""
    management_subnet: Subnet = "192.168.204.0/28"
    """Its IP version is that of all but pxeboot."""
    management_start_address: Address | None = None
    """The floating address, which four more follow. By default at `start_index`."""
    management_end_address: Address | None = None
    """The end of the range."""
    cluster_host_subnet: Subnet = "192.168.206.0/24"
    """The network of the nodes."""
    cluster_host_start_address: Address | None = None
    """The floating address, which the controllers' follow. By default at `start_index`."""
    cluster_host_end_address: Address | None = None
    """The end of the range."""
    cluster_pod_subnet: Subnet = "172.16.0.0/16"
    """The network of the pods."""
    cluster_pod_start_address: Address | None = None
    """The start of the range."""
    cluster_pod_end_address: Address | None = None
    """The end of the range."""
    cluster_service_subnet: Subnet = "10.96.0.0/12"
    """The network of the services."""
    cluster_service_start_address: Address | None = None
    """The start of the range."""
    cluster_service_end_address: Address | None = None
    """The end of the range."""
    external_oam_subnet: Subnet = "10.10.10.0/24"
    """The network that operators come from."""
    external_oam_start_address: Address | None = None
    """The start of the range."""
    external_oam_end_address: Address | None = None
    """The end of the range."""
    external_oam_gateway_address: Address = "10.10.10.1"
    """In the OAM subnet."""
    external_oam_floating_address: Address = "10.10.10.2"
    """In the OAM subnet."""
    external_oam_node_0_address: Address | None = None
    """By default the floating address plus 1."""
    external_oam_node_1_address: Address | None = None
    """By default the floating address plus 2."""
    management_multicast_subnet: Subnet = "239.1.1.0/28"
    """A multicast subnet."""
    management_multicast_start_address: Address | None = None
    """The start of the range."""
    management_multicast_end_address: Address | None = None
    """The end of the range."""
    docker_http_proxy: ProxyUrl | None = None
    """For the container runtime and Helm. A secret."""
    docker_https_proxy: ProxyUrl | None = None
    """For the container runtime and Helm. A secret."""
    docker_no_proxy: Annotated[list[HostWithPath], _Listed] = []
    """Hosts to reach directly, besides the controller's own."""
    docker_registries: dict[Text, Registry] = {}
    """By public registry. `k8s.gcr.io` has kubeadm's images. `unified` is for all, `defaults` for others."""
    is_secure_registry: bool = True
    """With `false`, the runtime does not verify the `unified` registry."""
    docker_images_archive_source: Source | None = None
    """A folder of `*.tar` image archives, on the host or under `salt://`."""
    images_dir: FilePath | None = None
    """Where `salt://` archives wait while they are loaded. By default in the minion's cache."""
    apiserver_cert_sans: Annotated[list[SubjectAltName], _Listed] = []
    """Further names and addresses for the API server's certificate."""
    k8s_root_ca_cert: Source | None = None
    """The cluster's CA, in PEM. By default kubeadm makes one."""
    k8s_root_ca_key: Source | None = None
    """Its key, in PEM and not encrypted."""
    ssl_ca_cert: Source | None = None
    """Checked, for the role that installs it."""
    apiserver_oidc: Oidc | None = None
    pods_wait_time: Seconds = 120
    """The longest wait for pods to be Ready and rollouts to finish."""


class BringupConfig(PlaybookVariables):
    """A Kubernetes controller, or a node that joins one."""

    profile: Literal["kubeadm", "starlingx"] = "kubeadm"
    """`kubeadm` is for any Linux host."""
    role: Literal["controller", "worker"] | None = None
    """By default a controller, unless `run:controller` names another minion."""
    start_index: Literal[1, 2] = 2
    """Where the pxeboot, management and cluster host ranges start: 2 as in 2019, or 1 as today."""
    manage_loopback: bool | None = None
    """Put the derived addresses on `lo`. By default only on StarlingX."""
    manage_resolver: bool | None = None
    """Make the management floating address the first name server. By default only on StarlingX."""
    node_name: NodeName | None = None
    """By default the host name; on StarlingX `controller-0`."""
    advertise_address: Address | None = None
    """The node's address. By default controller-0's cluster host address, or else the default route's."""
    control_plane_endpoint: Endpoint | None = None
    """Where clients find the API server. By default the cluster floating address, or else the node's."""
    kubernetes_version: (
        Annotated[str, pattern_validator(r"v?1\.\d+\.\d+[\w.+-]*", "a version such as 1.34.3")] | None
    ) = None
    """For a new cluster; by default kubeadm's own. A running cluster is never upgraded."""
    container_runtime: Literal["containerd", "docker"] = "containerd"
    """Docker needs cri-dockerd."""
    kubeadm_config: dict[Kind, dict[Text, Any]] = {}
    """By kind, merged over the generated documents. Arguments merge by name, and null removes a key."""
    sysctls: dict[
        Annotated[str, pattern_validator(r"\w+(\.[\w-]+)+", "a name such as vm.swappiness")], Line | None
    ] = {}
    """Merged over the usual ones. Null leaves one alone."""
    manifests: Annotated[list[Annotated[Manifest, _shorthand("source")]], _Listed] = []
    """The CNI and add-ons, in order. Each is a mapping, or just its source."""
    schedule_on_controller: bool = True
    """With `false`, the control plane keeps its taint."""
    helm: Helm = Field(default_factory=Helm)
    pod_selectors: Annotated[list[Annotated[Selector, _shorthand("selector")]], _Listed] = []
    """Further pods to wait for. Each is a mapping, or just its selector."""
    allow_rebuild: bool | Texts = False
    """The `rebuild_id` from `k8s_bringup.plan`, to destroy the cluster for that change; `true` for any."""
    adopt: bool = False
    """Take over a cluster of one controller that something else made, replacing its kubeadm settings."""
    state_dir: FilePath = "/var/lib/saltext-estate/k8s_bringup"
    """For the record and backups, and outside StarlingX for the last-config file and the completed flag."""
    timeouts: Timeouts = Field(default_factory=Timeouts)
    run: RunSettings | None = None

    @property
    def starlingx(self) -> bool:
        return self.profile == "starlingx"

    @property
    def loopback(self) -> bool:
        return self.starlingx if self.manage_loopback is None else self.manage_loopback

    @property
    def resolver(self) -> bool:
        return self.starlingx if self.manage_resolver is None else self.manage_resolver

    @property
    def registries(self) -> dict[str, str]:
        """Where each public registry's images come from."""
        urls = {name: one.url for name, one in self.docker_registries.items() if one.url}
        kubernetes = urls.get("registry.k8s.io") or urls.get("k8s.gcr.io") or "registry.k8s.io"
        found = {name: name for name in PUBLIC_REGISTRIES} | urls
        found |= dict.fromkeys(("k8s.gcr.io", "registry.k8s.io"), kubernetes)
        return {name: urls.get("unified", url) for name, url in found.items() if name != "unified"}

    @property
    def insecure_registry(self) -> str | None:
        unified = self.docker_registries.get("unified")
        return (
            unified.url.partition("/")[0] if unified and unified.url and not self.is_secure_registry else None
        )
