"""Translates a declared cluster into API fields, and compares them with Rancher's. Nothing here does I/O."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from saltext_estate.core.errors import InputError
from saltext_estate.core.plan import diff
from saltext_estate.core.plan.changes import describe_change
from saltext_estate.rancher.client import JsonObject
from saltext_estate.rancher.config import Cluster

RKE_CONFIG = "rancherKubernetesEngineConfig"  # the field of /v3 that only an RKE1 cluster has
NAMESPACE = "fleet-default"  # where /v1 keeps RKE2 and K3s clusters

_VERSION_PATHS = (f"{RKE_CONFIG}.kubernetesVersion", "spec.kubernetesVersion")
_IMMUTABLE_PATHS = (
    f"{RKE_CONFIG}.network.plugin",
    f"{RKE_CONFIG}.services.kubeApi.serviceClusterIpRange",
    f"{RKE_CONFIG}.services.kubeController.clusterCidr",
    *(f"spec.rkeConfig.machineGlobalConfig.{key}" for key in ("cni", "cluster-cidr", "service-cidr")),
)
# The fields that cannot get an earlier value back, each with the reason
PERMANENT_REASONS = {
    **dict.fromkeys(_VERSION_PATHS, "Kubernetes is not downgraded"),
    **dict.fromkeys(_IMMUTABLE_PATHS, "changing it needs a new cluster"),
}
# Fields of RKE1 that Rancher moves into a Kubernetes secret, and does not return.
_WRITE_ONLY_PATH = re.compile(
    rf"{RKE_CONFIG}\..*(?i:password|secret_?key|secretAccessKey|token|client_?secret)"
)
# Paths, mostly inside free-form maps, at which false, 0 and "" differ from leaving the key out.
_FREE_FORM_PATH = re.compile(
    r"\.(machineGlobalConfig|chartValues|machineSelectorConfig\[\d+\]\.config|extraArgs|options|matchLabels)\."
    r"|\.(tolerationSeconds|ignoreDaemonSets)$"
)
# By the path of a list: what is in the item that Rancher's webhook adds for a pod security template.
_WEBHOOK_ITEMS = {
    "spec.rkeConfig.machineGlobalConfig.kube-apiserver-arg": "/config/rancher-psact.yaml",
    "spec.rkeConfig.machineSelectorFiles": "-admission-configuration-psact",
}

Difference = tuple[str, Any, Any]  # path, old value, new value


def build_desired(declared: Cluster, settings: Mapping[str, Any]) -> JsonObject:
    """Return the API fields that pillar declares. ``settings`` has its ``sdb://`` addresses resolved."""
    version = declared.kubernetes_version
    plugin = declared.network_plugin
    if declared.kind == "rke1":
        if version and version.endswith("x"):  # a semver range, which takes no "v"
            version = version.removeprefix("v")
        rke_config = _without_none({"kubernetesVersion": version, "network": plugin and {"plugin": plugin}})
        fields = _without_none({"description": declared.description, RKE_CONFIG: rke_config})
        return diff.deep_merge(settings, fields)
    snapshots = declared.snapshots
    etcd = _without_none(
        {"snapshotScheduleCron": snapshots.schedule, "snapshotRetention": snapshots.retention}
    )
    spec = {
        "kubernetesVersion": version,
        "rkeConfig": _without_none({"machineGlobalConfig": plugin and {"cni": plugin}, "etcd": etcd or None}),
    }
    metadata = {}
    if declared.description:
        metadata["annotations"] = {"field.cattle.io/description": declared.description}
    return {"metadata": metadata, "spec": diff.deep_merge(settings, spec)}


def _without_none(fields: Mapping[str, Any]) -> JsonObject:
    return {key: value for key, value in fields.items() if value is not None}


def get_kubernetes_version(fields: Mapping[str, Any]) -> str | None:
    """Return the Kubernetes version in a cluster's fields, or in a patch of them."""
    version: str | None = (fields.get(RKE_CONFIG) or fields.get("spec") or {}).get("kubernetesVersion")
    return version


def without_kubernetes_version(fields: Mapping[str, Any]) -> JsonObject:
    """Return a cluster's fields without its Kubernetes version."""
    key = RKE_CONFIG if RKE_CONFIG in fields else "spec"
    return {
        **fields,
        key: {name: value for name, value in fields[key].items() if name != "kubernetesVersion"},
    }


def _is_v1_path(path: str) -> bool:
    """Return whether the path is one of ``/v1``, which neither converts nor trims a value."""
    return path.startswith(("spec.", "metadata."))


def _is_unset(path: str, value: Any) -> bool:
    """Return whether a value means the same as leaving its key out."""
    if _FREE_FORM_PATH.search(path):
        return value is None or (not _is_v1_path(path) and value in ("", [], {}))
    is_schema_link = path.endswith(".type") and str(value).startswith("/v3/schemas/")
    return not value or is_schema_link


def _join_plugins(plugins: Any) -> Any:
    return ",".join(plugins) if isinstance(plugins, list) else plugins


def _is_same_version(live: str, declared: str) -> bool:
    """Return whether ``live`` is the declared version, or a release of a series such as ``1.31.x``."""
    live = live.removeprefix("v")
    declared = declared.removeprefix("v")
    return live.startswith(declared.removesuffix("x")) if declared.endswith("x") else live == declared


