"""The step ``checked``: check pillar against the host before anything changes, and report every error."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address, ip_network
from pathlib import Path

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.config.file_sources import SALT_PREFIX
from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.host import commands
from saltext_estate.core.plan.recorder import Recorder

from . import last_config, pillar
from .addons import manifests
from .addons.helm import releases
from .cluster import control_plane, health, pki, rebuild
from .config import networks
from .host import images, interfaces, load_balancer, runtime
from .host.context import PKI_DIR, Host
from .kubeadm import kubeadm_cli, kubeadm_yaml, version_skew
from .starlingx import checks, facts

_OLDEST_KUBEADM = (1, 31)  # the first with v1beta4


@contextmanager
def _collect_error(diagnostics: Diagnostics, key: str = "") -> Iterator[None]:
    """Report the block's error under our pillar ``key``, unless it already names a key, and go on."""
    try:
        yield
    except EstateError as error:
        log_failure(error)
        needs_prefix = key and not str(error).startswith("pillar ")
        diagnostics.errors.append(f"pillar {pillar.KEY}:{key}: {error}" if needs_prefix else str(error))


def check(host: Host, recorder: Recorder) -> str:
    """Check pillar, the programs, the files that pillar names, and the host. Raise with all the errors."""
    diagnostics = Diagnostics()
    config = pillar.read(pillar.require_key(host.pillar), diagnostics, host.resolve_sdb)
    if config:
        is_pillar_valid = not diagnostics.errors
        if not is_pillar_valid:  # with defaults for the invalid keys, the files can still be checked
            host.config = config
        _check_programs(host, diagnostics)
        _check_files(host, diagnostics, is_pillar_valid)
        if is_pillar_valid and not diagnostics.errors:
            _check_host(host, diagnostics)
    recorder.warnings += diagnostics.warnings
    diagnostics.raise_errors()
    return "The pillar fits this host."


def _check_programs(host: Host, diagnostics: Diagnostics) -> None:
    config = host.config
    required = ["kubeadm", "kubelet", "systemctl", "ip", "flock", images.loader_program(host)]
    if not host.is_worker and (config.helm.releases or config.helm.repositories):
        required.append("helm")
    if not host.is_worker and config.load_balancer:
        required += load_balancer.PROGRAMS
    missing = [name for name in required if not commands.find_program(name)]
    if missing:
        diagnostics.error("This host", f"install {', '.join(missing)} first.")
    if "kubeadm" not in missing:
        version = kubeadm_cli.kubeadm_version()
        if kubeadm_cli.major_minor(version) < _OLDEST_KUBEADM:
            diagnostics.error("This host", f"kubeadm is {version}, and 1.31 or later is needed.")
    if config.container_runtime == "docker":
        with _collect_error(diagnostics):
            runtime.read_docker_settings()


def _check_files(host: Host, diagnostics: Diagnostics, is_pillar_valid: bool) -> None:
    """Check the image archives, certificates, manifests and charts that pillar names."""
    config = host.config
    with _collect_error(diagnostics, "docker_images_archive_source"):
        for source in images.archives_to_load(host):
            if not source.startswith(SALT_PREFIX):
                images.read_image_names(Path(source))
    if host.is_worker:
        return
    if config.ssl_ca_cert:
        with _collect_error(diagnostics, "ssl_ca_cert"):
            pki.parse_certificate(host.sources.read_text(config.ssl_ca_cert).encode(), config.ssl_ca_cert)
    _check_root_ca(host, diagnostics)
    objects = []
    for index, manifest in enumerate(config.manifests):
        with _collect_error(diagnostics, f"manifests:{index}"):
            if is_pillar_valid or not manifest.template:  # a template needs valid addresses
                objects += manifests.read_objects(host, manifest)
    with _collect_error(diagnostics, "manifests"):
        manifests.check_distinct(objects)
    for name, release in config.helm.releases.items():
        with _collect_error(diagnostics, f"helm:releases:{name}:chart"):
            releases.check_chart(host, release)


