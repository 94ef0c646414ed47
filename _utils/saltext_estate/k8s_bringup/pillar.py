"""Reads and checks pillar ``k8s_bringup``, with no look at the host."""

from __future__ import annotations

import math
import zoneinfo
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.diagnostics import Diagnostics, did_you_mean
from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.errors import InputError
from saltext_estate.core.plan import diff
from saltext_estate.core.runtime.pillar_loader import Pillar, require_rendered

from .config import (
    PUBLIC_REGISTRIES,
    BringupConfig,
    PlaybookVariables,
    Registry,
    RunSettings,
    extra_args,
    networks,
)

KEY = "k8s_bringup"

# How the playbook spells "not set".
UNSET: tuple[Any, ...] = (None, "", "undef", "derived", {})

# Variables of StarlingX's other roles that look like a slip of the pen for one of ours.
_OTHER_ROLES = (
    "admin_",
    "ansible_",
    "apiserver_extra_",
    "etcd_root_ca_",
    "systemcontroller_",
    *(
        f"{name}_{rest}"
        for name in ("pxeboot", "management", "cluster_host")
        for rest in ("floating_address", "gateway_address", "node_")
    ),
)
# What another role reads beside a registry's url, to fill StarlingX's local registry.
_REGISTRY_LOGIN = ("type", "username", "password", "secure")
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

# Flags that say what the cluster is. Changed behind its back, they would make it look like another.
_OUR_FLAGS = (
    "advertise-address",
    "cluster-cidr",
    "data-dir",
    "etcd-servers",
    "secure-port",
    "service-cluster-ip-range",
)
_MANIFESTS = PurePosixPath("/etc/kubernetes/manifests")  # where kubeadm writes, whatever it is told
_LARGEST_EXACT = 2**53  # Helm holds every number as a float


def applies(pillar: Pillar) -> bool:
    """The master's id has only ``run``."""
    source = pillar.get(KEY)
    return KEY in pillar and not (isinstance(source, Mapping) and set(source) == {"run"})


def check(pillar: Pillar, findings: Diagnostics, resolve: secrets.Resolver) -> None:
    if applies(pillar):
        read(pillar, findings, resolve)
    elif KEY in pillar:
        validation.load(RunSettings, pillar[KEY]["run"], f"{KEY}:run", findings, None)


def load(pillar: Pillar, resolve: secrets.Resolver) -> BringupConfig:
    findings = Diagnostics()
    return findings.value_or_raise(read(require_rendered(pillar, KEY), findings, resolve))


def require_key(pillar: Pillar) -> Pillar:
    if KEY not in require_rendered(pillar, KEY):
        raise InputError(f"This minion's pillar has no {KEY}. For all the defaults, write {KEY}: {{}}.")
    return pillar


def read(pillar: Pillar, findings: Diagnostics, resolve: secrets.Resolver) -> BringupConfig | None:
    """Keys that are wrong get their defaults, so that the rest can be checked in the same go."""
    source = validation.to_plain_data({} if pillar.get(KEY) is None else pillar[KEY])
    if not isinstance(source, dict):
        return validation.load(BringupConfig, source, KEY, findings, resolve)
    source = {key: value for key, value in source.items() if _is_read(str(key), value, findings)}
    _drop_registry_logins(source.get("docker_registries"), findings)

    def load_only(keys: Iterable[str], found: Diagnostics) -> BringupConfig | None:
        return validation.load(BringupConfig, {key: source[key] for key in keys}, KEY, found, resolve)

    unreadable = []
    if (wanted := load_only(source, findings)) is None:
        unreadable = [key for key in source if load_only([key], Diagnostics()) is None]
        rest = {key: value for key, value in source.items() if key not in unreadable}
        wanted = BringupConfig.model_validate(rest, context=resolve)
    if "defaults" in wanted.docker_registries:
        urls = with_default_url({name: one.url for name, one in wanted.docker_registries.items()})
        registries = {name: Registry(url=url) for name, url in urls.items()}
        wanted = wanted.model_copy(update={"docker_registries": registries})
    networks.check(wanted, findings, list(map(str, unreadable)))
    if ("k8s_root_ca_cert" in source) != ("k8s_root_ca_key" in source):
        findings.error(f"pillar {KEY}:k8s_root_ca_cert", "give both it and k8s_root_ca_key, or neither.")
    _check_rest(wanted, findings, resolve)
    return wanted


def with_default_url(urls: Mapping[str, str | None]) -> dict[str, str | None]:
    """In today's playbook, the registry ``defaults`` stands for each that has no url of its own."""
    names = [name for name in dict.fromkeys([*PUBLIC_REGISTRIES, *urls]) if name != "defaults"]
    return {name: urls.get(name) or (None if name == "unified" else urls.get("defaults")) for name in names}


def _drop_registry_logins(registries: Any, findings: Diagnostics) -> None:
    for name, one in registries.items() if isinstance(registries, dict) else ():
        for key in _REGISTRY_LOGIN:
            if isinstance(one, dict) and one.pop(key, None) is not None:
                findings.warn(f"pillar {KEY}:docker_registries:{name}:{key}", "ignored. Only url is read.")


