"""
Read this host's control plane from its files, and compare its identity with pillar.

A cluster's identity is the set of settings that only a rebuild can change, such as its subnets and its CA.
"""

from __future__ import annotations

from ipaddress import ip_network
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from saltext_estate.core import hashing
from saltext_estate.core.config import safe_yaml
from saltext_estate.core.errors import InputError
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.core.plan.file_changes import read_or_empty
from saltext_estate.k8s_bringup.config.fields import bracket_ipv6, split_port
from saltext_estate.k8s_bringup.host import interfaces, load_balancer
from saltext_estate.k8s_bringup.host.context import ADMIN_CONF, KUBERNETES_DIR, PKI_DIR, Host

from . import pki

MANIFESTS_DIR = KUBERNETES_DIR / "manifests"
KUBELET_CONF = KUBERNETES_DIR / "kubelet.conf"
KUBELET_CERTIFICATE = Path("/var/lib/kubelet/pki/kubelet-client-current.pem")
INIT_MARKER = PKI_DIR / ".bring-up-under-way"  # kept there so that a manual kubeadm reset deletes it
API_SERVER = "kube-apiserver"

# The cluster's kind and name in the address of a change
KIND = "cluster"
NAME = "kubernetes"

# The keys are pillar's, where it has one. A half-built cluster lacks those that its files do not show yet.
Identity = dict[str, str]


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping in a YAML file, or an empty one if the file does not exist."""
    return safe_yaml.parse_mapping(read_or_empty(path), str(path))


def read_static_pod(component: str, folder: Path = MANIFESTS_DIR) -> dict[str, Any]:
    """Return the static pod manifest of a control plane component, or an empty mapping if it has none."""
    return read_yaml(folder / f"{component}.yaml")


def pod_flags(pod: dict[str, Any]) -> dict[str, str]:
    """Return the ``--name=value`` flags of a pod's first container, by name."""
    container = pod["spec"]["containers"][0] if pod else {}
    words = [*container.get("command", ()), *container.get("args", ())]
    return {word[2:].partition("=")[0]: word.partition("=")[2] for word in words if word.startswith("--")}


def kubeconfig_server(kubeconfig: Path) -> str | None:
    """Return the ``HOST:PORT`` of the API server in a kubeconfig, or None if it names none."""
    clusters = read_yaml(kubeconfig).get("clusters")
    return urlsplit(clusters[0]["cluster"]["server"]).netloc if clusters else None


def node_name_from_kubeconfig() -> str | None:
    """Return the node name in the kubelet's kubeconfig. Only the first controller has it there."""
    users = [user["name"] for user in read_yaml(KUBELET_CONF).get("users", ())]
    return next(
        (user.removeprefix("system:node:") for user in users if user.startswith("system:node:")), None
    )


def node_name_from_certificate() -> str | None:
    """Return the node name in the kubelet's client certificate. A joined node has it nowhere else."""
    if not (KUBELET_CONF.exists() and KUBELET_CERTIFICATE.exists()):
        return None
    subject = pki.read_certificate(KUBELET_CERTIFICATE).subject.rfc4514_string()
    return subject.partition("CN=system:node:")[2].partition(",")[0] or None


def image_tag(pod: dict[str, Any]) -> str:
    """Return the tag of the image of a pod's first container."""
    return str(pod["spec"]["containers"][0]["image"].partition("@")[0].rpartition(":")[2])


def running_version() -> str | None:
    """Return the version in the API server's image tag, which follows any ``kubeadm upgrade``."""
    pod = read_static_pod(API_SERVER)
    return image_tag(pod) if pod else None


def etcd_data_dir() -> Path:
    """Return the data folder of the local etcd, or kubeadm's default if there is no etcd pod."""
    return Path(pod_flags(read_static_pod("etcd")).get("data-dir", "/var/lib/etcd"))


def interrupted_stage(host: Host) -> str | None:
    """
    Return ``init``, ``join`` or ``reset`` if an earlier run stopped during that kubeadm command.

    A recorded stage permits a reset, so it is ignored once the host's files no longer agree with it.
    """
    stage: str | None = host.record.get("stage")
    if stage == "init" and (not INIT_MARKER.exists() or (KUBELET_CONF.exists() and not ADMIN_CONF.exists())):
        return None
    if stage == "reset" and read_static_pod(API_SERVER) and ADMIN_CONF.exists():
        data_dir = host.record.get("under_way")["local_etcd"]
        if not data_dir or all(Path(data_dir, "member", part).exists() for part in ("snap/db", "wal")):
            return None  # the reset has not destroyed anything yet
    return stage


