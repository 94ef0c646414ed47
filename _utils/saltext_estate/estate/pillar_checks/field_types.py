"""Finds the type that a pillar value must have, from its path and the systems' models."""

from __future__ import annotations

import functools
from typing import Any

from pydantic import TypeAdapter, ValidationError

from saltext_estate.core.config import model_types
from saltext_estate.core.providers.discovery import providers_by_pillar_key
from saltext_estate.estate import config
from saltext_estate.nodegrid.ports.config import device_field_at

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
    port_field = device_field_at(path)
    if port_field is not None:  # it has the type that it would have among the settings
        return type_at(("nodegrid", "settings", port_field))
    if path[0] == config.KEY:
        annotation = model_types.descend(config.EstateConfig, path[1:])
    else:
        annotation = providers_by_pillar_key()[path[0]].annotation_at(path)
    return None if annotation is None else FieldType(annotation)


@functools.cache
def top_level_keys() -> tuple[str, ...]:
    """Return the top-level pillar keys that the pack reads."""
    return (*providers_by_pillar_key(), config.KEY)


def allowed_keys(top_level_key: str) -> set[str]:
    """Return the keys that are allowed directly under a top-level key."""
    if top_level_key == config.KEY:
        return set(config.EstateConfig.model_fields)
    return providers_by_pillar_key()[top_level_key].allowed_keys(top_level_key)
