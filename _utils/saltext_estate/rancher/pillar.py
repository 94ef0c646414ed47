"""Reads pillar ``rancher``: all of it for a check, and only its own part for a state."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.diagnostics import Diagnostics, did_you_mean
from saltext_estate.core.errors import InputError
from saltext_estate.core.runtime.pillar_loader import Pillar, require_rendered

from .config import Access, Cluster, RancherConfig

KEY = "rancher"


def applies(pillar: Pillar) -> bool:
    return KEY in pillar


def _given(pillar: Pillar) -> Mapping[str, Any]:
    if KEY not in require_rendered(pillar, KEY):
        raise InputError(f"This minion's pillar has no {KEY}.")
    if not isinstance(given := pillar[KEY], Mapping):
        raise InputError(f"pillar {KEY}: need a mapping of keys to values. Check the indentation.")
    return given


def check_name(name: str) -> None:
    if name.lower() == "local" or re.fullmatch(r"c-(m-)?[a-z0-9]{5}", name):
        raise ValueError("this name is Rancher's own.")
    if not re.fullmatch(r"[a-z0-9][a-z0-9-]{0,61}[a-z0-9]", name):
        raise ValueError("a cluster's name needs 2 to 63 of a-z, 0-9 and -.")


def check(pillar: Pillar, findings: Diagnostics, resolve: secrets.Resolver) -> None:
    if applies(pillar):
        read(pillar, findings, resolve)


def read(pillar: Pillar, findings: Diagnostics, resolve: secrets.Resolver) -> RancherConfig | None:
    if not (wanted := validation.load(RancherConfig, pillar[KEY], KEY, findings, resolve)):
        return None
    for name, one in wanted.clusters.items():
        with findings.catch_at(f"pillar {KEY}:clusters:{name}"):
            check_name(name)
            if one.ensure == "absent" and name not in wanted.allow_delete:
                raise ValueError(f"to delete this cluster, also name it in {KEY}:allow_delete.")
        with findings.catch_at(f"pillar {KEY}:clusters:{name}:settings"):
            secrets.resolve_nested(one.settings, resolve)
    present = [one for one in wanted.clusters.values() if one.ensure == "present"]
    shared = {
        "minion": Counter(node.minion or name for one in present for name, node in one.nodes.items()),
        "kubeconfig": Counter(one.kubeconfig for one in present if one.kubeconfig),
    }
    for what, counts in shared.items():
        for name, number in counts.items():
            if number > 1:
                findings.error(f"pillar {KEY}:clusters", f"the {what} {name} stands twice.")
    return wanted


def load(pillar: Pillar, resolve: secrets.Resolver) -> RancherConfig:
    findings = Diagnostics()
    return findings.value_or_raise(read({KEY: _given(pillar)}, findings, resolve))


def access(pillar: Pillar) -> dict[str, Any]:
    return {
        key: validation.to_plain_data(value) for key, value in _given(pillar).items() if key != "clusters"
    }


def read_access(given: Mapping[str, Any], resolve: secrets.Resolver) -> Access:
    return validation.load_or_raise(Access, given, KEY, resolve)


def cluster(pillar: Pillar, name: str) -> Cluster:
    known, findings, key = _given(pillar).get("clusters"), Diagnostics(), f"{KEY}:clusters:{name}"
    if not isinstance(known, Mapping) or name not in known:
        raise InputError(
            f"pillar {key}: there is no such cluster.{did_you_mean(name, map(str, known or ()))}"
        )
    with findings.catch_at(f"pillar {key}"):
        check_name(name)
    return findings.value_or_raise(validation.load(Cluster, known[name], key, findings, None))


def settings(pillar: Pillar) -> dict[str, Any]:
    """Return each cluster's ``settings`` unchecked, so that an error in one does not stop the others."""
    clusters = validation.to_plain_data(_given(pillar).get("clusters"))
    if not isinstance(clusters, dict):
        return {}
    return {str(name): entry.get("settings") for name, entry in clusters.items() if isinstance(entry, dict)}


def for_formula(pillar: Pillar) -> dict[str, Any]:
    """With a bad pillar there are none, and the first state says why."""
    try:
        clusters = load(pillar, None).clusters
    except InputError:
        clusters = {}
    return {
        name: {"ensure": one.ensure, "nodes": list(one.nodes), "kubeconfig": bool(one.kubeconfig)}
        for name, one in clusters.items()
    }
