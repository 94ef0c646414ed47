"""What became of each step, and of the command."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from saltext_estate.core.output.results import Status

Word = Literal["unchanged", "applied", "destroyed", "would change", "pending", "waiting", "failed"]

FILES_ONLY = "only files were compared"


@dataclass
class StepResult:
    status: Word
    comment: str = ""
    changes: dict[str, Any] = field(default_factory=dict)  # made, or in a dry run foreseen
    approval: str | None = None
    planned: dict[str, Any] = field(default_factory=dict)  # what waits for it
    needs: str = ""  # in a dry run, why a person would have to approve it

    def after(self, earlier: StepResult) -> StepResult:
        """Over several passes, each change runs from its first old value to its last new one."""
        is_quiet = self.status == "unchanged"
        changes = _chained(earlier.changes, self.changes)
        last = earlier if is_quiet and earlier.status != "unchanged" else self
        return StepResult(last.status, last.comment, changes, self.approval, self.planned, last.needs)


def _chained(first: Any, second: Any) -> Any:
    if "old" in first and "old" in second and "new" in second:
        return {"old": first["old"], "new": second["new"]}
    if ("old" in first) != ("old" in second) and second:
        return second
    return {
        **first,
        **{key: _chained(first[key], one) if key in first else one for key, one in second.items()},
    }


def build_report(
    results: dict[str, StepResult], changes: dict[str, Any], dry_run: bool, note: str = ""
) -> dict[str, Any]:
    """``changes`` are those to the bucket and its copy of the config."""
    words = Counter(one.status for one in results.values())
    is_due = dry_run and bool(
        changes or any(one.changes or one.status != "unchanged" for one in results.values())
    )
    status: Status = (
        "failed" if words["failed"] else "pending" if words["pending"] else "changes" if is_due else "ok"
    )
    waiting = [one.approval for one in results.values() if one.approval]
    parts = [", ".join(f"{number} {word}" for word, number in words.items()), note]
    parts += [f"to go on, approve {' and '.join(waiting)}"] if waiting else []
    return {
        "result": status in ("ok", "changes"),
        "status": status,
        "summary": "; ".join(filter(None, parts)),
        "backend": changes,
        "steps": {name: vars(one) for name, one in results.items()},
    }
