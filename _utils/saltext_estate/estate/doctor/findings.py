"""A finding of the doctor, and the result for one host."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import saltext_estate

LEVELS = ("error", "warning", "hint")  # the most severe first


class Finding(NamedTuple):
    """One problem and how to fix it. The field names are keys of the return."""

    level: Literal["error", "warning", "hint"]
    check: str
    problem: str
    advice: str


def build_host_result(findings: Iterable[Finding]) -> dict[str, Any]:
    """Return a host's findings by severity, with this pack's version. Only an error fails the host."""
    sorted_findings = sorted(findings, key=lambda finding: LEVELS.index(finding.level))
    return {
        "result": not any(finding.level == "error" for finding in sorted_findings),
        "version": saltext_estate.__version__,
        "findings": [finding._asdict() for finding in sorted_findings],
    }
