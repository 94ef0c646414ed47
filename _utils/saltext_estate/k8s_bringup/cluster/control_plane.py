"""The cluster that runs on this host, read from its files, and what of it only a rebuild can change."""

from __future__ import annotations

from ipaddress import ip_network
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from saltext_estate.core import hashing
from saltext_estate.core.config import safe_yaml
from saltext_estate.core.errors import InputError
from saltext_estate.core.output.results import describe_change
from saltext_estate.core.plan.edits import text_of
from saltext_estate.k8s_bringup.config.fields import bracket_ipv6, split_port
from saltext_estate.k8s_bringup.host import interfaces
from saltext_estate.k8s_bringup.host.context import ADMIN_CONF, KUBERNETES_DIR, PKI_DIR, Host

from . import pki

MANIFESTS_DIR = KUBERNETES_DIR / "manifests"
KUBELET_CONF = KUBERNETES_DIR / "kubelet.conf"
KUBELET_CERTIFICATE = Path("/var/lib/kubelet/pki/kubelet-client-current.pem")
INIT_MARKER = PKI_DIR / ".bring-up-under-way"  # a kubeadm reset by hand takes it along
API_SERVER = "kube-apiserver"

# By pillar key where there is one. What a half-made cluster does not show yet is missing.
Identity = dict[str, str]


def read_yaml(path: Path) -> dict[str, Any]:
    return safe_yaml.parse_mapping(text_of(path), str(path))


def read_static_pod(component: str, folder: Path = MANIFESTS_DIR) -> dict[str, Any]:
    return read_yaml(folder / f"{component}.yaml")


def pod_flags(pod: dict[str, Any]) -> dict[str, str]:
    container = pod["spec"]["containers"][0] if pod else {}
    words = [*container.get("command", ()), *container.get("args", ())]
    return {word[2:].partition("=")[0]: word.partition("=")[2] for word in words if word.startswith("--")}


def kubeconfig_server(kubeconfig: Path) -> str | None:
    clusters = read_yaml(kubeconfig).get("clusters")
    return urlsplit(clusters[0]["cluster"]["server"]).netloc if clusters else None


def node_name_from_kubeconfig() -> str | None:
    names = [user["name"] for user in read_yaml(KUBELET_CONF).get("users", ())]
    return next(
        (name.removeprefix("system:node:") for name in names if name.startswith("system:node:")), None
    )


def node_name_from_certificate() -> str | None:
    """The node that the kubelet has a certificate for. A worker keeps its name nowhere else."""
    if not (KUBELET_CONF.exists() and KUBELET_CERTIFICATE.exists()):
        return None
    subject = pki.read_certificate(KUBELET_CERTIFICATE).subject.rfc4514_string()
    return subject.partition("CN=system:node:")[2].partition(",")[0] or None


def running_version() -> str | None:
    """From the running image, since ``kubeadm upgrade`` may have moved it."""
    pod = read_static_pod(API_SERVER)
    return str(pod["spec"]["containers"][0]["image"].partition("@")[0].rpartition(":")[2]) if pod else None


def etcd_data_dir() -> Path:
    return Path(pod_flags(read_static_pod("etcd")).get("data-dir", "/var/lib/etcd"))


def interrupted_stage(host: Host) -> str | None:
    """What a killed run was at. It permits a reset, so it lapses when the host no longer bears it out."""
    found: str | None = host.record.get("stage")
    if found == "init" and (not INIT_MARKER.exists() or (KUBELET_CONF.exists() and not ADMIN_CONF.exists())):
        return None
    if found == "reset" and read_static_pod(API_SERVER) and ADMIN_CONF.exists():
        data = host.record.get("under_way")["local_etcd"]
        if not data or all(Path(data, "member", part).exists() for part in ("snap/db", "wal")):
            return None  # nothing is lost yet
    return found


def check_static_pods_present(host: Host) -> None:
    """A manifest is moved aside for maintenance, and without it the cluster cannot be read."""
    if (applied := host.record.get("kubeadm")) and exists(host) and not interrupted_stage(host):
        needed = [API_SERVER, "kube-controller-manager", "kube-scheduler"]
        needed += ["etcd"] if "external" not in applied["ClusterConfiguration"]["etcd"] else []
        if missing := [f"{one}.yaml" for one in needed if not read_static_pod(one)]:
            raise InputError(f"{MANIFESTS_DIR} lacks {', '.join(missing)}. Put that back, and run again.")


def exists(host: Host) -> bool:
    """Whether there is anything to lose. A first ``kubeadm init`` that ended before etcd ran left nothing."""
    running, has_data = read_static_pod(API_SERVER), (etcd_data_dir() / "member").exists()
    if interrupted_stage(host) == "init":
        return has_data or bool(running and not read_static_pod("etcd"))
    return bool(running) or (ADMIN_CONF.exists() and has_data)


