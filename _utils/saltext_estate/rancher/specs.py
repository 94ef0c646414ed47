"""A cluster in the spelling of each API, and how it differs from the server's. Pure."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ..core import diff
from ..core.errors import InputError
from ..core.results import change
from ..core.secrets import MASK
from .config import Cluster
from .server import Object

RKE = "rancherKubernetesEngineConfig"
NAMESPACE = "fleet-default"

_VERSION = (f"{RKE}.kubernetesVersion", "spec.kubernetesVersion")
_FIXED = (
    f"{RKE}.network.plugin",
    f"{RKE}.services.kubeApi.serviceClusterIpRange",
    f"{RKE}.services.kubeController.clusterCidr",
    *(f"spec.rkeConfig.machineGlobalConfig.{key}" for key in ("cni", "cluster-cidr", "service-cidr")),
)
_SECRET = re.compile(r"(?i)(password|secret_?key|token|client_?secret)$")
# Maps with no schema, in which false and 0 are kept, and need not be the default.
_FREE = re.compile(r"\.(machineGlobalConfig|chartValues|machineSelectorConfig\.config|extraArgs|options)\.")


def declared(wanted: Cluster, settings: Mapping[str, Any]) -> Object:
    """Only what pillar says. ``settings`` are its own, with their secrets looked up."""
    version, plugin = wanted.kubernetes_version, wanted.network_plugin
    if wanted.kind == "rke1":
        if version and version.endswith("x"):  # a semver range
            version = version.removeprefix("v")
        own = {
            "description": wanted.description,
            RKE: {"kubernetesVersion": version, "network": plugin and {"plugin": plugin}},
        }
        return diff.merged(settings, _set(own) | {RKE: _set(own[RKE])})
    spec = {
        "kubernetesVersion": version,
        "rkeConfig": _set({"machineGlobalConfig": plugin and {"cni": plugin}}),
    }
    notes = {"annotations": {"field.cattle.io/description": wanted.description}} if wanted.description else {}
    return {"metadata": notes, "spec": diff.merged(settings, spec)}


def _set(values: Any) -> Object:
    return {key: value for key, value in values.items() if value is not None}


def _is_same(path: str, old: Any, new: Any) -> bool:
    """The server adds defaults, leaves out empty values, completes a version and hides passwords."""
    if isinstance(new, Mapping):
        old = old if isinstance(old, Mapping) else {}
        return all(_is_same(f"{path}.{key}", old.get(key), item) for key, item in new.items())
    if isinstance(new, list) and isinstance(old, list):
        return len(old) == len(new) and all(_is_same(path, *pair) for pair in zip(old, new, strict=True))
    if path.endswith(".cni") and isinstance(old, list):
        old = ",".join(old)
    if isinstance(new, str) and not path.startswith(("spec.", "metadata.")):
        new = new.strip()  # as /v3 does
    if old is None:
        if _FREE.search(path):
            return new in (None, "", [])
        return not new or bool(path.startswith(RKE) and _SECRET.search(path))
    if path in _VERSION:
        return f"{old.removeprefix('v')} ".startswith(re.sub(r"x $", "", f"{new.removeprefix('v')} "))
    return bool(old == new) or (
        not isinstance(old, list | dict)
        and str(old).lower() == str(new).lower() != ""
        and type(old) is not type(new)
    )


def differing(live: Mapping[str, Any], wanted: Mapping[str, Any], path: str = "") -> Object:
    """The part of ``wanted`` that ``live`` does not have."""
    found = {}
    for key, new in wanted.items():
        below, old = f"{path}.{key}" if path else key, live.get(key)
        if not _is_same(below, old, new):
            found[key] = (
                differing(old, new, below) if isinstance(new, Mapping) and isinstance(old, Mapping) else new
            )
    return found


def changes(live: Mapping[str, Any], part: Mapping[str, Any], hidden: set[str]) -> Object:
    """By path. ``hidden`` are the texts that came from sdb."""
    before = dict(diff.leaves(live))

    def shown(path: str, value: Any, new: Any) -> Any:
        return MASK if value and (_SECRET.search(path) or {str(value), str(new)} & hidden) else value

    return {
        path: change(shown(path, before.get(path), new), shown(path, new, new))
        for path, new in diff.leaves(part)
        if before.get(path) != new
    } or {key: change("another list", "as declared") for key in part}


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", re.split(r"[-+]", version)[0])]


def check(name: str, found: Mapping[str, Any]) -> None:
    """Refuses the ``changes`` that Rancher cannot make to a cluster that exists."""
    for path, one in found.items():
        old, new = one["old"], one["new"]
        is_back = path in _VERSION and old and _numbers(new) < _numbers(old)[: len(_numbers(new))]
        if is_back or path.partition("[")[0] in _FIXED:
            raise InputError(
                f"Changing {path} of {name} from {old or 'its default'} to {new} needs a new cluster. "
                "Undo the edit, or declare another cluster. Nothing was changed."
            )


def for_merge(live: Mapping[str, Any], part: Mapping[str, Any]) -> Object:
    """An update for ``/v3``, which checks it alone, and so must find the name and the plugin in it."""
    config = {"network": {}, **part.get(RKE, {})}
    return {**_completed(live, {**part, RKE: config}), "name": live["name"]}


def _completed(live: Mapping[str, Any], part: Mapping[str, Any]) -> Object:
    """``/v3`` merges objects but replaces maps of text, so each map goes with the values that it has."""
    found = {}
    for key, new in part.items():
        if isinstance(new, Mapping) and isinstance(old := live.get(key), Mapping):
            kept = {name: value for name, value in old.items() if not isinstance(value, Mapping | list)}
            new = kept | _completed(old, new)
        found[key] = new
    return found
