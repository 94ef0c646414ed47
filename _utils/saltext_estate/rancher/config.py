"""The schema of pillar ``rancher``."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from saltext_estate.core.config.validation import (
    FilePath,
    Model,
    Seconds,
    Secret,
    Text,
    Texts,
    pattern_validator,
    reject_boolean,
    wrap_in_list,
)
from saltext_estate.core.net import http, node_labels

ROLES = ("etcd", "controlplane", "worker")

_LABEL_KEY = r"([a-z0-9.-]+/)?[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?"
_LABEL_VALUE = r"([A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?)?"
# For each kind of cluster: the pattern of its Kubernetes version, and an example.
_VERSION_FORMATS = {
    "rke1": (r"v?1\.\d+\.(x|\d+-rancher[\d.-]+)", "v1.22.7-rancher1-2 or 1.22.x"),
    "rke2": (r"v1\.\d+\.\d+(-rc\d+)?\+rke2r\d+", "v1.33.3+rke2r1"),
    "k3s": (r"v1\.\d+\.\d+(-rc\d+)?\+k3s\d+", "v1.33.3+k3s1"),
}
_CRON_RANGES = [("minute", 0, 59), ("hour", 0, 23), ("day", 1, 31), ("month", 1, 12), ("weekday", 0, 6)]
_NETWORK_PLUGINS = {
    "rke1": ("canal", "calico", "flannel", "weave", "none"),
    "rke2": ("canal", "calico", "cilium", "flannel", "none"),
    "k3s": (),
}


def _parse_url(url: str) -> str:
    """Return the server's root URL, without a trailing ``/v3``, ``/v1`` or slash."""
    valid_url = http.validate_url(url.strip(), False, "insecure for a bad certificate")
    return re.sub(r"(/v[13])?/*$", "", valid_url)


def _check_cron_values(schedule: str) -> str:
    for field, (name, lowest, highest) in zip(schedule.split(), _CRON_RANGES, strict=False):
        if not all(lowest <= int(number) <= highest for number in re.findall(r"(?<![/\d])\d+", field)):
            raise ValueError(f"the {name} must be from {lowest} to {highest}.")
    return schedule


