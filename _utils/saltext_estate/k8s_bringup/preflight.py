"""Checks the pillar against the host before anything changes, and reports all that is wrong together."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address, ip_network
from pathlib import Path

from ..core import commands
from ..core.edits import Edits
from ..core.errors import EstateError
from ..core.findings import Findings
from ..core.sources import SALT
from . import (
    cluster,
    images,
    interfaces,
    last_config,
    manifests,
    networks,
    pillar,
    pki,
    rebuild,
    runtime,
    status,
)
from .helm import releases
from .host import PKI, Host
from .kubeadm import documents, program, skew
from .starlingx import checks, facts

_OLDEST = (1, 31)  # the first kubeadm with v1beta4


@contextmanager
def _at(findings: Findings, key: str = "") -> Iterator[None]:
    try:
        yield
    except EstateError as err:
        named = str(err).startswith("pillar ") or not key
        findings.errors.append(str(err) if named else f"pillar {pillar.KEY}:{key}: {err}")


def check(host: Host, edits: Edits) -> str:
    findings = Findings()
    if wanted := pillar.read(pillar.need(host.pillar), findings, host.resolve):
        is_sound = not findings.errors
        if not is_sound:  # with defaults for what is wrong, so that the files can be checked too
            host.wanted = wanted
        _programs(host, findings)
        _files(host, findings, is_sound)
        if is_sound and not findings.errors:
            _on_this_host(host, findings)
    edits.warnings += findings.warnings
    findings.raise_errors()
    return "The pillar fits this host."


def _programs(host: Host, findings: Findings) -> None:
    wanted = host.wanted
    needed = ["kubeadm", "kubelet", "systemctl", "ip", "flock", images.program(host)]
    if not host.is_worker and (wanted.helm.releases or wanted.helm.repositories):
        needed.append("helm")
    if lacking := [name for name in needed if not commands.find(name)]:
        findings.error("This host", f"install {', '.join(lacking)} first.")
    if "kubeadm" not in lacking and program.minor(own := program.own_version()) < _OLDEST:
        findings.error("This host", f"kubeadm is {own}, and 1.31 or later is needed.")
    if wanted.container_runtime == "docker":
        with _at(findings):
            runtime.docker_settings()


def _files(host: Host, findings: Findings, is_sound: bool) -> None:
    wanted = host.wanted
    with _at(findings, "docker_images_archive_source"):
        for source in images.due(host):
            if not source.startswith(SALT):
                images.names_in(Path(source))
    if host.is_worker:
        return
    if wanted.ssl_ca_cert:
        with _at(findings, "ssl_ca_cert"):
            pki.certificate(host.sources.text(wanted.ssl_ca_cert).encode(), wanted.ssl_ca_cert)
    _ca(host, findings)
    items = []
    for number, manifest in enumerate(wanted.manifests):
        with _at(findings, f"manifests:{number}"):
            if is_sound or not manifest.template:  # a template needs the addresses
                items += manifests.read(host, manifest)
    with _at(findings, "manifests"):
        manifests.check_distinct(items)
    for name, release in wanted.helm.releases.items():
        with _at(findings, f"helm:releases:{name}:chart"):
            releases.check(host, release)


def _ca(host: Host, findings: Findings) -> None:
    source, key_source, found = host.wanted.k8s_root_ca_cert, host.wanted.k8s_root_ca_key, None
    with _at(findings, "k8s_root_ca_cert"):
        found = pki.certificate(host.sources.text(source).encode(), source) if source else None
        if found and not pki.is_ca(found):
            raise EstateError(f"{source} is not a CA's certificate.")
        if found and pki.days_left(found) < 0:
            raise EstateError(f"{source} has expired.")
    with _at(findings, "k8s_root_ca_key"):
        key = pki.private_key(host.sources.text(key_source).encode(), key_source) if key_source else None
        if key and found and pki.fingerprint(key) != pki.fingerprint(found):
            raise EstateError(f"{key_source} is not the key of {source}.")


def _on_this_host(host: Host, findings: Findings) -> None:
    if host.is_worker:
        if cluster.exists(host):
            findings.error(f"pillar {pillar.KEY}:role", "this host is to be a worker, but is a controller.")
        with _at(findings, "advertise_address"):
            _must_be_assigned(host.wanted.advertise_address)
        return
    if host.wanted.starlingx:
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


def _standard(host: Host, findings: Findings) -> None:
    """Such a system is duplex, whatever pillar says, which needs more addresses."""
    again = Findings()
    networks.check(host.wanted, again, ())
    findings.errors += again.errors
    for name in networks.NETWORKS:
        subnet = ip_network(getattr(host.wanted, f"{name}_subnet"))
        if name not in ("cluster_pod", "cluster_service") and subnet.prefixlen < 24:
            findings.warn(f"pillar {pillar.KEY}:{name}_subnet", "StarlingX advises against more than a /24.")


def _must_be_assigned(address: str | None) -> None:
    if address and address not in {one.address for one in interfaces.assigned()}:
        raise EstateError(f"this host does not have the address {address}.")


def _address(host: Host) -> None:
    wanted, address = host.wanted, cluster.declared(host)["advertise_address"]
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
    if cluster.stage(host):
        return
    if cluster.exists(host):
        if not host.record.get("kubeadm") and not host.wanted.adopt:
            raise EstateError(
                f"This host has a cluster that something else made. To take it over, set {pillar.KEY}:adopt "
                "and see with test=True what would change."
            )
        return
    goal = cluster.declared(host)
    if cluster.KUBELET_CONF.exists():
        raise EstateError(
            f"This host is a node of the cluster at {cluster.server_of(cluster.KUBELET_CONF)}. "
            f"Set {pillar.KEY}:role to worker, or run kubeadm reset on it."
        )
    if goal["etcd"].startswith("local") and any(Path(goal["etcd"].removeprefix("local in ")).glob("member")):
        raise EstateError(f"etcd is to be {goal['etcd']}, which holds another's data. Move that away.")
    present = pki.fingerprint(pki.read(PKI / "ca.crt")) if (PKI / "ca.crt").exists() else None
    if present and goal.get("k8s_root_ca_cert", present) != present:
        raise EstateError(f"pillar {pillar.KEY}:k8s_root_ca_cert: {PKI} holds another CA. Move it away.")


def _only_controller(host: Host) -> None:
    """Refuse to adopt or rebuild one of several controllers. A locked StarlingX has no other."""
    if host.wanted.starlingx or cluster.stage(host) or not cluster.exists(host):
        return
    is_adoption = host.wanted.adopt and not host.record.get("kubeadm")
    if not is_adoption and not cluster.needs_rebuild(host):
        return
    try:
        others = status.controllers(host) - {cluster.node_name() or cluster.kubelet_name()}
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
    pinned, version = host.wanted.kubernetes_version, program.version(host)
    if pinned and pinned.removeprefix("v") != version.removeprefix("v"):
        raise EstateError(
            f"pillar {pillar.KEY}:kubernetes_version: the cluster runs {version}. "
            "Upgrades are for kubeadm upgrade; afterwards, change this key."
        )
    if cluster.is_to_come(host):
        skew.check_controller(version)


def _kubeadm_config(host: Host) -> None:
    goal = documents.controller(host)
    if goal != host.record.get("kubeadm"):
        with program.draft(host, documents.text(goal, program.version(host))) as config:
            try:
                program.run(host, "config", "validate", config)
            except EstateError as err:
                raise EstateError(f"pillar {pillar.KEY}:kubeadm_config: {err}") from None
