"""Reads the two ``console`` keys of pillar, and no others: a typo elsewhere must not block a console."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.runtime.pillar_loader import require_unaltered

from .config import ConsoleConfig

DEFAULTS_KEY = "nodegrid:console"


def format_port_key(physical_port: str) -> str:
    """Return the pillar key that overrides the defaults for one port."""
    return f"nodegrid:ports:{physical_port}:console"


def load_config(pillar: Mapping[str, Any], physical_port: str | None) -> ConsoleConfig:
    """
    Return the defaults with a port's own keys over them. Raises ``InputError`` if one is wrong.

    ``sdb://`` addresses stay, so that a store that is down blocks only the logins that need it.
    """
    config = ConsoleConfig()
    for key in [DEFAULTS_KEY, *([format_port_key(physical_port)] if physical_port else [])]:
        try:
            section = validation.lookup_path(pillar, key)
        except ValueError:
            continue
        require_unaltered(pillar, key)
        config = override(config, validation.load_or_raise(ConsoleConfig, section, key))
    return config


def override(config: ConsoleConfig, overrides: ConsoleConfig) -> ConsoleConfig:
    """Return ``config`` with the keys that were written in ``overrides``."""
    return config.model_copy(update={name: getattr(overrides, name) for name in overrides.model_fields_set})