def _check_root_ca(host: Host, diagnostics: Diagnostics) -> None:
    source = host.config.k8s_root_ca_cert
    key_source = host.config.k8s_root_ca_key
    certificate = None
    if source:
        with _collect_error(diagnostics, "k8s_root_ca_cert"):
            certificate = pki.parse_certificate(host.sources.read_text(source).encode(), source)
            if not pki.is_ca(certificate):
                raise EstateError(f"{source} is not a CA's certificate.")
            if pki.days_left(certificate) < 0:
                raise EstateError(f"{source} has expired.")
    if key_source:
        with _collect_error(diagnostics, "k8s_root_ca_key"):
            key = pki.parse_private_key(host.sources.read_text(key_source).encode(), key_source)
            if certificate and pki.fingerprint(key) != pki.fingerprint(certificate):
                raise EstateError(f"{key_source} is not the key of {source}.")


def _check_host(host: Host, diagnostics: Diagnostics) -> None:
    """Check the host's addresses, and any cluster that it already has, against a valid pillar."""
    if host.record.get("stage") == "leave":
        diagnostics.error(
            "This host", "its removal is unfinished. Run salt-run k8s_bringup.remove_node again."
        )
        return
    if host.is_worker:
        if control_plane.exists(host):
            diagnostics.error(
                f"pillar {pillar.KEY}:role", "pillar makes this host a worker, but it is a controller."
            )
        with _collect_error(diagnostics, "advertise_address"):
            _require_local_address(host.config.advertise_address)
        return
    if host.record.get("restore"):
        diagnostics.error("This host", "a restore is unfinished. Run salt-run k8s_bringup.restore again.")
        return
    if host.config.is_starlingx:
        checks.check(host, diagnostics)
        if not diagnostics.errors and facts.system_type() == "Standard":
            _check_standard_networks(host, diagnostics)
        if diagnostics.errors:
            return
    with _collect_error(diagnostics):
        last_config.load(host)
    with _collect_error(diagnostics, "advertise_address"):
        _check_node_address(host)
    if diagnostics.errors:
        return
    for host_check in (
        _check_ownership,
        _check_other_controllers,
        rebuild.check,
        _check_version,
        _check_kubeadm_config,
    ):
        with _collect_error(diagnostics):
            host_check(host)


def _check_standard_networks(host: Host, diagnostics: Diagnostics) -> None:
    """Check the networks again for a Standard system, which is always duplex and needs more addresses."""
    duplex_diagnostics = Diagnostics()
    networks.check(host.config, duplex_diagnostics, ())
    diagnostics.errors += duplex_diagnostics.errors
    for name in networks.NETWORKS:
        subnet = ip_network(getattr(host.config, f"{name}_subnet"))
        if name not in ("cluster_pod", "cluster_service") and subnet.prefixlen < 24:
            diagnostics.warn(
                f"pillar {pillar.KEY}:{name}_subnet", "StarlingX advises against more than a /24."
            )


def _require_local_address(address: str | None) -> None:
    if address and address not in {entry.address for entry in interfaces.list_addresses()}:
        raise EstateError(f"this host does not have the address {address}.")


def _check_node_address(host: Host) -> None:
    """Check that the host has or will get the node's address, and that it fits the cluster's subnets."""
    config = host.config
    address = control_plane.declared_identity(host)["advertise_address"]
    if not (config.manages_loopback and address in host.addresses["cluster_host"].values()):
        _require_local_address(address)
    for key in ("cluster_pod_subnet", "cluster_service_subnet"):
        subnet = ip_network(getattr(config, key))
        if subnet.version != ip_address(address).version:
            raise EstateError(f"{address} is not IPv{subnet.version}, as {key} is.")
        if ip_address(address) in subnet:
            raise EstateError(f"pillar {pillar.KEY}:{key}: {subnet} holds the node's own address, {address}.")


