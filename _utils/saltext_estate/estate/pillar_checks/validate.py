"""Checks all of one minion's pillar, and lists the systems that it declares. Nothing is contacted."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Any

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.config.secrets import Resolver
from saltext_estate.core.runtime.pillar_loader import SOURCE_ERRORS, Pillar, source_errors
from saltext_estate.estate import config
from saltext_estate.nodegrid.inventory import INVENTORY_ERRORS_KEY

from . import node_vms

# The systems, in the order that highstate applies them. Each name is also the system's pillar key and SLS,
# and each list has any other pillar keys that it reads.
SYSTEMS = {
    "nodegrid": ["proxy"],
    "deployd": [],
    "k8s_bringup": [],
    "infralib": [],
    "proxmox_vm": [],
    "rancher": [],
}


def _import_pillar_modules(pillar: Pillar) -> dict[str, ModuleType]:
    """
    Return the ``pillar`` module, with its ``applies`` and ``check``, of each system that has a key here.

    The others are not imported, because every job is a new process that repeats the imports.
    """
    return {
        system: importlib.import_module(f"saltext_estate.{system}.pillar")
        for system, extra_keys in SYSTEMS.items()
        if system in pillar or any(pillar.get(key) for key in extra_keys)
    }


def declared_systems(pillar: Pillar) -> list[str]:
    """Return the systems that pillar declares, as the SLS names that highstate includes."""
    modules = _import_pillar_modules(pillar)
    runs_proxies = "nodegrid" in modules and modules["nodegrid"].hosts_proxies(pillar)
    systems = [system for system, module in modules.items() if module.applies(pillar)]
    return ["nodegrid.proxies", *systems] if runs_proxies else systems


def _check_systems(pillar: Pillar, diagnostics: Diagnostics, resolve_sdb: Resolver) -> None:
    """Check each system's keys. A value that YAML has altered has an error already, and gets no second."""
    already_reported = tuple(f"pillar {path}: " for path in pillar.get(SOURCE_ERRORS, ()))
    pillar = {key: value for key, value in pillar.items() if key != SOURCE_ERRORS}
    system_diagnostics = Diagnostics(warnings=diagnostics.warnings)
    if config.KEY in pillar:
        config.check(pillar, system_diagnostics)
    for module in _import_pillar_modules(pillar).values():
        module.check(pillar, system_diagnostics, resolve_sdb)
    node_vms.check(pillar, system_diagnostics)
    diagnostics.errors += [
        error for error in system_diagnostics.errors if not error.startswith(already_reported)
    ]


def validate_pillar(pillar: Pillar, resolve_sdb: Resolver) -> dict[str, Any]:
    """
    Return the ``result``, ``systems``, ``errors`` and ``warnings`` of one pillar.

    If ``resolve_sdb`` is None, ``sdb://`` addresses are not looked up.
    """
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
    diagnostics.errors += source_errors(pillar)
    _check_systems(pillar, diagnostics, resolve_sdb)
    return {
        "result": not diagnostics.errors,
        "systems": declared_systems(pillar),
        "errors": diagnostics.errors,
        "warnings": diagnostics.warnings,
    }
