"""Checks a minion's whole pillar without touching anything."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ..core.findings import Findings, suggestion
from ..core.pillars import Pillar
from ..core.secrets import Resolver
from ..deployd import pillar as deployd
from ..nodegrid import pillar as nodegrid


class System(NamedTuple):
    applies: Callable[[Pillar], bool]
    check: Callable[[Pillar, Findings, Resolver], None]


# By the name that is also the system's pillar key and SLS, in the order that highstate applies them.
SYSTEMS = {
    "nodegrid": System(nodegrid.applies, nodegrid.check),
    "deployd": System(deployd.applies, deployd.check),
}


def systems(pillar: Pillar) -> list[str]:
    return [name for name, system in SYSTEMS.items() if system.applies(pillar)]


def validate(pillar: Pillar, resolve: Resolver) -> dict[str, Any]:
    findings = Findings()
    for error in pillar.get("_errors", ()):
        findings.error("pillar", str(error))
    for key in pillar:
        if key not in SYSTEMS and (hint := suggestion(str(key), SYSTEMS, cutoff=0.85)):
            findings.warn(f"pillar {key}", f"no system reads this key.{hint}")
    for system in SYSTEMS.values():
        system.check(pillar, findings, resolve)
    return {
        "result": not findings.errors,
        "systems": systems(pillar),
        "errors": findings.errors,
        "warnings": findings.warnings,
    }
