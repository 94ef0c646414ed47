"""Builds what states and runners return to Salt."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from salt.exceptions import CommandExecutionError

from saltext_estate.core.errors import EstateError, as_salt_error, log_failure
from saltext_estate.core.plan.result import TYPED_KEY
from saltext_estate.core.runtime.salt_internals import master_process

Status = Literal["ok", "failed", "changes", "pending"]
EXIT_CODES: dict[Status, int] = {"ok": 0, "failed": 1, "changes": 3, "pending": 4}


class Report(NamedTuple):
    """How a runner's work ended."""

    status: Status
    summary: str
    results: Mapping[str, Any]  # by target id
    failed: list[str]  # target ids
    lets_later_steps_run: bool = False  # in an orchestration, although it has failed


def state_return(name: str, test: bool, converge: Callable[[], Mapping[str, Any]]) -> dict[str, Any]:
    """Call ``converge``, which returns what ``Result.to_salt`` does, and return what a Salt state should."""
    try:
        with as_salt_error():
            returned = converge()
    except CommandExecutionError as error:
        details = {key: value for key, value in (error.info or {}).items() if key in ("changes", TYPED_KEY)}
        return {"name": name, "result": False, "changes": {}, "comment": error.error, **details}
    ret = {"name": name, "result": None if test and returned["changes"] else True, **returned}
    if not returned["warnings"]:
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
    stops_orchestration = report.status in ("failed", "pending") and not report.lets_later_steps_run
    context["retcode"] = EXIT_CODES[report.status] if stops_orchestration else 0
    return {
        "retcode": EXIT_CODES[report.status],
        "status": report.status,
        "summary": report.summary,
        "results": dict(report.results),
        "failed": sorted(report.failed),
        "outputter": outputter,
    }
