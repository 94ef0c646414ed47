"""Finds the type that a pillar value must have, from its path and the systems' models."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Sequence
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import StrictBool, TypeAdapter, ValidationError

from saltext_estate.core.config.validation import Secret, Text

# The module and the model of each top-level key. They are imported only for a minion that has the key.
_MODELS = {
    "proxy": ("nodegrid.config", "ProxyConfig"),
    "nodegrid": ("nodegrid.config", "NodegridConfig"),
    "deployd": ("deployd.config", "DeploydConfig"),
    "k8s_bringup": ("k8s_bringup.config", "BringupConfig"),
    "infralib": ("infralib.config.settings", "Settings"),
    "proxmox_vm": ("proxmox_vm.config", "ProxmoxConfig"),
    "rancher": ("rancher.config", "RancherConfig"),
    "estate": ("estate.config", "EstateConfig"),
}
KEYS = tuple(_MODELS)

REFUSED = object()


class FieldType:
    """The type of one value."""

    def __init__(self, annotation: Any) -> None:
        self.is_free_form = annotation is Any
        self.is_secret = "SecretStr" in repr(annotation)
        self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)

    def read(self, value: Any) -> Any:
        """Return what the model would make of ``value``, or ``REFUSED``."""
        try:
            return self._adapter.validate_python(value)
        except ValidationError:
            return REFUSED


@functools.lru_cache(maxsize=4096)
def at(path: tuple[Any, ...]) -> FieldType | None:
    """Return the type of the value at ``path``, or ``None`` if no model describes it."""
    annotation = _annotation(path)
    return None if annotation is None else FieldType(annotation)


def keys_of(key: str) -> set[str]:
    """Return the keys that may stand directly under a top-level key."""
    more = (
        {"accounts", *_load("infralib.config.schema", "Config").model_fields} if key == "infralib" else set()
    )
    return {*_load(*_MODELS[key]).model_fields, *more}


def _load(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"saltext_estate.{module}"), name)


def _annotation(path: tuple[Any, ...]) -> Any:
    """Follow the path through the models, and through the keys that a system reads by itself."""
    match path:
        case ("nodegrid", "licenses", *_):
            return Secret
        case ("nodegrid", "settings" | "absent", *rest):
            return _nodegrid_field(next((part for part in reversed(rest) if isinstance(part, str)), ""))
        case ("k8s_bringup", "kubeadm_config", *rest) if {"extraArgs", "kubeletExtraArgs"} & set(rest[:-1]):
            return Text
        case ("proxmox_vm", "defaults", *rest):
            return _annotation(("proxmox_vm", "vms", "", *rest))
        case ("infralib", "accounts", _, *rest):
            return _annotation(("infralib", *rest))
        case ("infralib", key, *_) if key not in _load(*_MODELS["infralib"]).model_fields:
            return _follow(_load("infralib.config.schema", "Config"), path[1:])
    return _follow(_load(*_MODELS[path[0]]), path[1:])


def _nodegrid_field(name: str) -> Any:
    """Only the device knows whether most of its fields are switches."""
    is_text = _load("nodegrid.settings.text.fields", "is_free_text")(name)
    if _load("nodegrid.settings.text.fields", "is_secret")(name):
        return Secret if is_text else StrictBool | Secret
    return Text if is_text else StrictBool | Text


def _follow(annotation: Any, path: Sequence[Any]) -> Any:
    if not path or annotation is Any:
        return annotation
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        return _follow(arguments[0], path)
    if origin in (Union, UnionType):
        options = (_follow(option, path) for option in arguments)
        return next((option for option in options if option is not None), None)
    if origin is dict or (origin is list and isinstance(path[0], int)):
        return _follow(arguments[-1], path[1:])
    field = getattr(annotation, "model_fields", {}).get(path[0])
    return None if field is None else _follow(field.rebuild_annotation(), path[1:])
