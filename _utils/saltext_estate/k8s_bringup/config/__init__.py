"""
The pydantic models of pillar ``k8s_bringup``: the playbook's variables, then our own keys.

The modules beside this one parse and check parts of that pillar. None of them looks at the host.
"""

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
    ProxyException,
    ProxyUrl,
    Source,
    SubjectAltName,
    Subnet,
)
from .lifecycle import LoadBalancer, Snapshots

PUBLIC_REGISTRIES = ("k8s.gcr.io", "gcr.io", "quay.io", "docker.io")

KubeadmKind = Literal[
    "InitConfiguration",
    "ClusterConfiguration",
    "KubeletConfiguration",
    "KubeProxyConfiguration",
    "JoinConfiguration",
]
_LowerCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
_OneOrMany = BeforeValidator(wrap_in_list)


def _shorthand(key: str) -> Any:
    """Return a validator that accepts a string in place of a mapping with just ``key``."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


class Registry(Model):
    """A mirror that replaces a public registry."""

    url: HostWithPath | None = None
    """The mirror's host, with an optional port and path. If empty, the public registry is used."""

    @model_validator(mode="before")
    @classmethod
    def _accept_empty(cls, value: Any) -> Any:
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
    """A path on the host, or a `salt://` address."""
    template: Literal["jinja"] | None = None
    """With `jinja`, the file is rendered with `addresses`, `registries` and `pillar`."""
    namespace: DnsLabel | None = None
    """The namespace for objects that need one and do not name one."""


class Repository(Model):
    """A Helm repository."""

    url: Annotated[
        str, pattern_validator(r"https?://[^\s@]+", "an http:// or https:// URL with no password in it")
    ]
    """The repository's URL."""
    username: Line | None = None
    """The user to log in as. Requires `password`."""
    password: Secret | None = None
    """The user's password. Requires `username`."""
    ca_file: FilePath | None = None
    """A CA file to verify the repository's certificate with, instead of the system's CAs."""

    @model_validator(mode="after")
    def _check_credentials(self) -> Repository:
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
    """The chart's exact version. If unset, the newest is installed and then kept."""
    namespace: DnsLabel = "default"
    """The release's namespace, which is created if it is missing."""
    values: dict[Text, Any] = {}
    """The chart's values. Any string may be an `sdb://` address."""
    show_changes: bool = False
    """Show old and new strings of `values` in the changes, except secrets. By default all are masked."""

    @property
    def is_archive(self) -> bool:
        """Return whether the chart is a path or a download, which has only one version."""
        return self.chart.startswith(("/", "salt://", "http://", "https://"))

    @model_validator(mode="after")
    def _check_version(self) -> Release:
        if self.version and self.is_archive:
            raise ValueError("this chart has just one version, so remove the key version.")
        return self


class Helm(Model):
    """Helm's repositories and releases. Those that pillar never listed are left alone."""

    repositories: dict[
        Annotated[str, pattern_validator(r"\w[\w.-]*", "a name")], Annotated[Repository, _shorthand("url")]
    ] = {}
    """The repositories by name. Each is a mapping, or just its URL."""
    releases: dict[DnsLabel, Annotated[Release, _shorthand("chart")]] = {}
    """The releases by name, in the order to install them. Each is a mapping, or just its chart."""


class Selector(Model):
    """Pods that must be Ready."""

    selector: Line
    """A label selector, as for `kubectl -l`."""
    namespace: DnsLabel = "kube-system"
    """The namespace of the pods."""


class Timeouts(Model):
    """Deadlines, in seconds."""

    control_plane: Seconds = 600
    """The longest wait for the control plane to restart, and for `kubeadm`, whose upgrade gets 4 times it."""
    api: Seconds = 60
    """How long to retry while the API server is unreachable or busy."""
    images: Seconds = 1800
    """The longest wait for one image archive to load."""
    helm: Seconds = 600
    """The longest wait for a release to be ready."""
    drain: Seconds = 600
    """The longest wait for a node's pods to be evicted."""
    online: Seconds = 150
    """The longest wait for StarlingX to show the host as online."""


class RunSettings(Waves):
    """The settings of `salt-run k8s_bringup.run`, which reads them from the master's pillar."""

    controller: Text | None = None
    """The minion id of the only controller. Any other minion with this key in its pillar is a worker."""
    controllers: Texts = []
    """Instead of `controller`: the minion ids of several. The first applies `manifests` and `helm`."""
    waves: list[Wave] = []
    """The waves of workers to join, in order. Each is a mapping, or just its hosts."""
    timeout: Seconds = 3600
    """The longest time for one job on a batch, in seconds."""
    token_ttl: Annotated[Seconds, Field(ge=60)] = 900
    """Seconds after which a join token expires, if a killed run could not revoke it."""

    @property
    def controller_ids(self) -> list[str]:
        """Return the minion ids of the controllers, whichever key names them."""
        return [self.controller] if self.controller else self.controllers

    @model_validator(mode="after")
    def _check_controllers(self) -> RunSettings:
        if bool(self.controller) == bool(self.controllers):
            raise ValueError("give either controller or controllers.")
        if len(set(self.controllers)) < len(self.controllers):
            raise ValueError("a minion appears twice in controllers.")
        return self