def check_static_pods_present(host: Host) -> None:
    """
    Raise InputError if a control plane manifest is missing.

    Operators move one aside for maintenance, and without it the cluster's identity cannot be read.
    """
    applied = host.record.get("kubeadm")
    if not applied or not exists(host) or interrupted_stage(host):
        return
    components = [API_SERVER, "kube-controller-manager", "kube-scheduler"]
    if "external" not in applied["ClusterConfiguration"]["etcd"]:
        components.append("etcd")
    missing = [f"{component}.yaml" for component in components if not read_static_pod(component)]
    if missing:
        raise InputError(f"{MANIFESTS_DIR} lacks {', '.join(missing)}. Put that back, and run again.")


def exists(host: Host) -> bool:
    """
    Return whether the host has a cluster that could be lost.

    A first ``kubeadm init`` that stopped before etcd started does not count.
    """
    apiserver_pod = read_static_pod(API_SERVER)
    has_etcd_data = (etcd_data_dir() / "member").exists()
    if interrupted_stage(host) == "init":
        return has_etcd_data or bool(apiserver_pod and not read_static_pod("etcd"))
    return bool(apiserver_pod) or (ADMIN_CONF.exists() and has_etcd_data)


def observed_identity(host: Host) -> Identity:
    """Return the identity of the cluster on this host. It is empty if there is none, or during a reset."""
    if not exists(host) or interrupted_stage(host) == "reset":
        return {}
    flags = pod_flags(read_static_pod(API_SERVER))
    dns_domain = flags.get("service-account-issuer", "").partition("https://kubernetes.default.svc.")[2]
    ca_file = PKI_DIR / "ca.crt"
    identity = {
        "node_name": node_name_from_kubeconfig() or node_name_from_certificate(),
        "advertise_address": flags.get("advertise-address"),
        "port": flags.get("secure-port"),
        "control_plane_endpoint": kubeconfig_server(ADMIN_CONF),
        "cluster_pod_subnet": pod_flags(read_static_pod("kube-controller-manager")).get("cluster-cidr"),
        "cluster_service_subnet": flags.get("service-cluster-ip-range"),
        "dns_domain": dns_domain,
        "etcd": f"local in {etcd_data_dir()}" if read_static_pod("etcd") else flags.get("etcd-servers"),
        "k8s_root_ca_cert": ca_file.exists() and pki.fingerprint(pki.read_certificate(ca_file)),
    }
    return {key: value for key, value in identity.items() if value}


def _choose_advertise_address(host: Host, observed: Identity) -> str:
    """Return the node's address. If pillar does not set one, a running cluster keeps its own."""
    config = host.config
    cluster_host = host.addresses["cluster_host"]
    current = observed.get("advertise_address")
    if config.advertise_address:
        return config.advertise_address
    if config.manages_loopback:
        return str(current if current == cluster_host["floating"] else cluster_host["controller_0"])
    if current:
        return current
    if config.load_balancer:
        return load_balancer.find_own_backend(config.load_balancer).address
    ip_version = ip_network(config.cluster_service_subnet).version
    local_addresses = {
        entry.address for entry in interfaces.list_addresses() if (":" in entry.address) == (ip_version == 6)
    }
    if cluster_host["controller_0"] in local_addresses:
        return str(cluster_host["controller_0"])
    route_address = interfaces.default_route_address(ip_version)
    if route_address:
        return route_address
    raise InputError(
        f"pillar k8s_bringup:advertise_address: needed, because this host has neither an IPv{ip_version} "
        f"default route nor the address {cluster_host['controller_0']}. Set it, or set manage_loopback."
    )


def _choose_endpoint(host: Host, observed: Identity, address: str, port: int) -> str:
    """Return the ``HOST:PORT`` that clients use for the API server."""
    config = host.config
    cluster_host = host.addresses["cluster_host"]
    balancer = config.load_balancer
    if config.control_plane_endpoint:
        name, declared_port = split_port(config.control_plane_endpoint)
        return f"{bracket_ipv6(name)}:{declared_port or (balancer.port if balancer else port)}"
    if balancer:
        return f"{bracket_ipv6(balancer.address)}:{balancer.port}"
    if config.manages_loopback and not config.advertise_address:
        return f"{bracket_ipv6(cluster_host['floating'])}:{port}"
    if observed.get("advertise_address") == address and observed.get("port") == str(port):
        return observed.get("control_plane_endpoint", f"{bracket_ipv6(address)}:{port}")
    use_floating = address == cluster_host["controller_0"] and (
        config.manages_loopback  # a dry run has not added the address
        or any(entry.address == cluster_host["floating"] for entry in interfaces.list_addresses())
    )
    return f"{bracket_ipv6(cluster_host['floating'] if use_floating else address)}:{port}"


