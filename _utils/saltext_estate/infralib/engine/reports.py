"""Defines the result of a step, and combines the results into the return of a command."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from saltext_estate.core.output.results import Status

StepStatus = Literal["unchanged", "applied", "destroyed", "would change", "pending", "waiting", "failed"]

FILES_ONLY = "only files were compared"  # starts the comment of a step that a dry run could not plan


@dataclass
class StepResult:
    """What happened to one step. The field names are the keys that Salt returns."""

    status: StepStatus
    comment: str = ""
    changes: dict[str, Any] = field(default_factory=dict)  # that were made, or in a dry run would be
    approval: str | None = None  # the id of the plan that waits for approval
    planned: dict[str, Any] = field(default_factory=dict)  # the changes of a waiting or rejected plan
    needs: str = ""  # in a dry run, the reason why the plan would need approval

    def merge_earlier(self, earlier: StepResult) -> StepResult:
        """Combine this with an earlier pass's result. A change keeps its first old and last new value."""
        changes = _chain_changes(earlier.changes, self.changes)
        reported = earlier if self.status == "unchanged" and earlier.status != "unchanged" else self
        return StepResult(
            reported.status, reported.comment, changes, self.approval, self.planned, reported.needs
        )


def _chain_changes(first: Any, second: Any) -> Any:
    if "old" in first and "old" in second and "new" in second:
        return {"old": first["old"], "new": second["new"]}
    if ("old" in first) != ("old" in second) and second:
        return second
    return {
        **first,
        **{
            key: _chain_changes(first[key], change) if key in first else change
            for key, change in second.items()
        },
    }


def build_report(
    results: dict[str, StepResult], backend_changes: dict[str, Any], dry_run: bool, note: str = ""
) -> dict[str, Any]:
    """Return a command's result. ``backend_changes`` are to the bucket, its config and shared resources."""
    status_counts = Counter(result.status for result in results.values())
    has_changes = backend_changes or any(
        result.changes or result.status != "unchanged" for result in results.values()
    )
    status: Status
    if status_counts["failed"]:
        status = "failed"
    elif status_counts["pending"]:
        status = "pending"
    else:
        status = "changes" if dry_run and has_changes else "ok"
    summary_parts = [
        ", ".join(f"{count} {step_status}" for step_status, count in status_counts.items()),
        note,
    ]
    plan_ids = [result.approval for result in results.values() if result.approval]
    if plan_ids:
        summary_parts.append(f"to go on, approve {' and '.join(plan_ids)}")
    return {
        "result": status in ("ok", "changes"),
        "status": status,
        "summary": "; ".join(filter(None, summary_parts)),
        "backend": backend_changes,
        "steps": {name: vars(result) for name, result in results.items()},
    }