class PlaybookVariables(Model):
    """The variables of StarlingX's bootstrap playbook, under their own names."""

    system_mode: Annotated[Literal["simplex", "duplex", "duplex-direct"], _LowerCase] = "simplex"
    """Simplex runs one CoreDNS pod, and duplex two. A StarlingX of type Standard is always duplex."""
    distributed_cloud_role: Literal["none", "systemcontroller", "subcloud"] = "none"
    """Only validated and recorded. The playbook's other roles use it."""
    timezone: Annotated[str, pattern_validator(r"[\w+-]+(/[\w+-]+)*", "a zone such as Europe/Tallinn")] = (
        "UTC"
    )
    """Only validated and recorded. The playbook's other roles use it."""
    dns_servers: Annotated[list[Address], Field(min_length=1, max_length=3), _OneOrMany] = [
        "8.8.8.8",
        "8.8.4.4",
    ]
    """Only validated and recorded. The playbook's other roles use it."""
    management_dynamic_address_allocation: bool = True
    """Only recorded. The playbook's other roles use it."""
    cluster_host_dynamic_address_allocation: bool = True
    """Only recorded. The playbook's other roles use it."""
    pxeboot_subnet: Subnet = "169.254.202.0/24"
    """The network for PXE booting. It is always IPv4."""
    pxeboot_start_address: Address | None = None
    """The start of the range, and its floating address. By default it is at `start_index`."""
    pxeboot_end_address: Address | None = None
    """The end of the range. Every range ends by default at its subnet's second-to-last address."""
    management_subnet: Subnet = "192.168.204.0/28"
    """The management network. All networks except pxeboot must have the same IP version."""
    management_start_address: Address | None = None
    """The floating address, followed by four derived ones. By default it is at `start_index`."""
    management_end_address: Address | None = None
    """The end of the range."""
    cluster_host_subnet: Subnet = "192.168.206.0/24"
    """The network of the nodes."""
    cluster_host_start_address: Address | None = None
    """The floating address, followed by the two controllers' own. By default it is at `start_index`."""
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
    """The OAM network, from which operators connect."""
    external_oam_start_address: Address | None = None
    """The start of the range."""
    external_oam_end_address: Address | None = None
    """The end of the range."""
    external_oam_gateway_address: Address = "10.10.10.1"
    """The gateway, which must be in the OAM subnet."""
    external_oam_floating_address: Address = "10.10.10.2"
    """The floating address, which must be in the OAM subnet."""
    external_oam_node_0_address: Address | None = None
    """The OAM address of controller-0. By default the floating address plus 1."""
    external_oam_node_1_address: Address | None = None
    """The OAM address of controller-1. By default the floating address plus 2."""
    management_multicast_subnet: Subnet = "239.1.1.0/28"
    """The management network's multicast subnet."""
    management_multicast_start_address: Address | None = None
    """The start of the range."""
    management_multicast_end_address: Address | None = None
    """The end of the range."""
    docker_http_proxy: ProxyUrl | None = None
    """The HTTP proxy of the container runtime and Helm. It is treated as a secret."""
    docker_https_proxy: ProxyUrl | None = None
    """The HTTPS proxy of the container runtime and Helm. It is treated as a secret."""
    docker_no_proxy: Annotated[list[ProxyException], _OneOrMany] = []
    """Hosts, subnets and domains such as `.example.org` to reach without the proxy, besides this node."""
    docker_registries: dict[Text, Registry] = {}
    """Mirrors by registry (`k8s.gcr.io` for kubeadm). `unified` replaces all, `defaults` any not listed."""
    is_secure_registry: bool = True
    """With `false`, the runtime does not verify the certificate of the `unified` registry."""
    docker_images_archive_source: Source | None = None
    """A folder of `*.tar` image archives, on the host or under `salt://`."""
    images_dir: FilePath | None = None
    """The folder that `salt://` archives are downloaded to for loading. By default the minion's cache."""
    apiserver_cert_sans: Annotated[list[SubjectAltName], _OneOrMany] = []
    """Further names and addresses for the API server's certificate."""
    k8s_root_ca_cert: Source | None = None
    """A PEM file with the cluster's CA certificate. By default kubeadm makes one."""
    k8s_root_ca_key: Source | None = None
    """A PEM file with the CA's key, which must not be encrypted."""
    ssl_ca_cert: Source | None = None
    """A PEM certificate. It is only validated: another role of the playbook installs it."""
    apiserver_oidc: Oidc | None = None
    pods_wait_time: Seconds = 120
    """The longest wait, in seconds, for pods to be Ready and rollouts to finish."""


