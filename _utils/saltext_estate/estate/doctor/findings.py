"""What a doctor says."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import saltext_estate

LEVELS = ("error", "warning", "hint")


class Finding(NamedTuple):
    level: Literal["error", "warning", "hint"]
    check: str
    problem: str
    advice: str


def result(findings: Iterable[Finding]) -> dict[str, Any]:
    """Of this host. Only an error fails it."""
    found = sorted(findings, key=lambda one: LEVELS.index(one.level))
    return {
        "result": not any(one.level == "error" for one in found),
        "version": saltext_estate.__version__,
        "findings": [one._asdict() for one in found],
    }
