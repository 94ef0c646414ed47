"""The result rows of ``estate.status``: one for each system on each host, in the same form for all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from saltext_estate.core.config.diagnostics import format_count, format_names
from saltext_estate.core.output.results import Report, Status
from saltext_estate.estate.rows import PILLAR


@dataclass
class StatusRow:
    """The health of one system on one host. The field names are keys of the return."""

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
        """The row's key in the report's ``results``."""
        return f"{self.system}:{self.host}"

    @property
    def expiring_count(self) -> int:
        """How many of the certificates are near or past expiry."""
        return sum(certificate["expiring"] for certificate in self.certificates.values())


def build_status_report(rows: Sequence[StatusRow]) -> Report:
    """Return the runner's report. A row fails if it is not healthy or has an expiring certificate."""
    hosts = {row.host for row in rows}
    healthy_hosts = hosts - {row.host for row in rows if row.status != "healthy"}
    ids_with_bad_pillar = [row.host for row in rows if row.system == PILLAR]
    expiring_count = sum(row.expiring_count for row in rows)
    approve_commands = {approval["command"] for row in rows for approval in row.approvals.values()}
    summary_parts = [f"{len(healthy_hosts)} of {format_count(len(hosts), 'host')} healthy"]
    if ids_with_bad_pillar:
        summary_parts.append(f"pillar has errors: {format_names(ids_with_bad_pillar, 2)}")
    if expiring_count:
        summary_parts.append(f"{format_count(expiring_count, 'certificate')} near or past expiry")
    if approve_commands:
        summary_parts.append(f"{format_count(len(approve_commands), 'approval')} waiting")
    results = {
        row.key: {"result": row.status == "healthy" and not row.expiring_count, **vars(row)} for row in rows
    }
    failed = [key for key, result in results.items() if not result["result"]]
    status: Status = "failed" if failed else "pending" if approve_commands else "ok"
    return Report(status, "; ".join(summary_parts), results, failed)
