"""The shapes that states and runners return."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypedDict

from salt.exceptions import CommandExecutionError

from saltext_estate.core.errors import EstateError, as_salt_error

Status = Literal["ok", "failed", "changes", "pending"]
EXIT_CODES: dict[Status, int] = {"ok": 0, "failed": 1, "changes": 3, "pending": 4}


class Outcome(TypedDict):
    """What a function that converges something did or, in a dry run, would do."""

    changes: dict[str, Any]
    comment: str
    warnings: list[str]


def build_outcome(comment: str, changes: dict[str, Any] | None = None, *warnings: str) -> Outcome:
    return {"changes": changes or {}, "comment": comment, "warnings": list(warnings)}


def describe_change(old: Any, new: Any) -> dict[str, Any]:
    return {"old": old, "new": new}


class Report(NamedTuple):
    """How a runner's work ended."""

    status: Status
    summary: str
    results: Mapping[str, Any]
    failed: list[str]


def state_return(name: str, test: bool, converge: Callable[[], Outcome]) -> dict[str, Any]:
    try:
        with as_salt_error():
            done = converge()
    except CommandExecutionError as err:
        changes = (err.info or {}).get("changes", {})
        return {"name": name, "result": False, "changes": changes, "comment": err.error}
    ret = {"name": name, "result": None if test and done["changes"] else True, **done}
    if not done["warnings"]:
        del ret["warnings"]
    return ret


def run_to_report(work: Callable[[], Report]) -> Report:
    try:
        return work()
    except EstateError as err:  # raised from a runner, it would print a traceback
        return Report("failed", str(err), {}, [])


def _matters(record: logging.LogRecord) -> bool:
    """Salt 3008 warns of its own open clients: after a ``salt.runner`` state, and as ``salt-run`` exits."""
    exiting = not threading.main_thread().is_alive()
    return not str(record.msg).startswith("unclosed " if exiting else "unclosed Runner")


def runner_return(
    context: dict[str, Any], work: Callable[[], Report], outputter: str = "estate"
) -> dict[str, Any]:
    """``salt-run`` takes its exit code from the return, and an orchestration from the context."""
    for name in ("salt.runner", "salt.minion"):
        logging.getLogger(name).addFilter(_matters)
    try:
        status, summary, results, failed = run_to_report(work)
    except SystemExit:  # how salt-run passes on Ctrl-C and SIGTERM. It would print a traceback.
        status, summary, results, failed = Report("failed", "Interrupted. Run it again.", {}, [])
    context["retcode"] = EXIT_CODES[status] if status in ("failed", "pending") else 0
    return {
        "retcode": EXIT_CODES[status],
        "status": status,
        "summary": summary,
        "results": dict(results),
        "failed": sorted(failed),
        "outputter": outputter,
    }