def observed_identity(host: Host) -> Identity:
    if not exists(host) or interrupted_stage(host) == "reset":
        return {}
    server = pod_flags(read_static_pod(API_SERVER))
    issuer = server.get("service-account-issuer", "").partition("https://kubernetes.default.svc.")[2]
    found = {
        "node_name": node_name_from_kubeconfig(),
        "advertise_address": server.get("advertise-address"),
        "port": server.get("secure-port"),
        "control_plane_endpoint": kubeconfig_server(ADMIN_CONF),
        "cluster_pod_subnet": pod_flags(read_static_pod("kube-controller-manager")).get("cluster-cidr"),
        "cluster_service_subnet": server.get("service-cluster-ip-range"),
        "dns_domain": issuer,
        "etcd": f"local in {etcd_data_dir()}" if read_static_pod("etcd") else server.get("etcd-servers"),
        "k8s_root_ca_cert": (PKI_DIR / "ca.crt").exists()
        and pki.fingerprint(pki.read_certificate(PKI_DIR / "ca.crt")),
    }
    return {key: value for key, value in found.items() if value}


def _advertised(host: Host, now: Identity) -> str:
    """Where pillar leaves the choice to us, a running cluster keeps what it has."""
    wanted, derived, running = host.config, host.addresses["cluster_host"], now.get("advertise_address")
    if wanted.advertise_address:
        return wanted.advertise_address
    if wanted.loopback:
        return str(running if running == derived["floating"] else derived["controller_0"])
    if running:
        return running
    family = ip_network(wanted.cluster_service_subnet).version
    own = {one.address for one in interfaces.list_addresses() if (":" in one.address) == (family == 6)}
    if derived["controller_0"] in own:
        return str(derived["controller_0"])
    if found := interfaces.default_route_address(family):
        return found
    raise InputError(
        f"pillar k8s_bringup:advertise_address: needed, as this host has no IPv{family} default route "
        f"and not the address {derived['controller_0']}. Or set manage_loopback."
    )


def _endpoint(host: Host, now: Identity, address: str, port: int) -> str:
    wanted, derived = host.config, host.addresses["cluster_host"]
    if wanted.control_plane_endpoint:
        name, given = split_port(wanted.control_plane_endpoint)
        return f"{bracket_ipv6(name)}:{given or port}"
    if wanted.loopback and not wanted.advertise_address:
        return f"{bracket_ipv6(derived['floating'])}:{port}"
    if now.get("advertise_address") == address and now.get("port") == str(port):
        return now.get("control_plane_endpoint", f"{bracket_ipv6(address)}:{port}")
    floats = address == derived["controller_0"] and any(
        one.address == derived["floating"] for one in interfaces.list_addresses()
    )
    return f"{bracket_ipv6(derived['floating'] if floats else address)}:{port}"


def etcd_config(host: Host) -> dict[str, Any]:
    """StarlingX runs an etcd of its own. A choice in ``kubeadm_config`` replaces ours."""
    given = host.config.kubeadm_config.get("ClusterConfiguration", {}).get("etcd")
    own = f"http://{bracket_ipv6(host.addresses['cluster_host']['floating'])}:2379"
    return dict(given or ({"external": {"endpoints": [own]}} if host.config.starlingx else {"local": {}}))


def declared_identity(host: Host) -> Identity:
    wanted, now, given = host.config, observed_identity(host), host.config.kubeadm_config
    port = (given.get("InitConfiguration", {}).get("localAPIEndpoint") or {}).get("bindPort", 6443)
    address, store = _advertised(host, now), etcd_config(host)
    folder = (store.get("local") or {}).get("dataDir", "/var/lib/etcd")
    found = {
        "node_name": wanted.node_name or now.get("node_name") or host.default_node_name,
        "advertise_address": address,
        "port": str(port),
        "control_plane_endpoint": _endpoint(host, now, address, port),
        "cluster_pod_subnet": wanted.cluster_pod_subnet,
        "cluster_service_subnet": wanted.cluster_service_subnet,
        "dns_domain": (given.get("ClusterConfiguration", {}).get("networking") or {}).get(
            "dnsDomain", "cluster.local"
        ),
        "etcd": ",".join((store.get("external") or {}).get("endpoints", ())) or f"local in {Path(folder)}",
    }
    if source := wanted.k8s_root_ca_cert:
        found["k8s_root_ca_cert"] = pki.fingerprint(
            pki.parse_certificate(host.sources.read_text(source).encode(), source)
        )
    return found


def rebuild_reasons(host: Host) -> dict[str, Any]:
    """Old and new values."""
    now = observed_identity(host)
    goal = declared_identity(host) if now else {}
    return {key: describe_change(now[key], new) for key, new in goal.items() if now.get(key, new) != new}


def rebuild_id(reasons: dict[str, Any]) -> str:
    """Names one change to one cluster, so that a permission left in pillar allows no other."""
    instance = (
        pki.read_certificate(PKI_DIR / "front-proxy-ca.crt").serial_number
        if (PKI_DIR / "front-proxy-ca.crt").exists()
        else 0
    )
    return "rebuild-" + hashing.sha256_of_json([reasons, instance])[:10]


def is_rebuild_allowed(host: Host, reasons: dict[str, Any]) -> bool:
    allowed = host.config.allow_rebuild
    return allowed if isinstance(allowed, bool) else rebuild_id(reasons) in allowed


def will_be_created(host: Host) -> bool:
    """True only in a dry run, for the steps after kubeadm's: there is no cluster to ask yet."""
    return not exists(host) or bool(interrupted_stage(host) or rebuild_reasons(host))


def cluster_id(identity: Identity) -> str | None:
    """What a node knows its cluster by."""
    parts = [identity.get("control_plane_endpoint", ""), identity.get("k8s_root_ca_cert", "")]
    return " ".join(parts) if all(parts) else None
