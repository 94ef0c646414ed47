"""The ``extraArgs`` and ``kubeletExtraArgs`` of ``kubeadm_config``, which may be a mapping or a list."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.errors import InputError

from . import kubelet_labels

KEYS = ("extraArgs", "kubeletExtraArgs")

Arguments = dict[str, list[str] | None]  # a name may stand more than once, and None removes it


def parse(arguments: Any, path: str) -> Arguments:
    """Return the values by name, as text. ``path`` is below ``kubeadm_config``."""
    where = f"pillar k8s_bringup:kubeadm_config:{path}"
    if isinstance(arguments, Mapping):
        arguments = [{"name": name, "value": value} for name, value in arguments.items()]
    if not isinstance(arguments, list):
        raise InputError(f"{where}: need a mapping of names to values.")
    by_name: dict[str, list[str]] = {}
    for argument in arguments:
        if not isinstance(argument, Mapping) or set(argument) != {"name", "value"}:
            raise InputError(f"{where}: each needs a name and a value.")
        name = validation.parse_argument(where, validation.parse_text, argument["name"])
        values = argument["value"] if isinstance(argument["value"], list) else [argument["value"]]
        texts = [
            validation.parse_argument(f"{where}:{name}", validation.parse_text, value)
            for value in values
            if value is not None
        ]
        by_name.setdefault(name, []).extend(texts)
    return {name: values or None for name, values in by_name.items()}


def with_argument_mappings(value: Any, path: str) -> Any:
    """Return a copy of a kubeadm document in which all arguments are mappings, which merge."""
    if value is not None and path.rpartition(":")[2] in KEYS:
        return parse(value, path)
    if isinstance(value, Mapping):
        return {key: with_argument_mappings(item, f"{path}:{key}") for key, item in value.items()}
    return value


def kubelet_arguments(kubeadm_config: Mapping[Any, Any], kind: str) -> Arguments:
    arguments = get_nested(kubeadm_config, kind, "nodeRegistration", "kubeletExtraArgs")
    return parse(arguments or {}, f"{kind}:nodeRegistration:kubeletExtraArgs")


def declared_node_labels(kubeadm_config: Mapping[Any, Any], kind: str) -> kubelet_labels.Labels:
    """Return the labels that ``InitConfiguration`` or ``JoinConfiguration`` gives its node."""
    where = f"pillar k8s_bringup:kubeadm_config:{kind}:nodeRegistration:kubeletExtraArgs:{kubelet_labels.ARGUMENT}"
    return validation.parse_argument(
        where,
        kubelet_labels.parse,
        kubelet_arguments(kubeadm_config, kind).get(kubelet_labels.ARGUMENT) or (),
    )