def _check_ownership(host: Host) -> None:
    """Refuse to overwrite a cluster, a membership, etcd data or a CA that this formula did not make."""
    if control_plane.interrupted_stage(host):
        return
    if control_plane.exists(host):
        if not host.record.get("kubeadm") and not host.config.adopt:
            raise EstateError(
                f"This host has a cluster that something else made. To take it over, set {pillar.KEY}:adopt "
                "and see with test=True what would change."
            )
        return
    identity = control_plane.declared_identity(host)
    if control_plane.KUBELET_CONF.exists():
        server = control_plane.kubeconfig_server(control_plane.KUBELET_CONF)
        raise EstateError(
            f"This host is a node of the cluster at {server}. "
            f"Set {pillar.KEY}:role to worker, or run kubeadm reset on it."
        )
    etcd = identity["etcd"]
    if etcd.startswith("local") and any(Path(etcd.removeprefix("local in ")).glob("member")):
        raise EstateError(f"etcd would be {etcd}, which already holds another etcd's data. Move that away.")
    ca_file = PKI_DIR / "ca.crt"
    existing_ca = pki.fingerprint(pki.read_certificate(ca_file)) if ca_file.exists() else None
    if existing_ca and identity.get("k8s_root_ca_cert", existing_ca) != existing_ca:
        raise EstateError(f"pillar {pillar.KEY}:k8s_root_ca_cert: {PKI_DIR} holds another CA. Move it away.")


def _check_other_controllers(host: Host) -> None:
    """Refuse to rebuild one of several controllers, or to adopt only some. A locked StarlingX has one."""
    if host.config.is_starlingx or control_plane.interrupted_stage(host) or not control_plane.exists(host):
        return
    is_adoption = host.config.adopt and not host.record.get("kubeadm")
    reasons = control_plane.rebuild_reasons(host)
    if reasons and host.has_peers:
        raise EstateError(
            f"Changing {', '.join(reasons)} needs a new cluster, and one of several controllers is never "
            "rebuilt. Undo the edit."
        )
    if not is_adoption and not reasons:
        return
    try:
        other_controllers = health.find_controllers(host) - {
            control_plane.node_name_from_kubeconfig() or control_plane.node_name_from_certificate()
        }
    except EstateError as error:
        if not is_adoption:  # a cluster that is down can still be rebuilt
            log_failure(error)
            return
        raise EstateError(
            f"pillar {pillar.KEY}:adopt: the cluster must be running, so that it can be checked. {error}"
        ) from error
    if len(other_controllers) >= len(host.controller_ids):
        key = "adopt" if is_adoption else "allow_rebuild"
        raise EstateError(
            f"pillar {pillar.KEY}:{key}: the cluster has other controllers "
            f"({', '.join(sorted(other_controllers))}), which would keep the former settings. "
            "Only a cluster with one controller can be rebuilt. To adopt it, list all in run:controllers."
        )


def _check_version(host: Host) -> None:
    declared = host.config.kubernetes_version
    version = kubeadm_cli.cluster_version(host)
    if declared and kubeadm_cli.parse_version(declared) < kubeadm_cli.parse_version(version):
        raise EstateError(
            f"pillar {pillar.KEY}:kubernetes_version: the cluster runs {version}, and cannot go back. "
            "Raise this key."
        )
    if control_plane.will_be_created(host):
        version_skew.check_controller(version)


def _check_kubeadm_config(host: Host) -> None:
    """Have kubeadm validate the documents, unless they are the ones in force."""
    documents = kubeadm_yaml.for_controller(host)
    if documents == host.record.get("kubeadm"):
        return
    with kubeadm_cli.temporary_config(host, documents, kubeadm_cli.cluster_version(host)) as config_option:
        try:
            kubeadm_cli.run(host, "config", "validate", config_option)
        except EstateError as error:
            raise EstateError(f"pillar {pillar.KEY}:kubeadm_config: {error}") from error
