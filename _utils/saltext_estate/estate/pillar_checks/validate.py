"""Checks a minion's whole pillar without touching anything."""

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

# By the name that is also the system's pillar key and SLS, in the order that highstate applies them,
# with any other pillar key that it reads.
SYSTEMS = {
    "nodegrid": ["proxy"],
    "deployd": [],
    "k8s_bringup": [],
    "infralib": [],
    "proxmox_vm": [],
    "rancher": [],
}


def _declared(pillar: Pillar) -> dict[str, ModuleType]:
    """The ``pillar`` modules, with ``applies`` and ``check``. A forked job pays for each import again."""
    return {
        name: importlib.import_module(f"saltext_estate.{name}.pillar")
        for name, others in SYSTEMS.items()
        if name in pillar or any(pillar.get(key) for key in others)
    }


def declared_systems(pillar: Pillar) -> list[str]:
    """The SLS names that highstate includes."""
    declared = _declared(pillar)
    proxies = "nodegrid" in declared and declared["nodegrid"].hosts_proxies(pillar)
    own = [name for name, system in declared.items() if system.applies(pillar)]
    return ["nodegrid.proxies", *own] if proxies else own


def _check_systems(pillar: Pillar, findings: Diagnostics, resolve: Resolver) -> None:
    """Check each system's keys, without a second error for a value that was not read as typed."""
    reported = tuple(f"pillar {path}: " for path in pillar.get(SOURCE_ERRORS, ()))
    pillar = {key: value for key, value in pillar.items() if key != SOURCE_ERRORS}
    of_systems = Diagnostics(warnings=findings.warnings)
    if config.KEY in pillar:
        config.check(pillar, of_systems)
    for system in _declared(pillar).values():
        system.check(pillar, of_systems, resolve)
    node_vms.check(pillar, of_systems)
    findings.errors += [error for error in of_systems.errors if not error.startswith(reported)]


def validate_pillar(pillar: Pillar, resolve: Resolver) -> dict[str, Any]:
    findings = Diagnostics()
    for error in pillar.get("_errors", ()):
        findings.error("pillar", str(error))
    for error in pillar.get(INVENTORY_ERRORS_KEY, {}).values():
        findings.error("the master's Nodegrid inventory", str(error))
    for key in pillar:
        if str(key).startswith("\xa0"):  # YAML takes it for a part of the key, which so leaves its system
            name = str(key).split()[:1]
            findings.error(
                f"pillar {''.join(name)}", "it is indented with non-breaking spaces. Type plain ones."
            )
    findings.errors += source_errors(pillar)
    _check_systems(pillar, findings, resolve)
    return {
        "result": not findings.errors,
        "systems": declared_systems(pillar),
        "errors": findings.errors,
        "warnings": findings.warnings,
    }
