"""
Records who ran which runner and how it ended, in one small document for each run on the master.

Beside each document is the run's ``change_log``, which shares its version.
"""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import salt.utils.user

from saltext_estate.core.config import validation
from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.host import file_io
from saltext_estate.core.notifications import notifier
from saltext_estate.core.output import change_log
from saltext_estate.core.output.results import Report, run_to_report

from .pillar_commit import describe_pillar_commit

log = logging.getLogger(__name__)

VERSION = 1
MAX_RECORDS = 2000
_MAX_SUMMARY_LENGTH = 1000


@dataclass
class _Run:
    """A run that is being recorded."""

    path: Path
    record: dict[str, Any]

    def update(self, **fields: Any) -> None:
        self.record |= fields
        try:
            file_io.write_document(self.path, VERSION, self.record)
        except EstateError as error:
            log_failure(error)
            runner = self.record["runner"]
            log.warning("%s goes on, but estate.history will not show it correctly: %s", runner, error)


_current_run: ContextVar[_Run | None] = ContextVar("current_run", default=None)


def calling_user(user: str) -> str:
    """Return the user that Salt names for sudo or eauth, or this process's for an orchestration's step."""
    return str(salt.utils.user.get_specific_user() if user in ("", "UNKNOWN", None) else user)


def current_call() -> dict[str, Any] | None:
    """Return the ``runner`` and ``arguments`` of the run that is being recorded, if there is one."""
    run = _current_run.get()
    return {key: run.record[key] for key in ("runner", "arguments")} if run else None


def current_user() -> str:
    """Return who has called the run that is being recorded, or else this process's user."""
    run = _current_run.get()
    return str(run.record["user"]) if run else calling_user("")


def record_commit(opts: Mapping[str, Any]) -> None:
    """Record pillar's commit again, after the current run has fetched ``git_pillar``."""
    run = _current_run.get()
    if run:
        run.update(commit=describe_pillar_commit(opts))


def record_plan(plan: Mapping[str, Any]) -> None:
    """Record which saved plan the current run applies."""
    run = _current_run.get()
    if run:
        run.update(plan=dict(plan))


def record_approval(subject: str, approver: str | None) -> None:
    """Record an approval on which the current run relies. ``approver`` is None if that is not known."""
    run = _current_run.get()
    if run:
        run.update(approvals=[*run.record.get("approvals", ()), {"of": subject, "by": approver}])


def record_paths(opts: Mapping[str, Any]) -> list[Path]:
    """Return the paths of all records, newest first."""
    return sorted(_history_folder(opts).glob("[0-9]*.json"), reverse=True)


def job_record_path(opts: Mapping[str, Any], jid: str) -> Path:
    """Return the path of the record for a job that no runner started. A job's id is its start time too."""
    return _history_folder(opts) / f"{jid}-job.json"


def change_log_path(record_path: Path) -> Path:
    """Return the path of the changes that belong to a record."""
    return record_path.with_suffix(".jsonl")


def _history_folder(opts: Mapping[str, Any]) -> Path:
    return Path(opts["cachedir"], "estate", "history")


def _identify_process(pid: int) -> dict[str, int] | None:
    """
    Return a live process's id and start time, which tells it from a later process with the same id.

    The start is in hundredths of a second since boot, so that setting the clock does not change it.
    """
    with suppress(psutil.Error):
        boot_time = psutil.boot_time()
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return {"pid": pid, "start": round((process.create_time() - boot_time) * 100)}
    return None


def read_record(path: Path) -> dict[str, Any]:
    """Return a run's record. One that says ``running`` although its process is gone is ``interrupted``."""
    record = file_io.read_document(path, VERSION)
    with suppress(LookupError, TypeError, ValueError):
        if record["status"] == "running" and _identify_process(record["process"]["pid"]) != record["process"]:
            record = file_io.read_document(path, VERSION)  # it may have ended just now
            if record["status"] == "running":
                record["status"] = "interrupted"
    return record


def _inherit_from_parent(opts: Mapping[str, Any], parent_pid: Any) -> dict[str, Any]:
    """
    Return the id, user and commit of the run in process ``parent_pid``, as keys for a stage's record.

    Any caller can pass that argument, so return nothing unless that run has started this process.
    """
    with suppress(EstateError, OSError, LookupError, StopIteration, psutil.Error):
        process = psutil.Process()
        if parent_pid not in [ancestor.pid for ancestor in (process, *process.parents())]:
            return {}
        path = next(path for path in record_paths(opts) if path.stem.endswith(f"-{parent_pid}"))
        record = read_record(path)
        if record["status"] == "running":
            return {"part_of": path.stem, "user": record["user"], "commit": record.get("commit")}
    return {}


def _delete_expired(opts: Mapping[str, Any]) -> None:
    with suppress(OSError):
        for path in record_paths(opts)[MAX_RECORDS:]:
            change_log_path(path).unlink(missing_ok=True)
            path.unlink(missing_ok=True)


def _to_json_value(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_to_json_value, value))
    return value if isinstance(value, bool | int | str) else str(value)


class RunRecorder:
    """
    Records one call of a runner in the history and sends its notification, unless ``test`` is set.

    ``arguments`` are stored, so they must hold no secret. ``part_of`` is the process id of the
    ``estate.apply`` that started this run as a stage, and that notifies for it.
    """

    def __init__(
        self,
        opts: Mapping[str, Any],
        user: str,
        runner: str,
        test: Any = False,
        part_of: Any = None,
        **arguments: Any,
    ) -> None:
        self._opts = opts
        self._user = calling_user(user)
        self._runner = runner
        self._inherited = {} if part_of is None else _inherit_from_parent(opts, part_of)
        self._is_dry_run = False
        with suppress(ValueError):  # the runner itself reports a wrong value
            self._is_dry_run = validation.parse_flag(test)
        self._arguments = {
            name: _to_json_value(value)
            for name, value in arguments.items()
            if value is not None and value is not False and (name, value) != ("tgt_type", "glob")
        }

    def wrap(self, work: Callable[[], Report]) -> Callable[[], Report]:
        """Return a function that calls ``work`` and records its start and its end."""
        if self._is_dry_run:
            return work
        recorded_work = partial(self._run_and_record, work)
        if self._inherited:
            return recorded_work
        return partial(notifier.run_and_notify, self._opts, self._runner, self._user, recorded_work)

    def _run_and_record(self, work: Callable[[], Report]) -> Report:
        started_at = datetime.now(timezone.utc)
        monotonic_start = time.monotonic()
        path = _history_folder(self._opts) / f"{started_at:%Y%m%d%H%M%S%f}-{os.getpid()}.json"
        record = {
            "runner": self._runner,
            "arguments": self._arguments,
            "user": self._user,
            "started": f"{started_at:%Y-%m-%dT%H:%M:%SZ}",
            "process": _identify_process(os.getpid()),
            "status": "running",
        }
        run = _Run(path, record)
        run.update(**self._inherited or {"commit": describe_pillar_commit(self._opts)})
        _delete_expired(self._opts)
        token = _current_run.set(run)
        ending = {"status": "interrupted"}
        try:
            with change_log.logging_to(change_log_path(path)):
                report = run_to_report(work)
            ending = {"status": report.status, "summary": report.summary[:_MAX_SUMMARY_LENGTH]}
            return report
        except Exception as error:  # only its type is stored, since its text may quote a secret
            ending = {"status": "failed", "summary": f"Aborted by an unexpected {type(error).__name__}."}
            raise
        finally:
            _current_run.reset(token)
            run.update(**ending, seconds=round(time.monotonic() - monotonic_start, 1))
