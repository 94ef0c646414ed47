"""Checks the pillar against the host before anything changes, and reports all that is wrong together."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address, ip_network
from pathlib import Path

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.config.file_sources import SALT_PREFIX
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands
from saltext_estate.core.plan.edits import Edits
from saltext_estate.k8s_bringup.addons.helm import releases
from saltext_estate.k8s_bringup.host.context import PKI_DIR, Host

from . import last_config, pillar
from .addons import manifests
from .cluster import control_plane, health, pki, rebuild
from .config import networks
from .host import images, interfaces, runtime
from .kubeadm import kubeadm_cli, kubeadm_yaml, version_skew
from .starlingx import checks, facts

_OLDEST = (1, 31)  # the first kubeadm with v1beta4


@contextmanager
def _at(findings: Diagnostics, key: str = "") -> Iterator[None]:
    try:
        yield
    except EstateError as err:
        named = str(err).startswith("pillar ") or not key
        findings.errors.append(str(err) if named else f"pillar {pillar.KEY}:{key}: {err}")


def check(host: Host, edits: Edits) -> str:
    findings = Diagnostics()
    if wanted := pillar.read(pillar.require_key(host.pillar), findings, host.resolve_sdb):
        is_sound = not findings.errors
        if not is_sound:  # with defaults for what is wrong, so that the files can be checked too
            host.config = wanted
        _programs(host, findings)
        _files(host, findings, is_sound)
        if is_sound and not findings.errors:
            _on_this_host(host, findings)
    edits.warnings += findings.warnings
    findings.raise_errors()
    return "The pillar fits this host."


def _programs(host: Host, findings: Diagnostics) -> None:
    wanted = host.config
    needed = ["kubeadm", "kubelet", "systemctl", "ip", "flock", images.loader_program(host)]
    if not host.is_worker and (wanted.helm.releases or wanted.helm.repositories):
        needed.append("helm")
    if lacking := [name for name in needed if not commands.find_program(name)]:
        findings.error("This host", f"install {', '.join(lacking)} first.")
    if "kubeadm" not in lacking and kubeadm_cli.major_minor(own := kubeadm_cli.kubeadm_version()) < _OLDEST:
        findings.error("This host", f"kubeadm is {own}, and 1.31 or later is needed.")
    if wanted.container_runtime == "docker":
        with _at(findings):
            runtime.read_docker_settings()


def _files(host: Host, findings: Diagnostics, is_sound: bool) -> None:
    wanted = host.config
    with _at(findings, "docker_images_archive_source"):
        for source in images.archives_to_load(host):
            if not source.startswith(SALT_PREFIX):
                images.read_image_names(Path(source))
    if host.is_worker:
        return
    if wanted.ssl_ca_cert:
        with _at(findings, "ssl_ca_cert"):
            pki.parse_certificate(host.sources.read_text(wanted.ssl_ca_cert).encode(), wanted.ssl_ca_cert)
    _ca(host, findings)
    items = []
    for number, manifest in enumerate(wanted.manifests):
        with _at(findings, f"manifests:{number}"):
            if is_sound or not manifest.template:  # a template needs the addresses
                items += manifests.read_objects(host, manifest)
    with _at(findings, "manifests"):
        manifests.check_distinct(items)
    for name, release in wanted.helm.releases.items():
        with _at(findings, f"helm:releases:{name}:chart"):
            releases.check_chart(host, release)


def _ca(host: Host, findings: Diagnostics) -> None:
    source, key_source, found = host.config.k8s_root_ca_cert, host.config.k8s_root_ca_key, None
    with _at(findings, "k8s_root_ca_cert"):
        found = pki.parse_certificate(host.sources.read_text(source).encode(), source) if source else None
        if found and not pki.is_ca(found):
            raise EstateError(f"{source} is not a CA's certificate.")
        if found and pki.days_left(found) < 0:
            raise EstateError(f"{source} has expired.")
    with _at(findings, "k8s_root_ca_key"):
        key = (
            pki.parse_private_key(host.sources.read_text(key_source).encode(), key_source)
            if key_source
            else None
        )
        if key and found and pki.fingerprint(key) != pki.fingerprint(found):
            raise EstateError(f"{key_source} is not the key of {source}.")


def _on_this_host(host: Host, findings: Diagnostics) -> None:
    if host.is_worker:
        if control_plane.exists(host):
            findings.error(f"pillar {pillar.KEY}:role", "this host is to be a worker, but is a controller.")
        with _at(findings, "advertise_address"):
            _must_be_assigned(host.config.advertise_address)
        return
    if host.config.starlingx:
        checks.check(host, findings)
        if not findings.errors and facts.system_type() == "Standard":
            _standard(host, findings)
        if findings.errors:
            return
    with _at(findings):
        last_config.load(host)
    with _at(findings, "advertise_address"):
        _address(host)
    if not findings.errors:
        for host_check in (_ownership, _only_controller, rebuild.check, _version, _kubeadm_config):
            with _at(findings):
                host_check(host)


def _standard(host: Host, findings: Diagnostics) -> None:
    """Such a system is duplex, whatever pillar says, which needs more addresses."""
    again = Diagnostics()
    networks.check(host.config, again, ())
    findings.errors += again.errors
    for name in networks.NETWORKS:
        subnet = ip_network(getattr(host.config, f"{name}_subnet"))
        if name not in ("cluster_pod", "cluster_service") and subnet.prefixlen < 24:
            findings.warn(f"pillar {pillar.KEY}:{name}_subnet", "StarlingX advises against more than a /24.")


def _must_be_assigned(address: str | None) -> None:
    if address and address not in {one.address for one in interfaces.list_addresses()}:
        raise EstateError(f"this host does not have the address {address}.")


def _address(host: Host) -> None:
    wanted, address = host.config, control_plane.declared_identity(host)["advertise_address"]
    if not (wanted.loopback and address in host.addresses["cluster_host"].values()):
        _must_be_assigned(address)
    for key in ("cluster_pod_subnet", "cluster_service_subnet"):
        subnet = ip_network(getattr(wanted, key))
        if subnet.version != ip_address(address).version:
            raise EstateError(f"{address} is not IPv{subnet.version}, as {key} is.")
        if ip_address(address) in subnet:
            raise EstateError(f"pillar {pillar.KEY}:{key}: {subnet} holds the node's own address, {address}.")


def _ownership(host: Host) -> None:
    """What is on the host and not of our making is never overwritten unasked."""
    if control_plane.interrupted_stage(host):
        return
    if control_plane.exists(host):
        if not host.record.get("kubeadm") and not host.config.adopt:
            raise EstateError(
                f"This host has a cluster that something else made. To take it over, set {pillar.KEY}:adopt "
                "and see with test=True what would change."
            )
        return
    goal = control_plane.declared_identity(host)
    if control_plane.KUBELET_CONF.exists():
        raise EstateError(
            f"This host is a node of the cluster at {control_plane.kubeconfig_server(control_plane.KUBELET_CONF)}. "
            f"Set {pillar.KEY}:role to worker, or run kubeadm reset on it."
        )
    if goal["etcd"].startswith("local") and any(Path(goal["etcd"].removeprefix("local in ")).glob("member")):
        raise EstateError(f"etcd is to be {goal['etcd']}, which holds another's data. Move that away.")
    present = (
        pki.fingerprint(pki.read_certificate(PKI_DIR / "ca.crt")) if (PKI_DIR / "ca.crt").exists() else None
    )
    if present and goal.get("k8s_root_ca_cert", present) != present:
        raise EstateError(f"pillar {pillar.KEY}:k8s_root_ca_cert: {PKI_DIR} holds another CA. Move it away.")


def _only_controller(host: Host) -> None:
    """Refuse to adopt or rebuild one of several controllers. A locked StarlingX has no other."""
    if host.config.starlingx or control_plane.interrupted_stage(host) or not control_plane.exists(host):
        return
    is_adoption = host.config.adopt and not host.record.get("kubeadm")
    if not is_adoption and not control_plane.rebuild_reasons(host):
        return
    try:
        others = health.find_controllers(host) - {
            control_plane.node_name_from_kubeconfig() or control_plane.node_name_from_certificate()
        }
    except EstateError as err:
        if not is_adoption:  # a rebuild is the way out for a cluster that is down
            return
        raise EstateError(
            f"pillar {pillar.KEY}:adopt: the cluster must run, to be checked first. {err}"
        ) from None
    if others:
        place = f"pillar {pillar.KEY}:adopt" if is_adoption else f"pillar {pillar.KEY}:allow_rebuild"
        raise EstateError(
            f"{place}: the cluster has other controllers ({', '.join(sorted(others))}), which would keep "
            "the former settings. Only a cluster with one controller can be adopted or rebuilt."
        )


def _version(host: Host) -> None:
    pinned, version = host.config.kubernetes_version, kubeadm_cli.cluster_version(host)
    if pinned and pinned.removeprefix("v") != version.removeprefix("v"):
        raise EstateError(
            f"pillar {pillar.KEY}:kubernetes_version: the cluster runs {version}. "
            "Upgrades are for kubeadm upgrade; afterwards, change this key."
        )
    if control_plane.will_be_created(host):
        version_skew.check_controller(version)


def _kubeadm_config(host: Host) -> None:
    goal = kubeadm_yaml.for_controller(host)
    if goal != host.record.get("kubeadm"):
        with kubeadm_cli.temporary_config(
            host, kubeadm_yaml.dump(goal, kubeadm_cli.cluster_version(host))
        ) as config:
            try:
                kubeadm_cli.run(host, "config", "validate", config)
            except EstateError as err:
                raise EstateError(f"pillar {pillar.KEY}:kubeadm_config: {err}") from None
