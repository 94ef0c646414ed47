"""Follows an execution's log within the project's quota of 60 reads a minute."""

from __future__ import annotations

import re
import threading
import time
from collections import deque
from collections.abc import Callable
from datetime import datetime, timezone

from saltext_estate.core.errors import EstateError
from saltext_estate.core.waiting import Deadline
from saltext_estate.infralib.clouds import polling
from saltext_estate.infralib.clouds.google.client.api import Passing
from saltext_estate.infralib.clouds.google.project import Project, Resource, last, moment
from saltext_estate.infralib.clouds.pipelines import LogCallback

# In seconds. AFTER_EXIT is for lines that Cloud Run's own last line has overtaken.
LATE, BRIEFLY, AFTER_EXIT, INTERVAL, OVERLAP = 120.0, 15.0, 5.0, 3.0, 30
_PER_MINUTE, _WHILE_RUNNING = 50, 25  # reads, so that some are always left for the plans that have ended
_EXIT = re.compile(r"Container called exit\(\d+\)\.")


class Quota:
    """Shared by the steps that run at once."""

    def __init__(self) -> None:
        self._reads, self._guard = deque[float](), threading.Lock()
        self._pause = Deadline(0)

    def take(self, limit: int) -> bool:
        with self._guard:
            while self._reads and self._reads[0] < time.monotonic() - 60:
                self._reads.popleft()
            if self._pause.remaining or len(self._reads) >= limit:
                return False
            self._reads.append(time.monotonic())
            return True

    def back_off(self) -> None:
        with self._guard:
            doubled = 2 * self._pause.seconds if self._pause.elapsed < 60 else 0.0
            self._pause = Deadline(min(16.0, max(1.0, doubled)))


class Log:
    def __init__(self, project: Project, quota: Quota, job: str, follow: LogCallback) -> None:
        self._project, self._quota, self._job, self._follow = project, quota, job, follow
        self._seen: set[tuple[str, str]] = set()
        self._newest, self._due = 0.0, Deadline(INTERVAL)
        self._query: Resource | None = None  # of the next page, while there is one
        self._since_exit: Deadline | None = None
        self.error: EstateError | None = None  # of the last read

    def _first_page(self, execution: Resource) -> Resource:
        """Entries can be stored out of order, so the newest are asked for again."""
        since = max(self._newest, moment(execution["createTime"])) - OVERLAP
        terms = (
            'resource.type="cloud_run_job"',
            f'resource.labels.job_name="{self._job}"',
            f'resource.labels.location="{self._project.location}"',
            f'labels."run.googleapis.com/execution_name"="{last(execution["name"])}"',
            f'timestamp>="{datetime.fromtimestamp(since, timezone.utc):%Y-%m-%dT%H:%M:%SZ}"',
        )
        return {
            "resourceNames": [self._project.name],
            "filter": " AND ".join(terms),
            "orderBy": "timestamp asc",
            "pageSize": 1000,
        }

    def _hand_on(self, entry: Resource) -> None:
        if (key := (entry["timestamp"], entry["insertId"])) in self._seen or "protoPayload" in entry:
            return
        self._seen.add(key)
        self._newest = max(self._newest, moment(entry["timestamp"]))
        text = entry.get("textPayload") or str(entry.get("jsonPayload", {}).get("message", ""))
        if entry.get("logName", "").endswith("system") and _EXIT.fullmatch(text):
            self._since_exit = Deadline(AFTER_EXIT)
            return
        for line in text.splitlines() or [""]:
            self._follow(line)

    def _read(self, execution: Resource, limit: int) -> bool:
        """Whether it got to the last page. An empty page need not be the last."""
        api = self._project.api
        while self._quota.take(limit):
            query = self._query or self._first_page(execution)
            try:
                page = api.call(api.resource("logging.v2.entries").list(body=query), self._job, once=True)
            except EstateError as err:
                self.error = err
                self._quota.back_off()
                return False
            token, self.error = page.get("nextPageToken"), None
            self._query = query | {"pageToken": token} if token else None
            for entry in page.get("entries", ()):
                self._hand_on(entry)
            if not token:
                return True
        return False

    def glance(self, execution: Resource) -> None:
        """While it runs. This never waits, and never fails."""
        if not self._due.remaining:
            self._read(execution, _WHILE_RUNNING)
            self._due = Deadline(INTERVAL)

    def finish(self, execution: Resource, is_whole: Callable[[], bool] | None) -> None:
        """Without ``is_whole`` nothing depends on the log, and it is awaited only briefly."""
        for _ in polling.polls(min(LATE if is_whole else BRIEFLY, self._project.timeout)):
            if self._read(execution, _PER_MINUTE):
                if is_whole and is_whole():
                    return
                if self._since_exit and not (is_whole and self._since_exit.remaining):
                    return
            elif self.error and not isinstance(self.error, Passing):
                return
