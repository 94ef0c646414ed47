"""Reads and checks pillar ``k8s_bringup``, with no look at the host."""

from __future__ import annotations

import zoneinfo
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..core import config, diff, secrets
from ..core.errors import InputError
from ..core.findings import Findings, suggestion
from ..core.pillars import Pillar, whole
from . import networks
from .config import BringupConfig, Playbook, Run

KEY = "k8s_bringup"

# How the playbook spells "not set".
UNSET: tuple[Any, ...] = (None, "", "undef", "derived", {})

# Variables of StarlingX's other roles that look like a slip of the pen for one of ours.
_OTHER_ROLES = (
    "admin_",
    "ansible_",
    "apiserver_extra_",
    "etcd_root_ca_",
    "management_gateway_address",
    "systemcontroller_",
    *(f"{name}_floating_address" for name in ("pxeboot", "management", "cluster_host")),
    *(f"{name}_node_" for name in ("pxeboot", "management", "cluster_host")),
)
# Settings of kubeadm that have a key of their own, or that the steps rely on.
_OURS = {
    "InitConfiguration.localAPIEndpoint.advertiseAddress": "advertise_address",
    "InitConfiguration.nodeRegistration.name": "node_name",
    "JoinConfiguration.nodeRegistration.name": "node_name",
    "ClusterConfiguration.controlPlaneEndpoint": "control_plane_endpoint",
    "ClusterConfiguration.kubernetesVersion": "kubernetes_version",
    "ClusterConfiguration.networking.podSubnet": "cluster_pod_subnet",
    "ClusterConfiguration.networking.serviceSubnet": "cluster_service_subnet",
    "ClusterConfiguration.apiServer.certSANs": "apiserver_cert_sans",
    "ClusterConfiguration.certificatesDir": None,
    "InitConfiguration.bootstrapTokens": None,
    "JoinConfiguration.discovery": None,
    "JoinConfiguration.controlPlane": None,
}


def applies(pillar: Pillar) -> bool:
    """The master's id has only ``run``."""
    source = pillar.get(KEY)
    return KEY in pillar and not (isinstance(source, Mapping) and set(source) == {"run"})


def check(pillar: Pillar, findings: Findings, resolve: secrets.Resolver) -> None:
    if applies(pillar):
        read(pillar, findings, resolve)
    elif KEY in pillar:
        config.load(Run, pillar[KEY]["run"], f"{KEY}:run", findings, None)


def load(pillar: Pillar, resolve: secrets.Resolver) -> BringupConfig:
    findings = Findings()
    return findings.sound(read(whole(pillar), findings, resolve))


def need(pillar: Pillar) -> Pillar:
    if KEY not in whole(pillar):
        raise InputError(f"This minion's pillar has no {KEY}. For all the defaults, write {KEY}: {{}}.")
    return pillar


def read(pillar: Pillar, findings: Findings, resolve: secrets.Resolver) -> BringupConfig | None:
    """Keys that are wrong get their defaults, so that the rest can be checked in the same go."""
    source = config.plain(pillar.get(KEY) or {})
    if not isinstance(source, dict):
        return config.load(BringupConfig, source, KEY, findings, resolve)
    source = {key: value for key, value in source.items() if _is_read(str(key), value, findings)}
    unreadable = []
    if (wanted := config.load(BringupConfig, source, KEY, findings, resolve)) is None:
        unreadable = [
            key
            for key in source
            if not config.load(BringupConfig, {key: source[key]}, KEY, Findings(), resolve)
        ]
        rest = {key: value for key, value in source.items() if key not in unreadable}
        wanted = BringupConfig.model_validate(rest, context=resolve)
    networks.check(wanted, findings, list(map(str, unreadable)))
    if ("k8s_root_ca_cert" in source) != ("k8s_root_ca_key" in source):
        findings.error(f"pillar {KEY}:k8s_root_ca_cert", "give both it and k8s_root_ca_key, or neither.")
    _check_rest(wanted, findings, resolve)
    return wanted


def _is_read(key: str, value: Any, findings: Findings) -> bool:
    if key in BringupConfig.model_fields:
        return value not in UNSET if key in Playbook.model_fields else value is not None
    if not key.startswith(_OTHER_ROLES) and suggestion(key, BringupConfig.model_fields, cutoff=0.82):
        return True  # a typo, which the model reports
    findings.warn(f"pillar {KEY}:{key}", "ignored, as a variable of another role.")
    return False


def _check_rest(wanted: BringupConfig, findings: Findings, resolve: secrets.Resolver) -> None:
    where = f"pillar {KEY}:"
    if not _is_zone(wanted.timezone) and _is_zone("UTC"):
        hint = suggestion(wanted.timezone, zoneinfo.available_timezones())
        findings.error(f"{where}timezone", f"there is no zone {wanted.timezone}.{hint}")
    if not wanted.is_secure_registry and not wanted.insecure_registry:
        findings.warn(f"{where}is_secure_registry", "ignored, as docker_registries has no unified url.")
    for path in dict.fromkeys(path for path, _ in diff.leaves(wanted.kubeadm_config)):
        for ours, key in _OURS.items():
            if path == ours or path.startswith((f"{ours}.", f"{ours}[")):
                advice = f"set {KEY}:{key} instead." if key else "this cannot be changed."
                findings.error(f"{where}kubeadm_config:{path.replace('.', ':')}", advice)
    for name, release in wanted.helm.releases.items():
        with findings.at(f"{where}helm:releases:{name}:values"):
            secrets.resolved(release.values, resolve)
    if wanted.run and wanted.run.waves and wanted.loopback and not wanted.advertise_address:
        findings.warn(f"{where}run:waves", "other nodes cannot reach addresses on lo. Set advertise_address.")


def _is_zone(name: str) -> bool:
    with suppress(zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return bool(zoneinfo.ZoneInfo(name))
    return False
