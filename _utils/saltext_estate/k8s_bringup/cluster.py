"""The cluster that runs on this host, read from its files, and what of it only a rebuild can change."""

from __future__ import annotations

from ipaddress import ip_network
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..core import digests, documents
from ..core.edits import text_of
from ..core.errors import InputError
from ..core.results import change
from . import interfaces, pki
from .fields import bracketed, split_port
from .host import ADMIN_CONF, KUBERNETES, PKI, Host

MANIFESTS = KUBERNETES / "manifests"
KUBELET_CONF = KUBERNETES / "kubelet.conf"
KUBELET_CERTIFICATE = Path("/var/lib/kubelet/pki/kubelet-client-current.pem")
INIT_MARK = PKI / ".bring-up-under-way"  # a kubeadm reset by hand takes it along
API_SERVER = "kube-apiserver"

# By pillar key where there is one. What a half-made cluster does not show yet is missing.
Identity = dict[str, str]


def read(path: Path) -> dict[str, Any]:
    return documents.parse(text_of(path), str(path))


def manifest(component: str, folder: Path = MANIFESTS) -> dict[str, Any]:
    return read(folder / f"{component}.yaml")


def flags(pod: dict[str, Any]) -> dict[str, str]:
    container = pod["spec"]["containers"][0] if pod else {}
    words = [*container.get("command", ()), *container.get("args", ())]
    return {word[2:].partition("=")[0]: word.partition("=")[2] for word in words if word.startswith("--")}


def server_of(kubeconfig: Path) -> str | None:
    clusters = read(kubeconfig).get("clusters")
    return urlsplit(clusters[0]["cluster"]["server"]).netloc if clusters else None


def node_name() -> str | None:
    names = [user["name"] for user in read(KUBELET_CONF).get("users", ())]
    return next(
        (name.removeprefix("system:node:") for name in names if name.startswith("system:node:")), None
    )


def kubelet_name() -> str | None:
    """The node that the kubelet has a certificate for. A worker keeps its name nowhere else."""
    if not (KUBELET_CONF.exists() and KUBELET_CERTIFICATE.exists()):
        return None
    subject = pki.read(KUBELET_CERTIFICATE).subject.rfc4514_string()
    return subject.partition("CN=system:node:")[2].partition(",")[0] or None


def version() -> str | None:
    """From the running image, since ``kubeadm upgrade`` may have moved it."""
    pod = manifest(API_SERVER)
    return str(pod["spec"]["containers"][0]["image"].partition("@")[0].rpartition(":")[2]) if pod else None


def etcd_folder() -> Path:
    return Path(flags(manifest("etcd")).get("data-dir", "/var/lib/etcd"))


def stage(host: Host) -> str | None:
    """What a killed run was at. It permits a reset, so it lapses when the host no longer bears it out."""
    found: str | None = host.record.get("stage")
    if found == "init" and (not INIT_MARK.exists() or (KUBELET_CONF.exists() and not ADMIN_CONF.exists())):
        return None
    if found == "reset" and manifest(API_SERVER) and ADMIN_CONF.exists():
        data = host.record.get("under_way")["local_etcd"]
        if not data or all(Path(data, "member", part).exists() for part in ("snap/db", "wal")):
            return None  # nothing is lost yet
    return found


def check_whole(host: Host) -> None:
    """A manifest is moved aside for maintenance, and without it the cluster cannot be read."""
    if (applied := host.record.get("kubeadm")) and exists(host) and not stage(host):
        needed = [API_SERVER, "kube-controller-manager", "kube-scheduler"]
        needed += ["etcd"] if "external" not in applied["ClusterConfiguration"]["etcd"] else []
        if missing := [f"{one}.yaml" for one in needed if not manifest(one)]:
            raise InputError(f"{MANIFESTS} lacks {', '.join(missing)}. Put that back, and run again.")


def exists(host: Host) -> bool:
    """Whether there is anything to lose. A first ``kubeadm init`` that ended before etcd ran left nothing."""
    running, has_data = manifest(API_SERVER), (etcd_folder() / "member").exists()
    if stage(host) == "init":
        return has_data or bool(running and not manifest("etcd"))
    return bool(running) or (ADMIN_CONF.exists() and has_data)