Role = Annotated[
    Literal["etcd", "controlplane", "worker"],
    BeforeValidator(lambda value: re.sub("[-_]", "", value.lower()) if isinstance(value, str) else value),
]
NodeName = Annotated[
    str, pattern_validator(r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?", "a host name in lower case")
]
Address = Annotated[str, pattern_validator(r"\w[\w.:-]*", "an address or the name of an interface")]
Taint = Annotated[
    str,
    pattern_validator(
        rf"{_LABEL_KEY}(={_LABEL_VALUE})?:(NoSchedule|PreferNoSchedule|NoExecute)",
        "a taint such as KEY=VALUE:NoSchedule",
    ),
]
CronSchedule = Annotated[
    str,
    pattern_validator(
        r"[\d*/,-]+( +[\d*/,-]+)( +[\w*?/,-]+){3}|@(hourly|daily|weekly|monthly)",
        'five cron fields in quotes, such as "0 */6 * * *"',
    ),
    AfterValidator(_check_cron_values),
]
Labels = dict[
    Annotated[str, pattern_validator(_LABEL_KEY, "a Kubernetes label")],
    Annotated[str, pattern_validator(_LABEL_VALUE, "at most 63 letters, digits, -, _ and .")],
]


class Node(Model):
    """A host in the cluster."""

    roles: Annotated[list[Role], Field(min_length=1), BeforeValidator(wrap_in_list)]
    """Any of `etcd`, `controlplane` and `worker`. A change replaces the node."""
    labels: Labels = {}
    """
    Kubernetes labels. Those that pillar has never declared are left unchanged. Labels that a kubelet may not
    set on itself, such as a role, are set after the node has joined.
    """
    taints: Annotated[list[Taint], BeforeValidator(wrap_in_list)] = []
    """Kubernetes taints, such as `gpu=big:NoSchedule`. Any that pillar never declared is left alone."""
    minion: Text | None = None
    """The host's minion id. By default, the node's name."""
    address: Address | None = None
    """The address or interface that the node registers with."""
    internal_address: Address | None = None
    """The internal address or interface that the node registers with."""

    @model_validator(mode="before")
    @classmethod
    def _expand_roles_shorthand(cls, value: Any) -> Any:
        if isinstance(value, dict) and "ensure" in value:
            raise ValueError("a node has no ensure. To remove it, take it out of nodes.")
        return {"roles": value} if isinstance(value, str | list) else value


class Snapshots(Model):
    """Scheduled etcd snapshots of an RKE2 or K3s cluster."""

    schedule: CronSchedule | None = None
    """When to take one, such as `0 */6 * * *`. By default, every twelve hours."""
    retention: Annotated[int, Field(ge=1), BeforeValidator(reject_boolean)] | None = None
    """How many scheduled snapshots each etcd node keeps. By default, five."""


class Cluster(Model):
    """A custom cluster."""

    ensure: Literal["present", "absent"] = "present"
    """`absent` deletes the cluster. Its name must also be in `allow_delete`."""
    adopt: bool = False
    """Take over an existing cluster of this name that the pack did not make."""
    type: Literal["rke1", "rke2", "k3s"] | None = None
    """The Kubernetes distribution. By default, it follows from `kubernetes_version`."""
    description: Text | None = None
    """The description that Rancher shows."""
    kubernetes_version: Text | None = None
    """Required for RKE2 and K3s. Raising it upgrades the cluster, by one minor version at most."""
    drain: bool = True
    """Have Rancher drain each node for an upgrade. Drain options in `settings` take precedence."""
    snapshots: Snapshots = Snapshots()
    network_plugin: Text | None = None
    """The CNI plugin, for RKE1 and RKE2. It cannot be changed later."""
    settings: dict[Text, Any] = {}
    """
    Other fields, as Rancher's API spells them: the cluster's own fields for RKE1, and its `spec` for RKE2
    and K3s. Any text may be an `sdb://` address. A list is replaced as a whole.
    """
    nodes: dict[NodeName, Node] = {}
    """The nodes, by name. Each is a mapping, or just a list of its roles."""
    kubeconfig: FilePath | None = None
    """The path on this minion at which to keep a kubeconfig for the cluster."""
    install_docker: bool = False
    """Let `rancher.provision` apply `rancher.docker` to RKE1 nodes that lack Docker."""

    @property
    def kind(self) -> str:
        """Return ``type``, or else the distribution that ``kubernetes_version`` implies."""
        version = self.kubernetes_version or ""
        return self.type or next((kind for kind in ("rke2", "k3s") if f"+{kind}" in version), "rke1")

    @property
    def has_restricted_labels(self) -> bool:
        """Return whether any node has a label that a kubelet may not register with."""
        return any(node_labels.restricted_labels(node.labels) for node in self.nodes.values())

    @model_validator(mode="after")
    def _check_consistency(self) -> Cluster:
        if self.ensure == "present":
            self._check_version()
            self._check_network_plugin()
            self._check_roles()
            self._check_snapshots()
        return self

    def _check_snapshots(self) -> None:
        if self.kind == "rke1" and self.snapshots != Snapshots():
            raise ValueError("for RKE1, schedule snapshots in settings, under services:etcd:backupConfig.")
        rke_config = self.settings.get("rkeConfig")
        for key, runner in (("etcdSnapshotCreate", "snapshot"), ("etcdSnapshotRestore", "restore")):
            if isinstance(rke_config, dict) and key in rke_config:
                raise ValueError(f"{key} is an action, which runs would repeat. Use rancher.{runner}.")

    def _check_version(self) -> None:
        if not (self.type or self.kubernetes_version):
            raise ValueError("need a type: rke1, rke2 or k3s.")
        if self.kind == "rke1" and not self.kubernetes_version:
            return
        pattern, example = _VERSION_FORMATS[self.kind]
        if re.fullmatch(pattern, self.kubernetes_version or ""):
            return
        if not self.type:
            examples = ", ".join(version for _, version in _VERSION_FORMATS.values())
            raise ValueError(f"kubernetes_version needs its distribution's suffix, as in {examples}.")
        raise ValueError(f"{self.kind} needs a kubernetes_version such as {example}.")

    def _check_network_plugin(self) -> None:
        if not self.network_plugin:
            return
        plugin = self.network_plugin.removeprefix("multus,") if self.kind == "rke2" else self.network_plugin
        supported = _NETWORK_PLUGINS[self.kind]
        if plugin not in supported:
            allowed = f"a network_plugin of {', '.join(supported)}" if supported else "no network_plugin"
            raise ValueError(f"{self.kind} takes {allowed}.")

    def _check_roles(self) -> None:
        roles = {role for node in self.nodes.values() for role in node.roles}
        missing = [role for role in ROLES if role not in roles]
        if self.nodes and missing:
            raise ValueError(f"no node has the role {' or '.join(missing)}, so Rancher would never build it.")


class Timeouts(Model):
    """How long to wait, in seconds."""

    api: Seconds = 60
    """For a Rancher server that is unreachable or busy, and for a new cluster's registration token."""
    minions: Seconds = 600
    """For the nodes' minions to answer."""
    join: Seconds = 600
    """For a node to register."""
    active: Seconds = 1800
    """For a cluster or a restarted node to become active, for a deletion, a snapshot or a restore."""
    drain: Seconds = 600
    """For the pods of a node to be evicted."""


class Access(Model):
    """The keys of pillar `rancher` that do not belong to one cluster."""

    url: Annotated[Text, AfterValidator(_parse_url)]
    """Rancher's URL, with or without `/v3`."""
    access_key: Secret | None = None
    """The API key's name. By default, `RANCHER_ACCESS_KEY` in the minion's environment."""
    secret_key: Secret | None = None
    """The API key's secret. By default, `RANCHER_SECRET_KEY` in the minion's environment."""
    ca_file: FilePath | None = None
    """The CA of Rancher's certificate. By default, the system's CAs are trusted."""
    ca_checksum: Annotated[str, pattern_validator(r"[0-9a-fA-F]{64}", "a SHA-256 in hex")] | None = None
    """Instead of `ca_file`: trust the CA that Rancher offers, if it has this checksum."""
    insecure: bool = False
    """Do not verify Rancher's certificate."""
    allow_delete: Texts = []
    """The clusters that may be deleted, even if `clusters` has lost them. A node is `CLUSTER:NODE`."""
    renew_days: Annotated[float, Field(gt=0)] = 7
    """Renew a kubeconfig this many days before it expires, but not before two thirds of its lifetime."""
    timeouts: Timeouts = Field(default_factory=Timeouts)

    @model_validator(mode="before")
    @classmethod
    def _refuse_keys_of_vms(cls, value: Any) -> Any:
        for key in ("allow_restart", "allow_replace"):
            if isinstance(value, dict) and key in value:
                raise ValueError(f"{key} names VMs, so it belongs in pillar proxmox_vm.")
        return value

    @model_validator(mode="after")
    def _check_single_tls_option(self) -> Access:
        if sum(map(bool, (self.ca_file, self.ca_checksum, self.insecure))) > 1:
            raise ValueError("give only one of ca_file, ca_checksum and insecure.")
        return self


class RancherConfig(Access):
    """A Rancher server and its clusters. Give this pillar only to the minion that manages them."""

    clusters: dict[Text, Cluster] = {}
    """The clusters, by name."""