def _is_read(key: str, value: Any, findings: Diagnostics) -> bool:
    if key == KEY:
        findings.error(f"pillar {KEY}:{key}", "the key is inside itself. Remove one of the two.")
        return False
    if key in BringupConfig.model_fields:
        return value not in UNSET if key in PlaybookVariables.model_fields else value is not None
    if not key.startswith(_OTHER_ROLES) and did_you_mean(key, BringupConfig.model_fields, cutoff=0.82):
        return True  # a typo, which the model reports
    findings.warn(f"pillar {KEY}:{key}", "ignored, as a variable of another role.")
    return False


def _check_rest(wanted: BringupConfig, findings: Diagnostics, resolve: secrets.Resolver) -> None:
    where = f"pillar {KEY}:"
    if not _is_zone(wanted.timezone) and _is_zone("UTC"):
        hint = did_you_mean(wanted.timezone, zoneinfo.available_timezones())
        findings.error(f"{where}timezone", f"there is no zone {wanted.timezone}.{hint}")
    if not wanted.is_secure_registry and not wanted.insecure_registry:
        findings.warn(f"{where}is_secure_registry", "ignored, as docker_registries has no unified url.")
    _check_kubeadm(wanted.kubeadm_config, "", findings)
    _check_arguments(wanted.kubeadm_config, findings)
    for path, value in diff.iter_leaves(wanted.kubeadm_config.get("ClusterConfiguration", {})):
        part, _, rest = path.partition(".extraArgs")
        if (flag := value if rest.endswith("].name") else rest[1:].partition("[")[0]) in _OUR_FLAGS:
            place = f"kubeadm_config:ClusterConfiguration:{part.replace('.', ':')}:extraArgs"
            findings.error(f"{where}{place}", f"{flag} follows from other keys, and cannot be set here.")
    for name, release in wanted.helm.releases.items():
        with findings.catch_at(f"{where}helm:releases:{name}:values"):
            secrets.resolve_nested(release.values, resolve)
        _check_values(release.values, f"{where}helm:releases:{name}:values", findings)
    if wanted.run and wanted.run.waves and wanted.loopback and not wanted.advertise_address:
        findings.warn(f"{where}run:waves", "other nodes cannot reach addresses on lo. Set advertise_address.")


def _check_kubeadm(given: Mapping[Any, Any], prefix: str, findings: Diagnostics) -> None:
    for name, value in given.items():
        path = f"{prefix}{name}"
        where = f"pillar {KEY}:kubeadm_config:{path.replace('.', ':')}"
        if path in _OURS:
            key = _OURS[path]
            findings.error(where, f"set {KEY}:{key} instead." if key else "this cannot be changed.")
        elif isinstance(value, Mapping):
            _check_kubeadm(value, f"{path}.", findings)
        elif any(ours.startswith(f"{path}.") for ours in _OURS):
            findings.error(where, "need a mapping, since some of its keys cannot be removed.")


def _check_arguments(kubeadm_config: Mapping[Any, Any], findings: Diagnostics) -> None:
    try:
        for kind, document in kubeadm_config.items():
            extra_args.with_argument_mappings(document, kind)
        for kind in ("InitConfiguration", "JoinConfiguration"):
            extra_args.declared_node_labels(kubeadm_config, kind)
    except InputError as err:
        findings.errors.append(str(err))
        return
    flags = extra_args.kubelet_arguments(kubeadm_config, "InitConfiguration").get("pod-manifest-path") or ()
    folders = [
        ("InitConfiguration:nodeRegistration:kubeletExtraArgs:pod-manifest-path", flag) for flag in flags
    ]
    folders.append(
        (
            "KubeletConfiguration:staticPodPath",
            get_nested(kubeadm_config, "KubeletConfiguration", "staticPodPath"),
        )
    )
    for key, folder in folders:
        if folder and PurePosixPath(str(folder)) != _MANIFESTS:
            findings.error(
                f"pillar {KEY}:kubeadm_config:{key}",
                f"the kubelet would stop the control plane, which is in {_MANIFESTS}. Remove this key.",
            )


def _check_values(value: Any, where: str, findings: Diagnostics) -> None:
    """Refuse what would not reach a chart as it was typed."""
    if isinstance(value, dict):
        for key, item in value.items():
            with findings.catch_at(f"{where}:{key}"):
                validation.parse_text(key)
            _check_values(item, f"{where}:{key}", findings)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            _check_values(item, f"{where}:{index}", findings)
    elif isinstance(value, float) and (value.is_integer() or not math.isfinite(value)):
        findings.error(where, "Helm would change this number, as it turns 1.0 into 1. Quote it.")
    elif isinstance(value, int) and abs(value) > _LARGEST_EXACT:
        findings.error(where, "Helm would round a number of this size. Quote it.")
    elif not isinstance(value, str | int | float | None):
        findings.error(
            where, f"YAML read this as a {type(value).__name__}, which Helm does not take. Quote it."
        )


def _is_zone(name: str) -> bool:
    with suppress(zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return bool(zoneinfo.ZoneInfo(name))
    return False