def etcd_config(host: Host) -> dict[str, Any]:
    """Return kubeadm's ``etcd`` section: from ``kubeadm_config``, or else StarlingX's etcd or a local one."""
    override = host.config.kubeadm_config.get("ClusterConfiguration", {}).get("etcd")
    starlingx_url = f"http://{bracket_ipv6(host.addresses['cluster_host']['floating'])}:2379"
    default = {"external": {"endpoints": [starlingx_url]}} if host.config.is_starlingx else {"local": {}}
    return dict(override or default)


def has_local_etcd(host: Host) -> bool:
    """Return whether pillar has etcd run on the controllers."""
    return "external" not in etcd_config(host)


def declared_identity(host: Host) -> Identity:
    """
    Return the identity that the cluster has after this run.

    Names and addresses that pillar leaves open stay as they are, unless a rebuild chooses them anew.
    """
    observed = observed_identity(host)
    identity = _choose_identity(host, observed)
    return _choose_identity(host, {}) if _differences(observed, identity) else identity


def _choose_identity(host: Host, observed: Identity) -> Identity:
    config = host.config
    overrides = config.kubeadm_config
    port = (overrides.get("InitConfiguration", {}).get("localAPIEndpoint") or {}).get("bindPort", 6443)
    networking = overrides.get("ClusterConfiguration", {}).get("networking") or {}
    address = _choose_advertise_address(host, observed)
    etcd = etcd_config(host)
    data_dir = (etcd.get("local") or {}).get("dataDir", "/var/lib/etcd")
    identity = {
        "node_name": config.node_name or observed.get("node_name") or host.default_node_name,
        "advertise_address": address,
        "port": str(port),
        "control_plane_endpoint": _choose_endpoint(host, observed, address, port),
        "cluster_pod_subnet": config.cluster_pod_subnet,
        "cluster_service_subnet": config.cluster_service_subnet,
        "dns_domain": networking.get("dnsDomain", "cluster.local"),
        "etcd": ",".join((etcd.get("external") or {}).get("endpoints", ())) or f"local in {Path(data_dir)}",
    }
    ca_source = config.k8s_root_ca_cert
    if ca_source:
        ca_certificate = pki.parse_certificate(host.sources.read_text(ca_source).encode(), ca_source)
        identity["k8s_root_ca_cert"] = pki.fingerprint(ca_certificate)
    return identity


def rebuild_reasons(host: Host) -> dict[str, Any]:
    """Return the old and new value of each part of the identity that pillar changes."""
    observed = observed_identity(host)
    return _differences(observed, _choose_identity(host, observed)) if observed else {}


def _differences(observed: Identity, declared: Identity) -> dict[str, Any]:
    return {
        key: describe_change(observed[key], new)
        for key, new in declared.items()
        if observed.get(key, new) != new
    }


def rebuild_id(reasons: dict[str, Any]) -> str:
    """Return an id for this change to this cluster, so that one left in pillar allows no other rebuild."""
    return "rebuild-" + hashing.sha256_of_json([reasons, front_proxy_ca_serial()])[:10]


def front_proxy_ca_serial() -> int:
    """Return the serial of a CA that kubeadm makes anew for each cluster, even if pillar has the main one."""
    path = PKI_DIR / "front-proxy-ca.crt"
    return pki.read_certificate(path).serial_number if path.exists() else 0


def is_rebuild_allowed(host: Host, reasons: dict[str, Any]) -> bool:
    """Return whether ``allow_rebuild`` is true, or lists the id of this rebuild."""
    allowed = host.config.allow_rebuild
    return allowed if isinstance(allowed, bool) else rebuild_id(reasons) in allowed


def is_rebuild_due(host: Host) -> bool:
    """Return whether the cluster has to be destroyed, or is half destroyed."""
    return interrupted_stage(host) == "reset" or bool(rebuild_reasons(host))


def will_be_created(host: Host) -> bool:
    """
    Return whether this run has yet to build, finish or rebuild the cluster.

    After the step ``initialized``, this is true only in a dry run, and means that there is no cluster to ask.
    """
    return not exists(host) or bool(interrupted_stage(host) or rebuild_reasons(host))


def needs_join(host: Host) -> bool:
    """Return whether this is one of several controllers, and has yet to join the cluster of another."""
    return host.has_peers and not host.may_create and (not exists(host) or bool(interrupted_stage(host)))


def cluster_id(identity: Identity) -> str | None:
    """Return the endpoint and CA fingerprint that a node knows its cluster by, or None without both."""
    parts = [identity.get("control_plane_endpoint", ""), identity.get("k8s_root_ca_cert", "")]
    return " ".join(parts) if all(parts) else None
