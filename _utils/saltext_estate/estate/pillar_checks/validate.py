"""Checks all of one minion's pillar, and lists the systems that it declares. Nothing is contacted."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.config.secrets import Resolver
from saltext_estate.core.providers.discovery import all_providers, providers_by_pillar_key
from saltext_estate.core.runtime.pillar_loader import SOURCE_ERRORS, Pillar, source_errors
from saltext_estate.estate import config
from saltext_estate.nodegrid.inventory import INVENTORY_ERRORS_KEY


def declared_systems(pillar: Pillar) -> list[str]:
    """Return the systems that pillar declares, in the order in which highstate applies them."""
    return [name for name, provider in all_providers().items() if provider.applies(pillar)]


def _check_systems(
    pillar: Pillar, keys: Collection[str], diagnostics: Diagnostics, resolve_sdb: Resolver
) -> None:
    """Check each system's keys. A value that YAML has altered has an error already, and gets no second."""
    already_reported = tuple(f"pillar {path}: " for path in pillar.get(SOURCE_ERRORS, ()))
    pillar = {key: value for key, value in pillar.items() if key != SOURCE_ERRORS}
    system_diagnostics = Diagnostics(warnings=diagnostics.warnings)
    if config.KEY in pillar:
        config.check(pillar, system_diagnostics)
    providers = providers_by_pillar_key()
    # An empty key counts only if it is the system's name. Others, such as "proxy", are shared with Salt.
    present_keys = [key for key in keys if pillar.get(key) or (key in pillar and key == providers[key].name)]
    for provider in dict.fromkeys(providers[key] for key in present_keys):
        provider.validate(pillar, system_diagnostics, resolve_sdb)
    diagnostics.errors += [
        error for error in system_diagnostics.errors if not error.startswith(already_reported)
    ]


def validate_pillar(
    pillar: Pillar, resolve_sdb: Resolver, systems: Collection[str] | None = None
) -> dict[str, Any]:
    """
    Return the ``result``, ``systems``, ``errors`` and ``warnings`` of one pillar.

    If ``resolve_sdb`` is None, ``sdb://`` addresses are not looked up.
    With ``systems``, only their keys are checked.
    """
    providers = all_providers()
    keys = list(
        dict.fromkeys(
            key for name in providers if systems is None or name in systems for key in providers[name].models
        )
    )
    diagnostics = Diagnostics()
    for error in pillar.get("_errors", ()):
        diagnostics.error("pillar", str(error))
    for error in pillar.get(INVENTORY_ERRORS_KEY, {}).values():
        diagnostics.error("the master's Nodegrid inventory", str(error))
    for key in pillar:
        # YAML reads a non-breaking space as part of the key, so a key indented with them becomes top-level.
        if str(key).startswith("\xa0"):
            first_word = "".join(str(key).split()[:1])
            diagnostics.error(
                f"pillar {first_word}", "it is indented with non-breaking spaces. Type plain ones."
            )
    diagnostics.errors += (
        source_errors(pillar) if systems is None else source_errors(pillar, config.KEY, *keys)
    )
    _check_systems(pillar, keys, diagnostics, resolve_sdb)
    return {
        "result": not diagnostics.errors,
        "systems": declared_systems(pillar),
        "errors": diagnostics.errors,
        "warnings": diagnostics.warnings,
    }
