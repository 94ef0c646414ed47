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
# The model of Infralib's own configuration file, whose keys pillar ``infralib`` may also have.
_INFRALIB_FILE_MODEL = ("infralib.config.schema", "Config")
_NODEGRID_FIELDS_MODULE = "nodegrid.settings.text.fields"
_KUBEADM_ARGUMENT_KEYS = {"extraArgs", "kubeletExtraArgs"}  # their values must be text

TOP_LEVEL_KEYS = tuple(_MODELS)

INVALID = object()  # what FieldType.parse returns for a value that the model refuses


class FieldType:
    """The type that a model gives to one pillar value."""

    def __init__(self, annotation: Any) -> None:
        self.is_free_form = annotation is Any
        self.is_secret = "SecretStr" in repr(annotation)
        self._adapter: TypeAdapter[Any] = TypeAdapter(annotation)

    def parse(self, value: Any) -> Any:
        """Return ``value`` as the model would convert it, or ``INVALID``."""
        try:
            return self._adapter.validate_python(value)
        except ValidationError:
            return INVALID


@functools.lru_cache(maxsize=4096)
def type_at(path: tuple[Any, ...]) -> FieldType | None:
    """Return the type of the value at a pillar path, or None if no model describes it."""
    annotation = _annotation_at(path)
    return None if annotation is None else FieldType(annotation)


def allowed_keys(top_level_key: str) -> set[str]:
    """Return the keys that are allowed directly under a top-level key."""
    keys = set(_import_name(*_MODELS[top_level_key]).model_fields)
    if top_level_key == "infralib":
        keys |= {"accounts", *_import_name(*_INFRALIB_FILE_MODEL).model_fields}
    return keys


def _import_name(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"saltext_estate.{module}"), name)


def _annotation_at(path: tuple[Any, ...]) -> Any:
    """Return the type annotation for a pillar path. The cases are keys that a system parses itself."""
    match path:
        case ("nodegrid", "licenses", *_):
            return Secret
        case ("nodegrid", "settings" | "absent", *subpath):
            field_name = next((part for part in reversed(subpath) if isinstance(part, str)), "")
            return _nodegrid_setting_annotation(field_name)
        case ("k8s_bringup", "kubeadm_config", *subpath) if _KUBEADM_ARGUMENT_KEYS & set(subpath[:-1]):
            return Text
        case ("proxmox_vm", "defaults", *subpath):
            return _annotation_at(("proxmox_vm", "vms", "", *subpath))
        case ("infralib", "accounts", _, *subpath):
            return _annotation_at(("infralib", *subpath))
        case ("infralib", key, *_) if key not in _import_name(*_MODELS["infralib"]).model_fields:
            return _descend(_import_name(*_INFRALIB_FILE_MODEL), path[1:])
    return _descend(_import_name(*_MODELS[path[0]]), path[1:])


def _nodegrid_setting_annotation(field_name: str) -> Any:
    """Allow a boolean unless the field is known to be text, since only the device knows its switches."""
    is_text = _import_name(_NODEGRID_FIELDS_MODULE, "is_free_text")(field_name)
    if _import_name(_NODEGRID_FIELDS_MODULE, "is_secret")(field_name):
        return Secret if is_text else StrictBool | Secret
    return Text if is_text else StrictBool | Text


def _descend(annotation: Any, path: Sequence[Any]) -> Any:
    """Follow ``path`` through models, mappings, lists and unions. Return None if it leads nowhere."""
    if not path or annotation is Any:
        return annotation
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        return _descend(arguments[0], path)
    if origin in (Union, UnionType):
        options = (_descend(option, path) for option in arguments)
        return next((option for option in options if option is not None), None)
    if origin is dict or (origin is list and isinstance(path[0], int)):
        return _descend(arguments[-1], path[1:])
    field = getattr(annotation, "model_fields", {}).get(path[0])
    return None if field is None else _descend(field.rebuild_annotation(), path[1:])
