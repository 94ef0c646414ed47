"""Reads a job's log from Cloud Logging, within the project's quota of 60 reads a minute."""

from __future__ import annotations

import logging
import re
import threading
import time
from collections import deque
from collections.abc import Callable
from datetime import datetime, timezone

from saltext_estate.core.errors import DeadlineError, EstateError, log_failure
from saltext_estate.core.waiting import Deadline
from saltext_estate.infralib.clouds.google.project import Project, Resource, parse_timestamp, short_name
from saltext_estate.infralib.clouds.pipelines import LogCallback
from saltext_estate.infralib.clouds.polling import poll_for

log = logging.getLogger(__name__)

# How long to wait for a log after its job has ended. A plan's log is needed; any other is only shown.
_PLAN_LOG_SECONDS = 120.0
_OTHER_LOG_SECONDS = 15.0
AFTER_EXIT_SECONDS = 5.0  # for lines that arrive after Cloud Run's own last line
_READ_INTERVAL_SECONDS = 3.0
_OVERLAP_SECONDS = 30  # entries can be stored out of order, so the newest are requested again
MAX_READS_PER_MINUTE = 50
_MAX_READS_WHILE_RUNNING = 25  # so that some reads are always left for the plans that have ended
_EXIT_LINE = re.compile(r"Container called exit\(\d+\)\.")


class ReadQuota:
    """Counts the log reads of the last minute, for all the steps that run at once."""

    def __init__(self) -> None:
        self._read_times: deque[float] = deque()
        self._lock = threading.Lock()
        self._pause = Deadline(0)

    def try_acquire(self, limit: int) -> bool:
        """Count one read and return True, unless reads are paused or the last minute has had ``limit``."""
        with self._lock:
            while self._read_times and self._read_times[0] < time.monotonic() - 60:
                self._read_times.popleft()
            if self._pause.remaining or len(self._read_times) >= limit:
                return False
            self._read_times.append(time.monotonic())
            return True

    def back_off(self) -> None:
        """Pause all reads after a failure, for 1 s at first and up to 16 s if failures follow each other."""
        with self._lock:
            doubled = 2 * self._pause.seconds if self._pause.elapsed < 60 else 0.0
            self._pause = Deadline(min(16.0, max(1.0, doubled)))
            log.debug("Pausing reads of Cloud Logging for %g s", self._pause.seconds)


class JobLogReader:
    """Passes each line of an execution's log to a callback once. A failed read sets ``last_error``."""

    def __init__(self, project: Project, quota: ReadQuota, job: str, on_log_line: LogCallback) -> None:
        self._project = project
        self._quota = quota
        self._job = job
        self._on_log_line = on_log_line
        self._delivered_entries: set[tuple[str, str]] = set()
        self._newest_entry_time = 0.0
        self._next_read = Deadline(_READ_INTERVAL_SECONDS)
        self._next_page_query: Resource | None = None
        self._after_exit: Deadline | None = None  # starts when Cloud Run's last line has been read
        self.last_error: EstateError | None = None  # None again after a read that succeeds

    def _first_page_query(self, execution: Resource) -> Resource:
        since = max(self._newest_entry_time, parse_timestamp(execution["createTime"])) - _OVERLAP_SECONDS
        conditions = (
            'resource.type="cloud_run_job"',
            f'resource.labels.job_name="{self._job}"',
            f'resource.labels.location="{self._project.location}"',
            f'labels."run.googleapis.com/execution_name"="{short_name(execution["name"])}"',
            f'timestamp>="{datetime.fromtimestamp(since, timezone.utc):%Y-%m-%dT%H:%M:%SZ}"',
        )
        return {
            "resourceNames": [self._project.path],
            "filter": " AND ".join(conditions),
            "orderBy": "timestamp asc",
            "pageSize": 1000,
        }

    def _deliver(self, entry: Resource) -> None:
        entry_id = (entry["timestamp"], entry["insertId"])
        if entry_id in self._delivered_entries or "protoPayload" in entry:
            return
        self._delivered_entries.add(entry_id)
        self._newest_entry_time = max(self._newest_entry_time, parse_timestamp(entry["timestamp"]))
        text = entry.get("textPayload") or str(entry.get("jsonPayload", {}).get("message", ""))
        if entry.get("logName", "").endswith("system") and _EXIT_LINE.fullmatch(text):
            self._after_exit = Deadline(AFTER_EXIT_SECONDS)
            return
        for line in text.splitlines() or [""]:
            self._on_log_line(line)

    def _read_pages(self, execution: Resource, quota_limit: int) -> bool:
        """
        Read pages while the quota allows, and return whether the last page was reached.

        An empty page is not always the last one.
        """
        api = self._project.api
        while self._quota.try_acquire(quota_limit):
            query = self._next_page_query or self._first_page_query(execution)
            try:
                page = api.call(api.collection("logging.v2.entries").list(body=query), self._job, retry=False)
            except EstateError as error:
                log_failure(error)
                self.last_error = error
                self._quota.back_off()
                return False
            self.last_error = None
            token = page.get("nextPageToken")
            self._next_page_query = query | {"pageToken": token} if token else None
            for entry in page.get("entries", ()):
                self._deliver(entry)
            if not token:
                return True
        return False

    def read_if_due(self, execution: Resource) -> None:
        """Read the log of a running execution, at most every few seconds. This never waits or raises."""
        if not self._next_read.remaining:
            self._read_pages(execution, _MAX_READS_WHILE_RUNNING)
            self._next_read = Deadline(_READ_INTERVAL_SECONDS)

    def read_to_end(self, execution: Resource, has_plan_summary: Callable[[], bool] | None) -> None:
        """
        Read the rest of the log after the execution has ended.

        Without ``has_plan_summary`` nothing depends on the log, so it is awaited only briefly.
        """
        seconds = _PLAN_LOG_SECONDS if has_plan_summary else _OTHER_LOG_SECONDS
        for _ in poll_for(min(seconds, self._project.timeout)):
            if self._read_pages(execution, MAX_READS_PER_MINUTE):
                if has_plan_summary and has_plan_summary():
                    return
                if self._after_exit and not (has_plan_summary and self._after_exit.remaining):
                    return
            elif self.last_error and not isinstance(self.last_error, DeadlineError):
                return  # the error is permanent, since a transient one would be a DeadlineError
