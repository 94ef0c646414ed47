"""Turns the agent's config, as parsed YAML, into its model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, get_args

from saltext_estate.core.config import secrets, validation
from saltext_estate.core.config.diagnostics import Diagnostics, did_you_mean
from saltext_estate.core.config.validation import Model
from saltext_estate.infralib.templating import tags

from .schema import Config

_LONGEST_PREFIX = 10
# Ignoring a slip in one of these could apply what a person was meant to see, or the wrong release.
_SAFETY = ("approve", "manual_approve_run", "manual_approve_update", "force_version", "version")
_LATER = ("inputs", "provider", "vpc")  # their tags are resolved with their step


def effective(prefix: str) -> str:
    return prefix[:_LONGEST_PREFIX].lower()


def field(data: Mapping[str, Any], parts: tuple[str, ...]) -> str:
    """What a ``config`` tag names."""
    value: Any = data
    for part in parts:
        known = (
            {str(key).replace("_", "").lower(): item for key, item in value.items()}
            if isinstance(value, dict)
            else {}
        )
        value = known.get(part.replace("_", "").lower())
    if not isinstance(value := getattr(value, "text", value), str):
        raise ValueError(f"the config has no text at {'.'.join(parts)}.")
    return value


def _early(value: Any, root: Mapping[str, Any], where: str, findings: Diagnostics) -> Any:
    """Resolves the tags that need only the config, so that they work in names."""
    if isinstance(value, dict):
        return {
            key: item if key in _LATER else _early(item, root, f"{where}{key}:", findings)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_early(item, root, f"{where}{number}:", findings) for number, item in enumerate(value)]
    if isinstance(value, str) and not where.endswith("password:"):
        with findings.catch_at(where.rstrip(":")):
            return "".join(_early_part(part, root) for part in tags.split(value))
    return value


def _early_part(part: str | tags.Tag, root: Mapping[str, Any]) -> str:
    if isinstance(part, str):
        return part
    first = part.alternatives[0]
    return field(root, first.parts) if first.kind == "config" else part.text


def _model_in(annotation: Any) -> type[Model] | None:
    if isinstance(annotation, type) and hasattr(annotation, "model_fields"):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _known(value: Any, model: type[Model] | None, where: str, findings: Diagnostics) -> Any:
    """The agent ignores keys that it does not know, and real configs have some."""
    if model and isinstance(value, list):
        return [_known(item, model, f"{where}{number}:", findings) for number, item in enumerate(value)]
    if not (model and isinstance(value, dict)):
        return value
    kept = {}
    for key, item in value.items():
        if key in model.model_fields:
            kept[key] = _known(
                item, _model_in(model.model_fields[key].annotation), f"{where}{key}:", findings
            )
        elif hint := did_you_mean(str(key), set(_SAFETY).intersection(model.model_fields), 0.75):
            findings.error(f"{where}{key}", f"unknown key.{hint}")
        else:
            findings.warn(
                f"{where}{key}", f"ignored, as an unknown key.{did_you_mean(str(key), model.model_fields)}"
            )
    return kept


def known(data: Mapping[str, Any]) -> dict[str, Any]:
    return dict(_known(dict(data), Config, "", Diagnostics()))


def read(
    data: Mapping[str, Any], prefix: str | None, where: str, findings: Diagnostics, resolve: secrets.Resolver
) -> Config | None:
    """``where`` starts each error's place, as in ``pillar infralib:``. ``prefix`` overrides the config's."""
    root, before = _known(dict(data), Config, where, findings), len(findings.errors)
    given = prefix or root.get("prefix")
    if not isinstance(given := getattr(given, "text", given), str) or not given:
        findings.error(f"{where}prefix", "need text here, or in pillar infralib:prefix.")
        given = "unknown"
    if len(given) > _LONGEST_PREFIX:
        findings.warn(f"{where}prefix", f"cut to {effective(given)}, as the agent cuts it.")
    root["prefix"] = effective(given)
    found = validation.load(Config, _early(root, root, where, findings), "", findings, resolve, where=where)
    return found if len(findings.errors) == before else None