def _is_same_value(path: str, old: Any, new: Any) -> bool:
    """Compare two values as Rancher would store them. It completes a version, and ``/v3`` converts types."""
    if path.endswith(".cni"):
        old = _join_plugins(old)
        new = _join_plugins(new)
    if isinstance(new, str) and not _is_v1_path(path):
        new = new.strip()
    if old is None or new is None:
        return _is_unset(path, old) and _is_unset(path, new)
    if path in _VERSION_PATHS:
        return _is_same_version(old, new)
    if old == new:
        return isinstance(old, bool) == isinstance(new, bool)  # in Python, True equals 1
    return not _is_v1_path(path) and type(old) is not type(new) and str(old).lower() == str(new).lower()


def _child_path(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def _is_withheld(path: str, live_value: Any) -> bool:
    """Return whether a value is missing only because Rancher never returns it."""
    return live_value is None and bool(_WRITE_ONLY_PATH.fullmatch(path)) and not _FREE_FORM_PATH.search(path)


def may_hide_a_password(path: str, live_value: Any) -> bool:
    """Return whether a field may have a password that Rancher does not return, so that it cannot be saved."""
    return _is_withheld(path, live_value) or (path == f"{RKE_CONFIG}.privateRegistries" and bool(live_value))


def is_same(path: str, live_value: Any, value: Any) -> bool:
    """Return whether a field has exactly this value, as Rancher would store it."""
    return not any(_iter_differences(path, live_value, value, replace=True))


def _iter_differences(path: str, old: Any, new: Any, replace: bool = False) -> Iterator[Difference]:
    """Yield each value that differs. With ``replace``, as in a list, keys that ``new`` lacks count too."""
    if path in _WEBHOOK_ITEMS:
        old = _without_webhook_items(path, old)
        new = _without_webhook_items(path, new)
    types = {type(value) for value in (old, new) if value is not None}
    if types == {dict} and (old or new):
        keys = {**(old or {}), **(new or {})} if replace or new is None else new
        for key in keys:
            child_path = _child_path(path, key)
            old_item = (old or {}).get(key)
            if old is None or not _is_withheld(child_path, old_item):
                yield from _iter_differences(child_path, old_item, (new or {}).get(key), replace)
    elif types == {list} and (old or new):
        yield from _iter_list_differences(path, old or [], new or [])
    elif (replace or new != {}) and not _is_same_value(path, old, new):
        yield path, old, new


def _without_webhook_items(path: str, value: Any) -> Any:
    """Return a list without what the webhook adds and removes by itself. It also makes a list of text."""
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list):
        return value
    return [item for item in items if _WEBHOOK_ITEMS[path] not in str(item)] or None


def _iter_list_differences(path: str, old: list[Any], new: list[Any]) -> Iterator[Difference]:
    """Yield what differs between two lists, leaving out the items that only shift up or down."""
    removed = dict(enumerate(old))
    added = {}
    search_from = 0
    for new_index, item in enumerate(new):
        for old_index in range(search_from, len(old)):
            if not any(_iter_differences(f"{path}[{new_index}]", old[old_index], item, replace=True)):
                del removed[old_index]
                search_from = old_index + 1
                break
        else:
            added[new_index] = item
    for index in sorted(removed | added):
        difference = (f"{path}[{index}]", removed.get(index), added.get(index))
        yield from list(_iter_differences(*difference, replace=True)) or [difference]


def build_patch(live: Mapping[str, Any], desired: Mapping[str, Any], path: str = "") -> JsonObject:
    """Return the part of ``desired`` that ``live`` does not have. A list that differs is returned in full."""
    patch = {}
    for key, new in desired.items():
        child_path = _child_path(path, key)
        old = live.get(key)
        if not _is_withheld(child_path, old) and any(_iter_differences(child_path, old, new)):
            if isinstance(new, Mapping) and isinstance(old, Mapping):
                patch[key] = build_patch(old, new, child_path)
            else:
                patch[key] = new
    return patch


def describe_patch(live: Mapping[str, Any], patch: Mapping[str, Any]) -> JsonObject:
    """Return the old and new value at each path that ``patch`` changes. Secrets are not yet masked."""
    return {path: describe_change(old, new) for path, old, new in _iter_differences("", live, patch)}


def restarts_nodes(patch: Mapping[str, Any]) -> bool:
    """Return whether ``patch`` changes Kubernetes or its configuration, which Rancher rolls out to nodes."""
    return RKE_CONFIG in patch or bool({"kubernetesVersion", "rkeConfig"} & set(patch.get("spec", ())))


def check_changeable(name: str, changes: Mapping[str, Any]) -> None:
    """Raise InputError for a change that Rancher cannot make to an existing cluster."""
    for path, change in changes.items():
        if path.partition("[")[0] in _IMMUTABLE_PATHS:
            raise InputError(
                f"Changing {path} of {name} from {change['old'] or 'its default'} to {change['new']} "
                "needs a new cluster. Undo the edit, or declare another cluster. Nothing was changed."
            )


def build_v3_update(live: Mapping[str, Any], patch: Mapping[str, Any]) -> JsonObject:
    """Return the body of a ``/v3`` update. Rancher validates the body alone, so it needs name and plugin."""
    rke_config = {"network": {}, **patch.get(RKE_CONFIG, {})}
    return {**_with_live_scalars(live, {**patch, RKE_CONFIG: rke_config}), "name": live["name"]}


def _with_live_scalars(live: Mapping[str, Any], patch: Mapping[str, Any]) -> JsonObject:
    """Add the live scalars to each map in ``patch``: ``/v3`` merges objects, but replaces string maps."""
    completed = {}
    for key, new in patch.items():
        old = live.get(key)
        if isinstance(new, Mapping) and isinstance(old, Mapping):
            scalars = {name: value for name, value in old.items() if not isinstance(value, Mapping | list)}
            completed[key] = scalars | _with_live_scalars(old, new)
        else:
            completed[key] = new
    return completed
