"""Records who ran which runner and how it ended, in one small document for each run on the master."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import psutil
import salt.utils.user

from saltext_estate.core.config import validation
from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.host import file_io
from saltext_estate.core.output.results import Report, run_to_report

log = logging.getLogger(__name__)

VERSION = 1
MAX_RECORDS = 2000
_MAX_SUMMARY_LENGTH = 1000

_current_call: ContextVar[dict[str, Any] | None] = ContextVar("current_call", default=None)


def calling_user(user: str) -> str:
    """Return the user that Salt names for sudo or eauth, or this process's for an orchestration's step."""
    return str(salt.utils.user.get_specific_user() if user in ("", "UNKNOWN", None) else user)


def current_call() -> dict[str, Any] | None:
    """Return the ``runner`` and ``arguments`` of the run that is being recorded, if there is one."""
    return _current_call.get()


def record_paths(opts: Mapping[str, Any]) -> list[Path]:
    """Return the paths of all records, newest first."""
    return sorted(_history_folder(opts).glob("[0-9]*.json"), reverse=True)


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
    """Return the id and the user of the run in process ``parent_pid``, as keys for a stage's record."""
    with suppress(EstateError, OSError, LookupError, StopIteration):
        path = next(path for path in record_paths(opts) if path.stem.endswith(f"-{parent_pid}"))
        record = read_record(path)
        if record["status"] == "running":
            return {"part_of": path.stem, "user": record["user"]}
    return {}


def _write_record(path: Path, record: dict[str, Any]) -> None:
    try:
        file_io.write_document(path, VERSION, record)
    except EstateError as error:
        log_failure(error)
        log.warning("%s goes on, but estate.history will not show it correctly: %s", record["runner"], error)


def _to_json_value(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_to_json_value, value))
    return value if isinstance(value, bool | int | str) else str(value)


class RunRecorder:
    """
    Records one call of a runner in the history, unless ``test`` is set.

    ``arguments`` are stored, so they must hold no secret. ``part_of`` is the process id of the
    ``estate.apply`` that started this run as a stage.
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
        self._user = user
        self._parent_pid = part_of
        self._is_dry_run = False
        with suppress(ValueError):  # the runner itself reports a wrong value
            self._is_dry_run = validation.parse_flag(test)
        explicit_arguments = {
            name: _to_json_value(value)
            for name, value in arguments.items()
            if value is not None and value is not False and (name, value) != ("tgt_type", "glob")
        }
        self._call = {"runner": runner, "arguments": explicit_arguments}

    def wrap(self, work: Callable[[], Report]) -> Callable[[], Report]:
        """Return a function that calls ``work`` and records its start and its end."""
        return work if self._is_dry_run else lambda: self._run_and_record(work)

    def _run_and_record(self, work: Callable[[], Report]) -> Report:
        started_at = datetime.now(timezone.utc)
        monotonic_start = time.monotonic()
        path = _history_folder(self._opts) / f"{started_at:%Y%m%d%H%M%S%f}-{os.getpid()}.json"
        record = {
            **self._call,
            "user": calling_user(self._user),
            "started": f"{started_at:%Y-%m-%dT%H:%M:%SZ}",
            "process": _identify_process(os.getpid()),
            "status": "running",
            **({} if self._parent_pid is None else _inherit_from_parent(self._opts, self._parent_pid)),
        }
        _write_record(path, record)
        with suppress(OSError):
            for expired in record_paths(self._opts)[MAX_RECORDS:]:
                expired.unlink(missing_ok=True)
        token = _current_call.set(self._call)
        ending = {"status": "interrupted"}
        try:
            report = run_to_report(work)
            ending = {"status": report.status, "summary": report.summary[:_MAX_SUMMARY_LENGTH]}
            return report
        except Exception as error:  # only its type is stored, since its text may quote a secret
            ending = {"status": "failed", "summary": f"Aborted by an unexpected {type(error).__name__}."}
            raise
        finally:
            _current_call.reset(token)
            _write_record(path, {**record, **ending, "seconds": round(time.monotonic() - monotonic_start, 1)})
