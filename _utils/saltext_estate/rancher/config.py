"""Pillar ``rancher``."""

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
    wrap_in_list,
)
from saltext_estate.core.net import http

ROLES = ("etcd", "controlplane", "worker")

_KEY = r"([a-z0-9.-]+/)?[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?"
_VALUE = r"([A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?)?"
_VERSIONS = {
    "rke1": (r"v?1\.\d+\.(x|\d+-rancher[\d.-]+)", "v1.22.7-rancher1-2 or 1.22.x"),
    "rke2": (r"v1\.\d+\.\d+(-rc\d+)?\+rke2r\d+", "v1.33.3+rke2r1"),
    "k3s": (r"v1\.\d+\.\d+(-rc\d+)?\+k3s\d+", "v1.33.3+k3s1"),
}
_PLUGINS = {
    "rke1": ("canal", "calico", "flannel", "weave", "none"),
    "rke2": ("canal", "calico", "cilium", "flannel", "none"),
    "k3s": (),
}


def _root(url: str) -> str:
    return re.sub(
        r"(/v[13])?/*$", "", http.validate_url(url.strip(), False, "insecure for a bad certificate")
    )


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
        rf"{_KEY}(={_VALUE})?:(NoSchedule|PreferNoSchedule|NoExecute)", "KEY=VALUE:NoSchedule or the like"
    ),
]
Labels = dict[
    Annotated[str, pattern_validator(_KEY, "a Kubernetes label")],
    Annotated[str, pattern_validator(_VALUE, "at most 63 letters, digits, -, _ and .")],
]


class Node(Model):
    """A host of the cluster."""

    roles: Annotated[list[Role], Field(min_length=1), BeforeValidator(wrap_in_list)]
    """Of `etcd`, `controlplane` and `worker`. They cannot change later."""
    labels: Labels = {}
    """Others are left alone. Those that a kubelet may not set, such as a role, are set after the join."""
    taints: Annotated[list[Taint], BeforeValidator(wrap_in_list)] = []
    """Other taints are left alone."""
    minion: Text | None = None
    """Its minion id. By default the node's name."""
    address: Address | None = None
    """For the registration."""
    internal_address: Address | None = None
    """For the registration."""

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, value: Any) -> Any:
        return {"roles": value} if isinstance(value, str | list) else value


class Cluster(Model):
    """A custom cluster."""

    ensure: Literal["present", "absent"] = "present"
    """`absent` also needs the name in `allow_delete`."""
    type: Literal["rke1", "rke2", "k3s"] | None = None
    """By default as `kubernetes_version` says."""
    description: Text | None = None
    """Shown in Rancher."""
    kubernetes_version: Text | None = None
    """Needed for RKE2 and K3s. Raising it upgrades the cluster, by one minor version at most."""
    network_plugin: Text | None = None
    """Not for K3s. It cannot change later."""
    settings: dict[Text, Any] = {}
    """
    In the API's own spelling: for RKE1 the cluster's fields, and otherwise its `spec`. Text may be `sdb://`.
    A list is replaced whole.
    """
    nodes: dict[NodeName, Node] = {}
    """By name. Each is a mapping, or just its roles."""
    kubeconfig: FilePath | None = None
    """Where on this minion to keep one."""
    install_docker: bool = False
    """Let `rancher.provision` apply `rancher.docker` to RKE1 nodes that lack Docker."""

    @property
    def kind(self) -> str:
        version = self.kubernetes_version or ""
        return self.type or next((kind for kind in ("rke2", "k3s") if f"+{kind}" in version), "rke1")

    @model_validator(mode="after")
    def _sound(self) -> Cluster:
        if self.ensure == "absent":
            return self
        if not (self.type or self.kubernetes_version):
            raise ValueError("need a type: rke1, rke2 or k3s.")
        pattern, example = _VERSIONS[self.kind]
        if (self.kubernetes_version or self.kind != "rke1") and not re.fullmatch(
            pattern, self.kubernetes_version or ""
        ):
            if not self.type:
                examples = ", ".join(version for _, version in _VERSIONS.values())
                raise ValueError(f"kubernetes_version needs its distribution's ending, as in {examples}.")
            raise ValueError(f"{self.kind} needs a kubernetes_version such as {example}.")
        plugins, plugin = _PLUGINS[self.kind], self.network_plugin
        if plugin and (plugin.removeprefix("multus,") if self.kind == "rke2" else plugin) not in plugins:
            need = f"a network_plugin of {', '.join(plugins)}" if plugins else "no network_plugin"
            raise ValueError(f"{self.kind} takes {need}.")
        roles = {role for node in self.nodes.values() for role in node.roles}
        if self.nodes and (lacking := [role for role in ROLES if role not in roles]):
            raise ValueError(f"no node has the role {' or '.join(lacking)}, so Rancher would never build it.")
        return self


class Timeouts(Model):
    """Deadlines, in seconds."""

    api: Seconds = 60
    """For a Rancher that is away or busy, and for a new cluster's token."""
    minions: Seconds = 600
    """For the nodes' minions to answer."""
    join: Seconds = 600
    """For a node to register."""
    active: Seconds = 1800
    """For a cluster to be active, or gone."""


class Access(Model):
    url: Annotated[Text, AfterValidator(_root)]
    """With or without `/v3`."""
    access_key: Secret | None = None
    """By default the minion's `RANCHER_ACCESS_KEY`."""
    secret_key: Secret | None = None
    """By default the minion's `RANCHER_SECRET_KEY`."""
    ca_file: FilePath | None = None
    """By default the system's CAs are trusted."""
    ca_checksum: Annotated[str, pattern_validator(r"[0-9a-fA-F]{64}", "a SHA-256 in hex")] | None = None
    """Instead of `ca_file`: trust the CA that Rancher offers, if it has this checksum."""
    insecure: bool = False
    """Do not verify Rancher's certificate."""
    allow_delete: Texts = []
    """The clusters that may be deleted."""
    renew_days: Annotated[float, Field(gt=0)] = 7
    """Renew a kubeconfig this long before its end, or at two thirds of a shorter life."""
    timeouts: Timeouts = Field(default_factory=Timeouts)

    @model_validator(mode="after")
    def _one_trust(self) -> Access:
        if sum(map(bool, (self.ca_file, self.ca_checksum, self.insecure))) > 1:
            raise ValueError("give only one of ca_file, ca_checksum and insecure.")
        return self


class RancherConfig(Access):
    """A Rancher server and its clusters. Only the minion that manages them gets this."""

    clusters: dict[Text, Cluster] = {}
    """By name."""
