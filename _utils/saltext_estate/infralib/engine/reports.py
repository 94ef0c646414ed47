"""Defines the result of a step, and combines the results into the return of a command."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from saltext_estate.core.output.results import Status
from saltext_estate.core.plan.changes import Change, to_salt_changes

StepStatus = Literal[
    "unchanged", "applied", "approved", "destroyed", "would change", "pending", "waiting", "failed"
]

_RETURNED_FIELDS = ("status", "comment", "changes", "approval", "planned", "needs")


@dataclass
class StepResult:
    """What happened to one step. The fields up to ``needs`` are the keys that Salt returns."""

    status: StepStatus
    comment: str = ""
    changes: dict[str, Any] = field(default_factory=dict)  # that were made, or in a dry run would be
    approval: str | None = None  # the id of the plan that waits for approval
    planned: dict[str, Any] = field(default_factory=dict)  # the changes of a waiting or rejected plan
    needs: str = ""  # in a dry run, the reason why the plan would need approval

    resource_changes: list[Change] = field(default_factory=list)  # typed, for ``estate``
    unplanned: list[Change] = field(default_factory=list)  # the changes for which a saved plan has stopped it
    deferral: str = ""  # in a dry run, why not all of its changes can be listed
    input_fingerprints: list[str] = field(default_factory=list)  # of its config and its sources

    def merge_earlier(self, earlier: StepResult) -> StepResult:
        """Combine this with an earlier pass's result. A change keeps its first old and last new value."""
        changes = _chain_changes(earlier.changes, self.changes)
        reported = earlier if self.status == "unchanged" and earlier.status != "unchanged" else self
        return replace(
            self,
            status=reported.status,
            comment=reported.comment,
            changes=changes,
            needs=reported.needs,
            resource_changes=[*earlier.resource_changes, *self.resource_changes],
            deferral=self.deferral or earlier.deferral,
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
    results: dict[str, StepResult], backend_changes: Sequence[Change], dry_run: bool, note: str = ""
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
        "backend": to_salt_changes(backend_changes),
        "steps": {
            name: {key: getattr(result, key) for key in _RETURNED_FIELDS} for name, result in results.items()
        },
    }
