"""``salt-run k8s_bringup.renew_certificates``."""

from __future__ import annotations

from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import EstateError
from saltext_estate.core.output.results import Report
from saltext_estate.core.plan.result import Result

from .operation import Operation


def renew(operation: Operation, force_argument: Any) -> Report:
    """Check every controller, and then renew those that are due, one at a time."""
    force = validation.parse_argument("force", validation.parse_flag, force_argument)
    return operation.report(lambda: _renew_all(operation, force))


def _renew_all(operation: Operation, force: bool) -> str:
    operation.inspect(needs_all=True)
    controllers = operation.controllers
    may_be_down = [
        host for host in controllers if controllers[host]["is_renewing"] or controllers[host]["has_expired"]
    ]
    is_api_up = any(response["is_api_ready"] for response in controllers.values())
    if not (is_api_up or may_be_down):
        raise EstateError("No API server answers, although no certificate has expired. Repair that first.")
    previews = operation.require_all(
        controllers, "renew", dry_run=True, force=force, checks_quorum=not may_be_down
    )
    due = []
    for host in sorted(controllers, key=lambda host: host not in may_be_down):
        result = Result.from_wire(previews[host])
        if result.changes:
            due.append(host)
        if result.changes and not operation.dry_run:
            operation.show(host, "renewing, and restarting the control plane")
            result = Result.from_wire(
                operation.call(host, "renew", dry_run=False, force=force, checks_quorum=is_api_up)
            )
        operation.add(host, result)
        if result.changes and is_api_up and not operation.dry_run:
            operation.call(host, "finish_renewal")
    if not due:
        return "no certificate is due"
    summary = f"the certificates of {format_names(due)} {'would be' if operation.dry_run else 'were'} renewed"
    if is_api_up:
        return summary
    if not operation.dry_run:  # none can become Ready before enough of them have been renewed
        operation.require_all(due, "finish_renewal")
    return f"{summary}, all at once, since the API is down"
