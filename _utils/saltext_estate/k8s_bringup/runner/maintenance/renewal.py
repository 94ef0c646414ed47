"""``salt-run k8s_bringup.renew_certificates``."""

from __future__ import annotations

from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.output.results import Report
from saltext_estate.core.plan.result import Result

from .operation import Operation


def renew(operation: Operation, force_argument: Any) -> Report:
    """Check every controller, and then renew those that are due, one at a time."""
    force = validation.parse_argument("force", validation.parse_flag, force_argument)

    def work() -> str:
        operation.inspect(needs_all=True)
        is_api_up = any(response["is_api_ready"] for response in operation.controllers.values())
        arguments = {"force": force, "is_api_up": is_api_up}
        previews = operation.require_all(operation.members, "renew", dry_run=True, **arguments)
        due = []
        for host, response in previews.items():
            result = Result.from_wire(response)
            if result.changes:
                due.append(host)
            if result.changes and not operation.dry_run:
                operation.show(host, "renewing, and restarting the control plane")
                result = Result.from_wire(operation.call(host, "renew", dry_run=False, **arguments))
            operation.add(host, result)
        if not due:
            return "no certificate is due"
        if not is_api_up and not operation.dry_run:
            operation.require_all(due, "finish_renewal")
        return (
            f"the certificates of {format_names(due)} {'would be' if operation.dry_run else 'were'} renewed"
        )

    return operation.report(work)
