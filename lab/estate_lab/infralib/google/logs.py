"""Cloud Logging, for the entries of Cloud Run jobs."""

from __future__ import annotations

import re
import time
from collections import defaultdict
from typing import NamedTuple
from urllib.parse import quote

from .common import Resource, current_timestamp
from .discovery import Call, ViolationError

_FILTER_CONDITION = re.compile(r'(?P<field>[\w."/]+)>?="(?P<value>[^"]*)"')
_EXECUTION_FIELD = 'labels."run.googleapis.com/execution_name"'


class _StoredEntry(NamedTuple):
    readable_at: float  # by the monotonic clock
    filter_fields: dict[str, str]
    entry: Resource


class CloudLogging:
    """Keeps each execution's log. A test can make it late, and its pages short or empty."""

    def __init__(self, project: str) -> None:
        self._project = project
        self._entries: dict[str, list[_StoredEntry]] = defaultdict(list)  # by the execution's short name
        self.delay = 0.0  # seconds until an entry can be read
        self.page_size = 1000
        self.empty_pages = 0  # before each page with entries

    def write(self, execution_name: str, text: str, stream: str = "stdout") -> None:
        """Add an entry to the log of the execution with this full name."""
        _, _, _, location, _, job, _, execution_id = execution_name.split("/")
        filter_fields = {
            "resource.type": "cloud_run_job",
            "resource.labels.job_name": job,
            "resource.labels.location": location,
            _EXECUTION_FIELD: execution_id,
        }
        entry = {
            "insertId": f"{execution_id}-{len(self._entries[execution_id]):08}",
            "timestamp": current_timestamp(),
            "logName": f"projects/{self._project}/logs/{quote(f'run.googleapis.com/{stream}', safe='')}",
            **({"textPayload": text} if text else {}),
        }
        self._entries[execution_id].append(_StoredEntry(time.monotonic() + self.delay, filter_fields, entry))

    def entries_list(self, call: Call) -> Resource:
        """Return a page of one execution's log, oldest first. Any other query is a violation."""
        body = call.body
        conditions = [_FILTER_CONDITION.fullmatch(text) for text in body.get("filter", "").split(" AND ")]
        required = {condition["field"]: condition["value"] for condition in conditions if condition}
        if not all(conditions) or _EXECUTION_FIELD not in required or body.get("orderBy") != "timestamp asc":
            raise ViolationError("The lab reads the log of one execution, from its start.")
        if body.get("resourceNames") != [f"projects/{self._project}"]:
            raise ViolationError("The lab has the logs of one project.")
        start, empty_pages_sent, token_filter = body.get("pageToken", f"0 0 {body['filter']}").split(" ", 2)
        if token_filter != body["filter"]:
            raise ViolationError("A page token is valid only with the filter that it came from.")
        if int(empty_pages_sent) < self.empty_pages:
            return {"nextPageToken": f"{start} {int(empty_pages_sent) + 1} {token_filter}"}
        since = required.pop("timestamp", "").removesuffix("Z")
        entries = [
            stored.entry
            for stored in list(self._entries[required[_EXECUTION_FIELD]])
            if stored.readable_at <= time.monotonic()
            and required.items() <= stored.filter_fields.items()
            and stored.entry["timestamp"] >= since
        ]
        end = int(start) + min(self.page_size, body.get("pageSize", 50))
        next_page = {"nextPageToken": f"{end} 0 {token_filter}"} if len(entries) > end else {}
        return {"entries": entries[int(start) : end], **next_page} if entries else {}
