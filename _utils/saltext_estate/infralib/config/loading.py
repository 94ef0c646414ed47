"""Converts the agent's config from parsed YAML to its model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, get_args

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.diagnostics import Diagnostics, did_you_mean
from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.config.validation import Model
from saltext_estate.infralib.templating import goyaml, tags

from .schema import Config

_MAX_PREFIX_LENGTH = 10
# A typo in one of these is an error: ignoring it could skip an approval, or apply the wrong release.
_SAFETY_KEYS = ("approve", "manual_approve_run", "manual_approve_update", "force_version", "version")
_KEYS_RESOLVED_WITH_STEP = ("inputs", "provider", "vpc")


def normalize_prefix(prefix: str) -> str:
    """Shorten and lower-case a prefix, as the agent does."""
    return prefix[:_MAX_PREFIX_LENGTH].lower()


def get_config_field(data: Mapping[str, Any], path: tuple[str, ...]) -> str:
    """Return the string that a ``config`` tag names. Case and underscores in the path do not matter."""
    value: Any = data
    for name in path:
        fields = value if isinstance(value, dict) else {}
        normalized_fields = {str(key).replace("_", "").lower(): item for key, item in fields.items()}
        value = normalized_fields.get(name.replace("_", "").lower())
    value = goyaml.as_written(value)
    if not isinstance(value, str):
        raise ValueError(f"the config has no text at {'.'.join(path)}.")
    return value


def _resolve_config_tags(value: Any, root: Mapping[str, Any], where: str, diagnostics: Diagnostics) -> Any:
    """Replace the ``config`` tags before validation, so that they work in names too."""
    if isinstance(value, dict):
        return {
            key: item
            if key in _KEYS_RESOLVED_WITH_STEP
            else _resolve_config_tags(item, root, f"{where}{key}:", diagnostics)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [
            _resolve_config_tags(item, root, f"{where}{index}:", diagnostics)
            for index, item in enumerate(value)
        ]
    if isinstance(value, str) and not where.endswith(("password:", "token:", "key:", "webhook_url:")):
        with diagnostics.catch_at(where.rstrip(":")):
            return "".join(_resolve_if_config_tag(part, root) for part in tags.split(value))
    return value


def _resolve_if_config_tag(part: str | tags.Tag, root: Mapping[str, Any]) -> str:
    if isinstance(part, str):
        return part
    reference = part.alternatives[0]
    return get_config_field(root, reference.parts) if reference.kind == "config" else part.text


def _find_model(annotation: Any) -> type[Model] | None:
    """Return the model inside a type annotation such as ``list[Step]``, or None."""
    if isinstance(annotation, type) and hasattr(annotation, "model_fields"):
        return annotation
    return next(filter(None, map(_find_model, get_args(annotation))), None)


def _keep_model_keys(value: Any, model: type[Model] | None, where: str, diagnostics: Diagnostics) -> Any:
    """Drop unknown keys with a warning. The agent ignores them, so real configs have some."""
    if model and isinstance(value, list):
        return [
            _keep_model_keys(item, model, f"{where}{index}:", diagnostics) for index, item in enumerate(value)
        ]
    if not (model and isinstance(value, dict)):
        return value
    fields = {}
    for key, item in value.items():
        if key in model.model_fields:
            field_model = _find_model(model.model_fields[key].annotation)
            fields[key] = _keep_model_keys(item, field_model, f"{where}{key}:", diagnostics)
            continue
        safety_hint = did_you_mean(str(key), set(_SAFETY_KEYS).intersection(model.model_fields), 0.75)
        if safety_hint:
            diagnostics.error(f"{where}{key}", f"unknown key.{safety_hint}")
        else:
            hint = did_you_mean(str(key), model.model_fields)
            diagnostics.warn(f"{where}{key}", f"unknown key, which is ignored.{hint}")
    return fields


def get_update_cron(data: Mapping[str, Any]) -> str | None:
    """Return the ``update_cron`` of a parsed config, unchecked."""
    expression = get_nested(data, "schedule", "update_cron")
    return str(expression) if expression else None


def drop_unknown_keys(data: Mapping[str, Any]) -> dict[str, Any]:
    """Return a parsed config without the keys that its model lacks."""
    return dict(_keep_model_keys(dict(data), Config, "", Diagnostics()))


def load_config(
    data: Mapping[str, Any],
    prefix: str | None,
    where: str,
    diagnostics: Diagnostics,
    resolve_sdb: secrets.Resolver,
) -> Config | None:
    """
    Validate a parsed config. Return None if that adds errors to ``diagnostics``.

    ``prefix`` overrides the config's own. ``where`` starts the location of each error: ``pillar infralib:``.
    """
    root = _keep_model_keys(dict(data), Config, where, diagnostics)
    earlier_error_count = len(diagnostics.errors)
    written_prefix = goyaml.as_written(prefix or root.get("prefix"))
    if not isinstance(written_prefix, str) or not written_prefix:
        diagnostics.error(f"{where}prefix", "need text here, or in pillar infralib:prefix.")
        written_prefix = "unknown"
    root["prefix"] = normalize_prefix(written_prefix)
    if len(written_prefix) > _MAX_PREFIX_LENGTH:
        diagnostics.warn(f"{where}prefix", f"shortened to {root['prefix']}, as the agent shortens it.")
    resolved = _resolve_config_tags(root, root, where, diagnostics)
    config = validation.load(Config, resolved, "", diagnostics, resolve_sdb, where=where)
    return config if len(diagnostics.errors) == earlier_error_count else None