class BringupConfig(PlaybookVariables):
    """A Kubernetes controller, or a node that joins one."""

    profile: Literal["kubeadm", "starlingx"] = "kubeadm"
    """`kubeadm` is for any Linux host. `starlingx` adds the steps of a StarlingX controller."""
    role: Literal["controller", "worker"] | None = None
    """By default the host is a controller, unless `run` names only other minions as controllers."""
    start_index: Literal[1, 2] = 2
    """Where the pxeboot, management and cluster host ranges start: 2 in the 2019 playbook, 1 in today's."""
    manage_loopback: bool | None = None
    """Put the derived addresses on `lo`. By default only on StarlingX."""
    manage_resolver: bool | None = None
    """Make the management floating address the first name server. By default only on StarlingX."""
    node_name: NodeName | None = None
    """The node's name. By default the host name, or `controller-0` on StarlingX."""
    advertise_address: Address | None = None
    """The node's address. By default controller-0's cluster host address, or else the default route's."""
    control_plane_endpoint: Endpoint | None = None
    """Where clients find the API server. By default the cluster floating address, or else the node's."""
    load_balancer: LoadBalancer | None = None
    kubernetes_version: (
        Annotated[str, pattern_validator(r"v?1\.\d+\.\d+[\w.+-]*", "a version such as 1.34.3")] | None
    ) = None
    """The version of a new cluster, by default kubeadm's own. Only `k8s_bringup.upgrade` raises it later."""
    packages: dict[
        Annotated[str, pattern_validator(r"[a-z0-9][\w.+-]*", "a package's name")],
        Annotated[str, pattern_validator(r"\d[\w.+:~-]*", "a package's exact version, such as 1.34.3-1.1")],
    ] = {}
    """The packages that `k8s_bringup.upgrade` installs on this node, with their versions."""
    snapshots: Snapshots | None = None
    renew_days: Annotated[float, Field(ge=0)] = 90
    """Certificates are due for `k8s_bringup.renew_certificates` this many days before they expire."""
    container_runtime: Literal["containerd", "docker"] = "containerd"
    """The installed container runtime. Docker also needs cri-dockerd."""
    kubeadm_config: dict[KubeadmKind, dict[Text, Any]] = {}
    """kubeadm settings by kind, merged over the generated ones. Arguments merge by name; null removes."""
    sysctls: dict[
        Annotated[str, pattern_validator(r"\w+(\.[\w-]+)+", "a name such as vm.swappiness")], Line | None
    ] = {}
    """Kernel settings, merged over the default ones. A null value leaves that setting alone."""
    manifests: Annotated[list[Annotated[Manifest, _shorthand("source")]], _OneOrMany] = []
    """The CNI and add-ons, in order. Each is a mapping, or just its source."""
    schedule_on_controller: bool = True
    """With `false`, the controller keeps its taint, so ordinary pods do not run there."""
    helm: Helm = Field(default_factory=Helm)
    pod_selectors: Annotated[list[Annotated[Selector, _shorthand("selector")]], _OneOrMany] = []
    """Further pods to wait for. Each is a mapping, or just its selector."""
    allow_rebuild: bool | Texts = False
    """The `rebuild_id` from `k8s_bringup.plan`, which allows that one rebuild. `true` allows any."""
    allow_delete: Texts = []
    """What a saved plan may delete although it holds data, such as `Namespace shop` or `release shop/db`."""
    adopt: bool = False
    """Take over an existing cluster, replacing its kubeadm settings."""
    state_dir: FilePath = "/var/lib/saltext-estate/k8s_bringup"
    """Holds the node's record and backups, and outside StarlingX the last-config file and completed flag."""
    timeouts: Timeouts = Field(default_factory=Timeouts)
    run: RunSettings | None = None

    @property
    def is_starlingx(self) -> bool:
        """Return whether the StarlingX profile is selected."""
        return self.profile == "starlingx"

    @property
    def manages_loopback(self) -> bool:
        """Return ``manage_loopback``, or the profile's default for it."""
        return self.is_starlingx if self.manage_loopback is None else self.manage_loopback

    @property
    def manages_resolver(self) -> bool:
        """Return ``manage_resolver``, or the profile's default for it."""
        return self.is_starlingx if self.manage_resolver is None else self.manage_resolver

    @property
    def registries(self) -> dict[str, str]:
        """Return where each public registry's images come from: its mirror, or the registry itself."""
        urls = {name: registry.url for name, registry in self.docker_registries.items() if registry.url}
        kubernetes_url = urls.get("registry.k8s.io") or urls.get("k8s.gcr.io") or "registry.k8s.io"
        sources = {name: name for name in PUBLIC_REGISTRIES} | urls
        sources |= dict.fromkeys(("k8s.gcr.io", "registry.k8s.io"), kubernetes_url)
        return {name: urls.get("unified", url) for name, url in sources.items() if name != "unified"}

    @property
    def insecure_registry(self) -> str | None:
        """Return the host and port of the registry that the runtime must not verify, if there is one."""
        unified = self.docker_registries.get("unified")
        return (
            unified.url.partition("/")[0] if unified and unified.url and not self.is_secure_registry else None
        )
