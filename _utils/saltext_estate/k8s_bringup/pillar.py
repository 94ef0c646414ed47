"""Load and validate pillar ``k8s_bringup``, without looking at the host."""

from __future__ import annotations

import math
import zoneinfo
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from saltext_estate.core import hashing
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
from .provider import PROVIDER

KEY = "k8s_bringup"

# The ways in which the playbook spells "not set".
UNSET: tuple[Any, ...] = (None, "", "undef", "derived", {})

# Variables of the playbook's other roles that would otherwise look like a typo for one of our keys.
_OTHER_ROLE_PREFIXES = (
    "admin_",
    "ansible_",
    "apiserver_extra_",
    "etcd_root_ca_",
    "systemcontroller_",
    *(
        f"{network}_{suffix}"
        for network in ("pxeboot", "management", "cluster_host")
        for suffix in ("floating_address", "gateway_address", "node_")
    ),
)
# Another role reads these beside a registry's url, to fill StarlingX's local registry.
_REGISTRY_LOGIN_KEYS = ("type", "username", "password", "secure")
# The kubeadm settings that kubeadm_config may not set, each with the pillar key to use instead.
# Those with None have no such key: the steps rely on them.
_RESERVED_SETTINGS = {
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
# The cluster's identity is read from these flags. Overriding one would make it look like another cluster.
_RESERVED_FLAGS = (
    "advertise-address",
    "cluster-cidr",
    "data-dir",
    "etcd-servers",
    "secure-port",
    "service-cluster-ip-range",
)
_STATIC_POD_DIR = PurePosixPath("/etc/kubernetes/manifests")  # kubeadm writes there, whatever it is told
_LARGEST_EXACT_INTEGER = 2**53  # Helm holds every number as a float


def check(pillar: Pillar, diagnostics: Diagnostics, resolve: secrets.Resolver) -> None:
    """Report every error in a node's pillar, or in the runner's settings, for ``estate.validate``."""
    if PROVIDER.applies(pillar):
        read(pillar, diagnostics, resolve)
    elif KEY in pillar:
        validation.load(RunSettings, pillar[KEY]["run"], f"{KEY}:run", diagnostics, None)


def load(pillar: Pillar, resolve: secrets.Resolver) -> BringupConfig:
    """Return the validated config. Raises InputError with every error that it has."""
    diagnostics = Diagnostics()
    return diagnostics.value_or_raise(read(require_rendered(pillar, KEY), diagnostics, resolve))


def as_worker(pillar: Pillar) -> Pillar:
    """Return the pillar of a host that the waves name. A worker needs no ``k8s_bringup`` of its own."""
    return pillar if PROVIDER.applies(pillar) else {**pillar, KEY: {"role": "worker"}}


def digest(pillar: Pillar) -> str:
    """
    Return a digest of a node's pillar, without the runner's settings. Wave journals store it.

    It is not keyed, and pillar holds secrets, so it must stay out of jobs and returns.
    """
    section = validation.to_plain_data(pillar.get(KEY) or {})
    if isinstance(section, dict):
        section = {key: value for key, value in section.items() if key != "run"}
    return hashing.sha256_of_json(section, sort_keys=False)


def require_key(pillar: Pillar) -> Pillar:
    """Return the pillar. Raises InputError if it failed to render, or has no ``k8s_bringup``."""
    if KEY not in require_rendered(pillar, KEY):
        raise InputError(f"This minion's pillar has no {KEY}. For all the defaults, write {KEY}: {{}}.")
    return pillar


def read(pillar: Pillar, diagnostics: Diagnostics, resolve: secrets.Resolver) -> BringupConfig | None:
    """
    Return the config, and report its errors and warnings to ``diagnostics``.

    An invalid key gets its default, so that the other keys can be checked in the same pass.
    """
    section = validation.to_plain_data({} if pillar.get(KEY) is None else pillar[KEY])
    if not isinstance(section, dict):
        return validation.load(BringupConfig, section, KEY, diagnostics, resolve)
    section = {key: value for key, value in section.items() if _should_load(str(key), value, diagnostics)}
    _drop_registry_logins(section.get("docker_registries"), diagnostics)

    def load_keys(keys: Iterable[str], report_to: Diagnostics) -> BringupConfig | None:
        return validation.load(BringupConfig, {key: section[key] for key in keys}, KEY, report_to, resolve)

    invalid_keys = []
    config = load_keys(section, diagnostics)
    if config is None:
        invalid_keys = [key for key in section if load_keys([key], Diagnostics()) is None]
        valid_values = {key: value for key, value in section.items() if key not in invalid_keys}
        config = BringupConfig.model_validate(valid_values, context=resolve)
    if "defaults" in config.docker_registries:
        urls = with_default_url({name: registry.url for name, registry in config.docker_registries.items()})
        registries = {name: Registry(url=url) for name, url in urls.items()}
        config = config.model_copy(update={"docker_registries": registries})
    networks.check(config, diagnostics, list(map(str, invalid_keys)))
    if ("k8s_root_ca_cert" in section) != ("k8s_root_ca_key" in section):
        diagnostics.error(f"pillar {KEY}:k8s_root_ca_cert", "give both it and k8s_root_ca_key, or neither.")
    _check_beyond_model(config, diagnostics, resolve)
    return config


def with_default_url(urls: Mapping[str, str | None]) -> dict[str, str | None]:
    """Give the URL of ``defaults`` to each registry that has none, as today's playbook does."""
    names = [name for name in dict.fromkeys([*PUBLIC_REGISTRIES, *urls]) if name != "defaults"]
    return {name: urls.get(name) or (None if name == "unified" else urls.get("defaults")) for name in names}


def _drop_registry_logins(registries: Any, diagnostics: Diagnostics) -> None:
    for name, registry in registries.items() if isinstance(registries, dict) else ():
        for key in _REGISTRY_LOGIN_KEYS:
            if isinstance(registry, dict) and registry.pop(key, None) is not None:
                diagnostics.warn(f"pillar {KEY}:docker_registries:{name}:{key}", "ignored. Only url is read.")


def _should_load(key: str, value: Any, diagnostics: Diagnostics) -> bool:
    """Return whether a key goes to the model. Unset keys do not, nor those of the playbook's other roles."""
    if key == KEY:
        diagnostics.error(f"pillar {KEY}:{key}", "the key is inside itself. Remove one of the two.")
        return False
    if key in BringupConfig.model_fields:
        return value not in UNSET if key in PlaybookVariables.model_fields else value is not None
    if not key.startswith(_OTHER_ROLE_PREFIXES) and did_you_mean(
        key, BringupConfig.model_fields, cutoff=0.82
    ):
        return True  # a typo, which the model reports
    diagnostics.warn(f"pillar {KEY}:{key}", "ignored, as a variable of another role.")
    return False


def _check_beyond_model(config: BringupConfig, diagnostics: Diagnostics, resolve: secrets.Resolver) -> None:
    """Check the rules that the field types cannot express."""
    prefix = f"pillar {KEY}:"
    if not _is_time_zone(config.timezone) and _is_time_zone("UTC"):  # the host may have no zone data
        hint = did_you_mean(config.timezone, zoneinfo.available_timezones())
        diagnostics.error(f"{prefix}timezone", f"there is no zone {config.timezone}.{hint}")
    if not config.is_secure_registry and not config.insecure_registry:
        diagnostics.warn(f"{prefix}is_secure_registry", "ignored, as docker_registries has no unified url.")
    _check_reserved_settings(config.kubeadm_config, "", diagnostics)
    _check_extra_args(config.kubeadm_config, diagnostics)
    _check_reserved_flags(config.kubeadm_config.get("ClusterConfiguration", {}), diagnostics)
    _check_high_availability(config, diagnostics)
    for name, release in config.helm.releases.items():
        location = f"{prefix}helm:releases:{name}:values"
        with diagnostics.catch_at(location):
            secrets.resolve_nested(release.values, resolve)
        _check_helm_values(release.values, location, diagnostics)
    if config.run and config.run.waves and config.manages_loopback and not config.advertise_address:
        diagnostics.warn(
            f"{prefix}run:waves", "other nodes cannot reach addresses on lo. Set advertise_address."
        )


def _check_high_availability(config: BringupConfig, diagnostics: Diagnostics) -> None:
    has_several = bool(config.run and len(config.run.controller_ids) > 1)
    keys = {"run:controllers": has_several, "load_balancer": config.load_balancer}
    for key in filter(keys.get, keys):
        if config.is_starlingx or config.manages_loopback:
            diagnostics.error(
                f"pillar {KEY}:{key}", "this does not work on StarlingX, or with manage_loopback."
            )
    if config.snapshots and config.is_starlingx:
        diagnostics.error(f"pillar {KEY}:snapshots", "StarlingX has its own backups. Remove this key.")
    is_balancer_invalid = any(error.startswith(f"pillar {KEY}:load_balancer") for error in diagnostics.errors)
    if has_several and not (config.load_balancer or config.control_plane_endpoint or is_balancer_invalid):
        diagnostics.error(
            f"pillar {KEY}:run:controllers",
            "several controllers need load_balancer or control_plane_endpoint.",
        )
    own_port = get_nested(config.kubeadm_config, "InitConfiguration", "localAPIEndpoint", "bindPort") or 6443
    if config.load_balancer and config.load_balancer.port == own_port:
        diagnostics.error(
            f"pillar {KEY}:load_balancer:port", f"the API server itself has the port {own_port}."
        )


def _check_reserved_settings(settings: Mapping[Any, Any], prefix: str, diagnostics: Diagnostics) -> None:
    for name, value in settings.items():
        path = f"{prefix}{name}"
        location = f"pillar {KEY}:kubeadm_config:{path.replace('.', ':')}"
        if path in _RESERVED_SETTINGS:
            key = _RESERVED_SETTINGS[path]
            diagnostics.error(location, f"set {KEY}:{key} instead." if key else "this cannot be changed.")
        elif isinstance(value, Mapping):
            _check_reserved_settings(value, f"{path}.", diagnostics)
        elif any(reserved.startswith(f"{path}.") for reserved in _RESERVED_SETTINGS):
            diagnostics.error(location, "need a mapping, since some of its keys cannot be removed.")


def _check_reserved_flags(cluster_configuration: Mapping[str, Any], diagnostics: Diagnostics) -> None:
    for path, value in diff.iter_leaves(cluster_configuration):
        component, _, argument_path = path.partition(".extraArgs")
        # In a list of arguments the flag is the value of "name". In a mapping it is the key.
        flag = value if argument_path.endswith("].name") else argument_path[1:].partition("[")[0]
        if flag in _RESERVED_FLAGS:
            diagnostics.error(
                f"pillar {KEY}:kubeadm_config:ClusterConfiguration:{component.replace('.', ':')}:extraArgs",
                f"{flag} follows from other keys, and cannot be set here.",
            )


def _check_extra_args(kubeadm_config: Mapping[Any, Any], diagnostics: Diagnostics) -> None:
    """Check the form of all arguments, labels and taints, and that the kubelet's pod folder is not moved."""
    try:
        for kind, document in kubeadm_config.items():
            extra_args.with_argument_mappings(document, kind)
        for kind in ("InitConfiguration", "JoinConfiguration"):
            extra_args.declared_node_labels(kubeadm_config, kind)
        extra_args.declared_worker_taints(kubeadm_config)
    except InputError as error:
        diagnostics.errors.append(str(error))
        return
    paths = extra_args.kubelet_arguments(kubeadm_config, "InitConfiguration").get("pod-manifest-path") or ()
    pod_dirs = [
        ("InitConfiguration:nodeRegistration:kubeletExtraArgs:pod-manifest-path", path) for path in paths
    ]
    static_pod_path = get_nested(kubeadm_config, "KubeletConfiguration", "staticPodPath")
    pod_dirs.append(("KubeletConfiguration:staticPodPath", static_pod_path))
    for key, folder in pod_dirs:
        if folder and PurePosixPath(str(folder)) != _STATIC_POD_DIR:
            diagnostics.error(
                f"pillar {KEY}:kubeadm_config:{key}",
                f"the kubelet would stop the control plane, which is in {_STATIC_POD_DIR}. Remove this key.",
            )


def _check_helm_values(value: Any, location: str, diagnostics: Diagnostics) -> None:
    """Report each value that would not reach a chart as it was typed."""
    if isinstance(value, dict):
        for key, item in value.items():
            with diagnostics.catch_at(f"{location}:{key}"):
                validation.parse_text(key)
            _check_helm_values(item, f"{location}:{key}", diagnostics)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            _check_helm_values(item, f"{location}:{index}", diagnostics)
    elif isinstance(value, float) and (value.is_integer() or not math.isfinite(value)):
        diagnostics.error(location, "Helm would change this number, as it turns 1.0 into 1. Quote it.")
    elif isinstance(value, int) and abs(value) > _LARGEST_EXACT_INTEGER:
        diagnostics.error(location, "Helm would round a number of this size. Quote it.")
    elif not isinstance(value, str | int | float | None):
        diagnostics.error(
            location, f"YAML read this as a {type(value).__name__}, which Helm does not take. Quote it."
        )


def _is_time_zone(name: str) -> bool:
    with suppress(zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        return bool(zoneinfo.ZoneInfo(name))
    return False
