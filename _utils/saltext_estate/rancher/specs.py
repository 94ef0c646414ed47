"""A cluster in the spelling of each API, and how it differs from the server's. Pure."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from saltext_estate.core.errors import InputError
from saltext_estate.core.output.results import describe_change
from saltext_estate.core.plan import diff

from .client import Object
from .config import Cluster

RKE = "rancherKubernetesEngineConfig"
NAMESPACE = "fleet-default"

_VERSION = (f"{RKE}.kubernetesVersion", "spec.kubernetesVersion")
_FIXED = (
    f"{RKE}.network.plugin",
    f"{RKE}.services.kubeApi.serviceClusterIpRange",
    f"{RKE}.services.kubeController.clusterCidr",
    *(f"spec.rkeConfig.machineGlobalConfig.{key}" for key in ("cni", "cluster-cidr", "service-cidr")),
)
# Fields of RKE1 that Rancher moves into a Kubernetes secret, and does not return.
_WRITE_ONLY = re.compile(rf"{RKE}\..*(?i:password|secret_?key|secretAccessKey|token|client_?secret)")
# Values for which false, 0 and "" differ from being left out.
_FREE = re.compile(
    r"\.(machineGlobalConfig|chartValues|machineSelectorConfig\[\d+\]\.config|extraArgs|options|matchLabels)\."
    r"|\.(tolerationSeconds|ignoreDaemonSets)$"
)

Difference = tuple[str, Any, Any]  # path, old, new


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
        return diff.deep_merge(settings, _set(own) | {RKE: _set(own[RKE])})
    spec = {
        "kubernetesVersion": version,
        "rkeConfig": _set({"machineGlobalConfig": plugin and {"cni": plugin}}),
    }
    notes = {"annotations": {"field.cattle.io/description": wanted.description}} if wanted.description else {}
    return {"metadata": notes, "spec": diff.deep_merge(settings, spec)}


def _set(values: Any) -> Object:
    return {key: value for key, value in values.items() if value is not None}


def version_of(content: Mapping[str, Any]) -> str | None:
    """Return the Kubernetes version in a cluster, or in a part of one."""
    version: str | None = (content.get(RKE) or content.get("spec") or {}).get("kubernetesVersion")
    return version


def _is_v1(path: str) -> bool:
    """Return whether the path is one of ``/v1``, which neither converts nor trims a value."""
    return path.startswith(("spec.", "metadata."))


def _is_unset(path: str, value: Any) -> bool:
    """Return whether a value means the same as leaving its key out."""
    if _FREE.search(path):
        return value is None or (not _is_v1(path) and value in ("", [], {}))
    is_schema_link = path.endswith(".type") and str(value).startswith("/v3/schemas/")
    return not value or is_schema_link


def _is_same_value(path: str, old: Any, new: Any) -> bool:
    """Compare two values as the server would store them. It completes a version, and ``/v3`` converts."""
    if path.endswith(".cni"):
        old, new = (",".join(plugins) if isinstance(plugins, list) else plugins for plugins in (old, new))
    if isinstance(new, str) and not _is_v1(path):
        new = new.strip()
    if old is None or new is None:
        return _is_unset(path, old) and _is_unset(path, new)
    if path in _VERSION:
        return f"{old.removeprefix('v')} ".startswith(re.sub(r"x $", "", f"{new.removeprefix('v')} "))
    if old == new:
        return isinstance(old, bool) == isinstance(new, bool)
    return not _is_v1(path) and type(old) is not type(new) and str(old).lower() == str(new).lower()


def _child(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def _is_withheld(path: str, old: Any) -> bool:
    return old is None and bool(_WRITE_ONLY.fullmatch(path)) and not _FREE.search(path)


def _differences(path: str, old: Any, new: Any, whole: bool = False) -> Iterator[Difference]:
    """Yield each value that differs. With ``whole``, as inside a list, keys that ``new`` lacks count too."""
    types = {type(value) for value in (old, new) if value is not None}
    if types == {dict} and (old or new):
        keys = {**(old or {}), **(new or {})} if whole or new is None else new
        for key in keys:
            old_item = (old or {}).get(key)
            if old is None or not _is_withheld(_child(path, key), old_item):
                yield from _differences(_child(path, key), old_item, (new or {}).get(key), whole)
    elif types == {list} and (old or new):
        yield from _list_differences(path, old or [], new or [])
    elif (whole or new != {}) and not _is_same_value(path, old, new):
        yield path, old, new


def _list_differences(path: str, old: list[Any], new: list[Any]) -> Iterator[Difference]:
    """Yield what differs between two lists, leaving out the items that only shift up or down."""
    removed = dict(enumerate(old))
    added = {}
    start = 0
    for index, item in enumerate(new):
        for position in range(start, len(old)):
            if not any(_differences(f"{path}[{index}]", old[position], item, whole=True)):
                del removed[position]
                start = position + 1
                break
        else:
            added[index] = item
    for index in sorted(removed | added):
        difference = (f"{path}[{index}]", removed.get(index), added.get(index))
        yield from list(_differences(*difference, whole=True)) or [difference]


def differing(live: Mapping[str, Any], wanted: Mapping[str, Any], path: str = "") -> Object:
    """Return the part of ``wanted`` that ``live`` does not have. A list is compared and returned whole."""
    part = {}
    for key, new in wanted.items():
        child = _child(path, key)
        old = live.get(key)
        if not _is_withheld(child, old) and any(_differences(child, old, new)):
            if isinstance(new, Mapping) and isinstance(old, Mapping):
                part[key] = differing(old, new, child)
            else:
                part[key] = new
    return part


def changes(live: Mapping[str, Any], part: Mapping[str, Any]) -> Object:
    """Return old and new by path, with the secrets still in them."""
    return {path: describe_change(old, new) for path, old, new in _differences("", live, part)}


def check(name: str, pending: Mapping[str, Any]) -> None:
    """Refuse the ``changes`` that Rancher cannot make to a cluster that exists."""
    for path, sides in pending.items():
        if path.partition("[")[0] in _FIXED:
            raise InputError(
                f"Changing {path} of {name} from {sides['old'] or 'its default'} to {sides['new']} "
                "needs a new cluster. Undo the edit, or declare another cluster. Nothing was changed."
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
