"""Who ran which runner, and how it ended: one small document for each run, on the master."""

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
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io
from saltext_estate.core.output.results import Report, run_to_report

log = logging.getLogger(__name__)

VERSION = 1
MAX_RECORDS = 2000  # records
_SUMMARY = 1000  # characters

_call: ContextVar[dict[str, Any] | None] = ContextVar("call", default=None)


def calling_user(user: str) -> str:
    """Salt names the user of sudo or eauth, but nobody for a step of an orchestration."""
    return str(salt.utils.user.get_specific_user() if user in ("", "UNKNOWN", None) else user)


def current_call() -> dict[str, Any] | None:
    """The ``runner`` and the ``arguments`` of the run that this code is part of."""
    return _call.get()


def record_paths(opts: Mapping[str, Any]) -> list[Path]:
    """The newest first."""
    return sorted(_folder(opts).glob("[0-9]*.json"), reverse=True)


def _folder(opts: Mapping[str, Any]) -> Path:
    return Path(opts["cachedir"], "estate", "history")


def _process(pid: int) -> dict[str, int] | None:
    """Its start tells it from a later one with that id. That counts from boot, as the clock may be set."""
    with suppress(psutil.Error):
        boot, process = psutil.boot_time(), psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return {"pid": pid, "start": round((process.create_time() - boot) * 100)}
    return None


def read_record(path: Path) -> dict[str, Any]:
    """A run that never wrote its end, and whose process is gone, was interrupted."""
    record = file_io.read_document(path, VERSION)
    with suppress(LookupError, TypeError, ValueError):
        if record["status"] == "running" and _process(record["process"]["pid"]) != record["process"]:
            record = file_io.read_document(path, VERSION)  # it may have ended just now
            record["status"] = "interrupted" if record["status"] == "running" else record["status"]
    return record


def _whole(opts: Mapping[str, Any], pid: Any) -> dict[str, Any]:
    """What a part takes over from the run that the process ``pid`` is busy with."""
    with suppress(EstateError, OSError, LookupError, StopIteration):
        path = next(path for path in record_paths(opts) if path.stem.endswith(f"-{pid}"))
        if (record := read_record(path))["status"] == "running":
            return {"part_of": path.stem, "user": record["user"]}
    return {}


def _write(path: Path, record: dict[str, Any]) -> None:
    try:
        file_io.write_document(path, VERSION, record)
    except EstateError as err:
        log.warning("%s goes on, but estate.history will not show it rightly: %s", record["runner"], err)


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value if isinstance(value, bool | int | str) else str(value)


class RunRecorder:
    """``arguments`` are stored, so they must hold no secret. A run with ``test`` is not recorded."""

    def __init__(
        self,
        opts: Mapping[str, Any],
        user: str,
        runner: str,
        test: Any = False,
        part_of: Any = None,
        **arguments: Any,
    ) -> None:
        self._opts, self._user, self._part_of, self._dry = opts, user, part_of, False
        with suppress(ValueError):  # the runner says what is wrong with it
            self._dry = validation.parse_flag(test)
        given = {
            name: _plain(value)
            for name, value in arguments.items()
            if value is not None and value is not False and (name, value) != ("tgt_type", "glob")
        }
        self._call = {"runner": runner, "arguments": given}

    def wrap(self, work: Callable[[], Report]) -> Callable[[], Report]:
        return work if self._dry else lambda: self._record(work)

    def _record(self, work: Callable[[], Report]) -> Report:
        now, start = datetime.now(timezone.utc), time.monotonic()
        path = _folder(self._opts) / f"{now:%Y%m%d%H%M%S%f}-{os.getpid()}.json"
        record = {
            **self._call,
            "user": calling_user(self._user),
            "started": f"{now:%Y-%m-%dT%H:%M:%SZ}",
            "process": _process(os.getpid()),
            "status": "running",
            **({} if self._part_of is None else _whole(self._opts, self._part_of)),
        }
        _write(path, record)
        with suppress(OSError):
            for old in record_paths(self._opts)[MAX_RECORDS:]:
                old.unlink(missing_ok=True)
        outer, end = _call.set(self._call), {"status": "interrupted"}
        try:
            report = run_to_report(work)
            end = {"status": report.status, "summary": report.summary[:_SUMMARY]}
            return report
        except Exception as err:  # its text may quote a secret
            end = {"status": "failed", "summary": f"A fault raised {type(err).__name__}."}
            raise
        finally:
            _call.reset(outer)
            _write(path, {**record, **end, "seconds": round(time.monotonic() - start, 1)})
