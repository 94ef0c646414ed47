"""How a system is on a host, in one shape for all systems."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.output.results import Report, Status
from saltext_estate.estate.rows import PILLAR


@dataclass
class Row:
    system: str
    stage: str
    host: str
    status: str = "healthy"  # or unhealthy, unreachable, unknown
    versions: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    certificates: dict[str, dict[str, Any]] = field(default_factory=dict)
    approvals: dict[str, dict[str, str]] = field(default_factory=dict)  # each with its reason and command

    @property
    def key(self) -> str:
        return f"{self.system}:{self.host}"

    @property
    def expiring(self) -> int:
        return sum(one["expiring"] for one in self.certificates.values())


def command(runner: str, arguments: Mapping[str, Any]) -> str:
    """To paste into a shell."""
    words = [
        f"{name}={shlex.quote(','.join(map(str, value)) if isinstance(value, list) else str(value))}"
        for name, value in arguments.items()
        if value is not None
    ]
    return " ".join(["salt-run", runner, *words])


def report(rows: Iterable[Row]) -> Report:
    rows = list(rows)
    hosts, bad = {row.host for row in rows}, {row.host for row in rows if row.status != "healthy"}
    parts = [f"{len(hosts - bad)} of {format_count(len(hosts), 'host')} healthy"]
    if broken := [row.host for row in rows if row.system == PILLAR]:
        parts.append(f"pillar has errors: {format_names(broken, 2)}")
    if expiring := sum(row.expiring for row in rows):
        parts.append(f"{format_count(expiring, 'certificate')} near or past expiry")
    if waiting := {one["command"] for row in rows for one in row.approvals.values()}:
        parts.append(f"{format_count(len(waiting), 'approval')} waiting")
    results = {row.key: {"result": row.status == "healthy" and not row.expiring, **vars(row)} for row in rows}
    failed = [key for key, one in results.items() if not one["result"]]
    status: Status = "failed" if failed else "pending" if waiting else "ok"
    return Report(status, "; ".join(parts), results, failed)
