"""Builds what states and runners return to Salt."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypedDict

from salt.exceptions import CommandExecutionError

from saltext_estate.core.errors import EstateError, as_salt_error, log_failure
from saltext_estate.core.runtime.salt_internals import master_process

Status = Literal["ok", "failed", "changes", "pending"]
EXIT_CODES: dict[Status, int] = {"ok": 0, "failed": 1, "changes": 3, "pending": 4}


class Outcome(TypedDict):
    """What a function changed to reach the declared state or, in a dry run, would change."""

    changes: dict[str, Any]
    comment: str
    warnings: list[str]


def build_outcome(comment: str, changes: dict[str, Any] | None = None, *warnings: str) -> Outcome:
    """Return an Outcome, by default with no changes and no warnings."""
    return {"changes": changes or {}, "comment": comment, "warnings": list(warnings)}


def describe_change(old: Any, new: Any) -> dict[str, Any]:
    """Return one entry for a state's ``changes``, in the form that Salt uses."""
    return {"old": old, "new": new}


class Report(NamedTuple):
    """How a runner's work ended."""

    status: Status
    summary: str
    results: Mapping[str, Any]  # by target id
    failed: list[str]  # target ids


def state_return(name: str, test: bool, converge: Callable[[], Outcome]) -> dict[str, Any]:
    """Call ``converge``, and turn its outcome or its error into the return of a Salt state."""
    try:
        with as_salt_error():
            outcome = converge()
    except CommandExecutionError as error:
        changes = (error.info or {}).get("changes", {})
        return {"name": name, "result": False, "changes": changes, "comment": error.error}
    ret = {"name": name, "result": None if test and outcome["changes"] else True, **outcome}
    if not outcome["warnings"]:
        del ret["warnings"]
    return ret


def run_to_report(work: Callable[[], Report]) -> Report:
    """Call ``work``, and turn an EstateError into a failed report. Salt would print a traceback for it."""
    try:
        return work()
    except EstateError as error:
        log_failure(error)
        return Report("failed", str(error), {}, [])


def runner_return(
    context: dict[str, Any], work: Callable[[], Report], outputter: str = "estate"
) -> dict[str, Any]:
    """
    Call ``work``, and turn its report or its error into the return of a runner.

    ``salt-run`` takes its exit code from the return. An orchestration takes it from ``context``, which is
    the runner's ``__context__``.
    """
    master_process.silence_unclosed_client_warnings()
    try:
        report = run_to_report(work)
    except SystemExit:  # how salt-run passes on Ctrl-C and SIGTERM. It would print a traceback.
        report = Report("failed", "Interrupted. Run it again.", {}, [])
    context["retcode"] = EXIT_CODES[report.status] if report.status in ("failed", "pending") else 0
    return {
        "retcode": EXIT_CODES[report.status],
        "status": report.status,
        "summary": report.summary,
        "results": dict(report.results),
        "failed": sorted(report.failed),
        "outputter": outputter,
    }
