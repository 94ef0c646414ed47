"""Checks a minion's whole pillar without touching anything."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Any

from ..core.findings import Findings, suggestion
from ..core.pillars import Pillar
from ..core.secrets import Resolver
from ..nodegrid.inventory_errors import BROKEN_INVENTORY
from . import config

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
_KEYS = [*SYSTEMS, config.KEY]


def _declared(pillar: Pillar) -> dict[str, ModuleType]:
    """The ``pillar`` modules, with ``applies`` and ``check``. A forked job pays for each import again."""
    return {
        name: importlib.import_module(f"..{name}.pillar", __package__)
        for name, others in SYSTEMS.items()
        if name in pillar or any(pillar.get(key) for key in others)
    }


def systems(pillar: Pillar) -> list[str]:
    """The SLS names that highstate includes."""
    declared = _declared(pillar)
    proxies = "nodegrid" in declared and declared["nodegrid"].hosts_proxies(pillar)
    own = [name for name, system in declared.items() if system.applies(pillar)]
    return ["nodegrid.proxies", *own] if proxies else own


def validate(pillar: Pillar, resolve: Resolver) -> dict[str, Any]:
    findings = Findings()
    for error in pillar.get("_errors", ()):
        findings.error("pillar", str(error))
    for error in pillar.get(BROKEN_INVENTORY, {}).values():
        findings.error("the master's Nodegrid inventory", str(error))
    for key in pillar:
        if str(key).startswith("\xa0"):  # YAML takes it for a part of the key, which so leaves its system
            name = str(key).split()[:1]
            findings.error(
                f"pillar {''.join(name)}", "it is indented with non-breaking spaces. Type plain ones."
            )
        elif key not in _KEYS and (hint := suggestion(str(key), _KEYS, cutoff=0.85)):
            findings.warn(f"pillar {key}", f"no system reads this key.{hint}")
    if config.KEY in pillar:
        config.check(pillar, findings)
    for system in _declared(pillar).values():
        system.check(pillar, findings, resolve)
    return {
        "result": not findings.errors,
        "systems": systems(pillar),
        "errors": findings.errors,
        "warnings": findings.warnings,
    }
