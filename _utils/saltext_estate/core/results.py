"""The shapes that states and runners return."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypedDict

from salt.exceptions import CommandExecutionError

Status = Literal["ok", "failed", "changes", "pending"]
EXIT_CODES: dict[Status, int] = {"ok": 0, "failed": 1, "changes": 3, "pending": 4}


class Outcome(TypedDict):
    """What a function that converges something did or, in a dry run, would do."""

    changes: dict[str, Any]
    comment: str
    warnings: list[str]


def state_return(name: str, test: bool, converge: Callable[[], Outcome]) -> dict[str, Any]:
    try:
        outcome = converge()
    except CommandExecutionError as err:
        changes = (err.info or {}).get("changes", {})
        return {"name": name, "result": False, "changes": changes, "comment": err.error}
    ret = {"name": name, "result": None if test and outcome["changes"] else True, **outcome}
    if not outcome["warnings"]:
        del ret["warnings"]
    return ret


def runner_return(
    context: dict[str, Any], status: Status, summary: str, results: Mapping[str, Any], failed: list[str]
) -> dict[str, Any]:
    """``salt-run`` takes its exit code from the return, and an orchestration from the context."""
    context["retcode"] = EXIT_CODES[status] if status in ("failed", "pending") else 0
    return {
        "retcode": EXIT_CODES[status],
        "status": status,
        "summary": summary,
        "results": dict(results),
        "failed": sorted(failed),
        "outputter": "estate",
    }
