"""Reads pillar ``rancher``: all of it for validation, or only the part that one state needs."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.diagnostics import Diagnostics, did_you_mean
from saltext_estate.core.errors import InputError, log_failure
from saltext_estate.core.providers.base import get_mapping
from saltext_estate.core.runtime.pillar_loader import Pillar, require_rendered

from .config import Access, Cluster, RancherConfig

KEY = "rancher"


def check(pillar: Pillar, diagnostics: Diagnostics, resolve: secrets.Resolver) -> None:
    """Add every error in pillar ``rancher`` to ``diagnostics``, for ``estate.validate``."""
    if KEY in pillar:
        _parse(pillar[KEY], diagnostics, resolve)


def load(pillar: Pillar, resolve: secrets.Resolver) -> RancherConfig:
    """Return the whole validated configuration, or raise InputError with every error."""
    diagnostics = Diagnostics()
    return diagnostics.value_or_raise(_parse(_get_raw_config(pillar), diagnostics, resolve))


def check_cluster_name(name: str) -> None:
    """Raise ValueError unless a custom cluster may have this name."""
    if name.lower() == "local" or re.fullmatch(r"c-(m-)?[a-z0-9]{5}", name):
        raise ValueError("Rancher reserves this name.")
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,61}[a-z0-9]", name):
        raise ValueError("a cluster's name needs 2 to 63 of a-z, 0-9 and -.")


def _get_raw_config(pillar: Pillar) -> Mapping[str, Any]:
    if KEY not in require_rendered(pillar, KEY):
        raise InputError(f"This minion's pillar has no {KEY}.")
    raw_config = pillar[KEY]
    if not isinstance(raw_config, Mapping):
        raise InputError(f"pillar {KEY}: need a mapping of keys to values. Check the indentation.")
    return raw_config


def _parse(raw_config: Any, diagnostics: Diagnostics, resolve: secrets.Resolver) -> RancherConfig | None:
    """Return the configuration if it fits the schema, and add every error to ``diagnostics``."""
    config = validation.load(RancherConfig, raw_config, KEY, diagnostics, resolve)
    if not config:
        return None
    for name, cluster in config.clusters.items():
        with diagnostics.catch_at(f"pillar {KEY}:clusters:{name}"):
            check_cluster_name(name)
            if cluster.ensure == "absent" and name not in config.allow_delete:
                raise ValueError(f"to delete this cluster, also name it in {KEY}:allow_delete.")
        with diagnostics.catch_at(f"pillar {KEY}:clusters:{name}:settings"):
            secrets.resolve_nested(cluster.settings, resolve)
    present = [cluster for cluster in config.clusters.values() if cluster.ensure == "present"]
    must_be_unique = {
        "minion": [node.minion or name for cluster in present for name, node in cluster.nodes.items()],
        "kubeconfig": [cluster.kubeconfig for cluster in present if cluster.kubeconfig],
    }
    for key, values in must_be_unique.items():
        for value, count in Counter(values).items():
            if count > 1:
                diagnostics.error(f"pillar {KEY}:clusters", f"the {key} {value} is used more than once.")
    return config


def get_raw_access(pillar: Pillar) -> dict[str, Any]:
    """Return every key except ``clusters``, unvalidated."""
    raw_config = _get_raw_config(pillar)
    return {key: validation.to_plain_data(value) for key, value in raw_config.items() if key != "clusters"}


def load_access(raw_access: Mapping[str, Any], resolve: secrets.Resolver) -> Access:
    """Validate the result of ``get_raw_access``, and look up its secrets."""
    return validation.load_or_raise(Access, raw_access, KEY, resolve)


def load_cluster(pillar: Pillar, name: str) -> Cluster:
    """Validate and return one cluster. Errors in other clusters are ignored."""
    clusters = _get_raw_config(pillar).get("clusters")
    key = f"{KEY}:clusters:{name}"
    if not isinstance(clusters, Mapping) or name not in clusters:
        hint = did_you_mean(name, map(str, clusters or ()))
        raise InputError(f"pillar {key}: there is no such cluster.{hint}")
    diagnostics = Diagnostics()
    with diagnostics.catch_at(f"pillar {key}"):
        check_cluster_name(name)
    return diagnostics.value_or_raise(validation.load(Cluster, clusters[name], key, diagnostics, None))


def get_raw_settings(pillar: Pillar) -> dict[str, Any]:
    """Return each cluster's ``settings`` unvalidated, so that an error in one does not stop the others."""
    clusters = validation.to_plain_data(_get_raw_config(pillar).get("clusters"))
    if not isinstance(clusters, dict):
        return {}
    return {str(name): entry.get("settings") for name, entry in clusters.items() if isinstance(entry, dict)}


def get_raw_hosts(pillar: Pillar) -> set[str]:
    """Return the names and the minion ids of all clusters' nodes, unvalidated."""
    clusters = get_mapping(_get_raw_config(pillar), "clusters")
    hosts = set()
    for cluster_name in clusters:
        nodes = get_mapping(get_mapping(clusters, cluster_name), "nodes")
        for name in nodes:
            hosts |= {str(name), str(get_mapping(nodes, name).get("minion") or name)}
    return hosts


def formula_settings(pillar: Pillar) -> dict[str, Any]:
    """Return what the SLS needs of each cluster. If pillar is invalid, the formula's first state says why."""
    try:
        clusters = load(pillar, None).clusters
    except InputError as error:
        log_failure(error)
        clusters = {}
    return {
        name: {"ensure": cluster.ensure, "nodes": list(cluster.nodes), "kubeconfig": bool(cluster.kubeconfig)}
        for name, cluster in clusters.items()
    }