def observed(host: Host) -> Identity:
    if not exists(host) or stage(host) == "reset":
        return {}
    server = flags(manifest(API_SERVER))
    issuer = server.get("service-account-issuer", "").partition("https://kubernetes.default.svc.")[2]
    found = {
        "node_name": node_name(),
        "advertise_address": server.get("advertise-address"),
        "port": server.get("secure-port"),
        "control_plane_endpoint": server_of(ADMIN_CONF),
        "cluster_pod_subnet": flags(manifest("kube-controller-manager")).get("cluster-cidr"),
        "cluster_service_subnet": server.get("service-cluster-ip-range"),
        "dns_domain": issuer,
        "etcd": f"local in {etcd_folder()}" if manifest("etcd") else server.get("etcd-servers"),
        "k8s_root_ca_cert": (PKI / "ca.crt").exists() and pki.fingerprint(pki.read(PKI / "ca.crt")),
    }
    return {key: value for key, value in found.items() if value}


def _advertised(host: Host, now: Identity) -> str:
    """Where pillar leaves the choice to us, a running cluster keeps what it has."""
    wanted, derived, running = host.wanted, host.addresses["cluster_host"], now.get("advertise_address")
    if wanted.advertise_address:
        return wanted.advertise_address
    if wanted.loopback:
        return str(running if running == derived["floating"] else derived["controller_0"])
    if running:
        return running
    family = ip_network(wanted.cluster_service_subnet).version
    own = {one.address for one in interfaces.assigned() if (":" in one.address) == (family == 6)}
    if derived["controller_0"] in own:
        return str(derived["controller_0"])
    if found := interfaces.on_default_route(family):
        return found
    raise InputError(
        f"pillar k8s_bringup:advertise_address: needed, as this host has no IPv{family} default route "
        f"and not the address {derived['controller_0']}. Or set manage_loopback."
    )


def _endpoint(host: Host, now: Identity, address: str, port: int) -> str:
    wanted, derived = host.wanted, host.addresses["cluster_host"]
    if wanted.control_plane_endpoint:
        name, given = split_port(wanted.control_plane_endpoint)
        return f"{bracketed(name)}:{given or port}"
    if wanted.loopback and not wanted.advertise_address:
        return f"{bracketed(derived['floating'])}:{port}"
    if now.get("advertise_address") == address and now.get("port") == str(port):
        return now.get("control_plane_endpoint", f"{bracketed(address)}:{port}")
    floats = address == derived["controller_0"] and any(
        one.address == derived["floating"] for one in interfaces.assigned()
    )
    return f"{bracketed(derived['floating'] if floats else address)}:{port}"


def etcd(host: Host) -> dict[str, Any]:
    """StarlingX runs an etcd of its own. A choice in ``kubeadm_config`` replaces ours."""
    given = host.wanted.kubeadm_config.get("ClusterConfiguration", {}).get("etcd")
    own = f"http://{bracketed(host.addresses['cluster_host']['floating'])}:2379"
    return dict(given or ({"external": {"endpoints": [own]}} if host.wanted.starlingx else {"local": {}}))


def declared(host: Host) -> Identity:
    wanted, now, given = host.wanted, observed(host), host.wanted.kubeadm_config
    port = (given.get("InitConfiguration", {}).get("localAPIEndpoint") or {}).get("bindPort", 6443)
    address, store = _advertised(host, now), etcd(host)
    folder = (store.get("local") or {}).get("dataDir", "/var/lib/etcd")
    found = {
        "node_name": wanted.node_name or now.get("node_name") or host.default_name,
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
            pki.certificate(host.sources.text(source).encode(), source)
        )
    return found


def needs_rebuild(host: Host) -> dict[str, Any]:
    """Old and new values."""
    now = observed(host)
    goal = declared(host) if now else {}
    return {key: change(now[key], new) for key, new in goal.items() if now.get(key, new) != new}


def rebuild_id(reasons: dict[str, Any]) -> str:
    """Names one change to one cluster, so that a permission left in pillar allows no other."""
    instance = (
        pki.read(PKI / "front-proxy-ca.crt").serial_number if (PKI / "front-proxy-ca.crt").exists() else 0
    )
    return "rebuild-" + digests.of_json([reasons, instance])[:10]


def may_rebuild(host: Host, reasons: dict[str, Any]) -> bool:
    allowed = host.wanted.allow_rebuild
    return allowed if isinstance(allowed, bool) else rebuild_id(reasons) in allowed


def is_to_come(host: Host) -> bool:
    """True only in a dry run, for the steps after kubeadm's: there is no cluster to ask yet."""
    return not exists(host) or bool(stage(host) or needs_rebuild(host))


def mark(identity: Identity) -> str | None:
    """What a node knows its cluster by."""
    parts = [identity.get("control_plane_endpoint", ""), identity.get("k8s_root_ca_cert", "")]
    return " ".join(parts) if all(parts) else None
