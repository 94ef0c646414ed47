"""Parse the arguments in ``kubeadm_config``, each a mapping or a list, and a node's labels and taints."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.errors import InputError

from . import kubelet_labels

KEYS = ("extraArgs", "kubeletExtraArgs")

_TAINT_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")

Arguments = dict[str, list[str] | None]  # an argument may be repeated, and None removes it


def parse(arguments: Any, path: str) -> Arguments:
    """Return each argument's values as text. ``path`` is its place below ``kubeadm_config``, for errors."""
    location = f"pillar k8s_bringup:kubeadm_config:{path}"
    if isinstance(arguments, Mapping):
        arguments = [{"name": name, "value": value} for name, value in arguments.items()]
    if not isinstance(arguments, list):
        raise InputError(f"{location}: need a mapping of names to values.")
    values_by_name: dict[str, list[str]] = {}
    for argument in arguments:
        if not isinstance(argument, Mapping) or set(argument) != {"name", "value"}:
            raise InputError(f"{location}: each needs a name and a value.")
        name = validation.parse_argument(location, validation.parse_text, argument["name"])
        values = argument["value"] if isinstance(argument["value"], list) else [argument["value"]]
        texts = [
            validation.parse_argument(f"{location}:{name}", validation.parse_text, value)
            for value in values
            if value is not None
        ]
        values_by_name.setdefault(name, []).extend(texts)
    return {name: values or None for name, values in values_by_name.items()}


def with_argument_mappings(value: Any, path: str) -> Any:
    """Return a copy of a kubeadm document with all arguments as mappings, so that they merge by name."""
    if value is not None and path.rpartition(":")[2] in KEYS:
        return parse(value, path)
    if isinstance(value, Mapping):
        return {key: with_argument_mappings(item, f"{path}:{key}") for key, item in value.items()}
    return value


def kubelet_arguments(kubeadm_config: Mapping[Any, Any], kind: str) -> Arguments:
    """Return the ``kubeletExtraArgs`` of ``InitConfiguration`` or ``JoinConfiguration``."""
    arguments = get_nested(kubeadm_config, kind, "nodeRegistration", "kubeletExtraArgs")
    return parse(arguments or {}, f"{kind}:nodeRegistration:kubeletExtraArgs")


def declared_node_labels(kubeadm_config: Mapping[Any, Any], kind: str) -> kubelet_labels.Labels:
    """Return the labels that ``InitConfiguration`` or ``JoinConfiguration`` gives its node."""
    argument = kubelet_labels.ARGUMENT
    location = f"pillar k8s_bringup:kubeadm_config:{kind}:nodeRegistration:kubeletExtraArgs:{argument}"
    values = kubelet_arguments(kubeadm_config, kind).get(argument) or ()
    return validation.parse_argument(location, kubelet_labels.parse, values)


def declared_worker_taints(kubeadm_config: Mapping[Any, Any]) -> dict[str, str]:
    """Return the values of the taints that ``JoinConfiguration`` gives its node, by ``KEY:EFFECT``."""
    location = "pillar k8s_bringup:kubeadm_config:JoinConfiguration:nodeRegistration:taints"
    taints = get_nested(kubeadm_config, "JoinConfiguration", "nodeRegistration", "taints") or []
    if not isinstance(taints, list):
        raise InputError(f"{location}: need a list.")
    values = {}
    for index, taint in enumerate(taints):
        if not isinstance(taint, Mapping) or "key" not in taint or taint.get("effect") not in _TAINT_EFFECTS:
            raise InputError(f"{location}:{index}: need a key, and as effect {', '.join(_TAINT_EFFECTS)}.")
        key = validation.parse_argument(f"{location}:{index}:key", validation.parse_text, taint["key"])
        value = "" if taint.get("value") is None else taint["value"]
        value = validation.parse_argument(f"{location}:{index}:value", validation.parse_text, value)
        try:
            kubelet_labels.parse([f"{key}={value}"])  # a taint has the syntax of a label
        except ValueError:
            raise InputError(f"{location}:{index}: {key}={value} is not a taint's key and value.") from None
        values[f"{key}:{taint['effect']}"] = value
    return values
