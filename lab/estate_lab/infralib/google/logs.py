"""Cloud Logging, for the entries of Cloud Run jobs."""

from __future__ import annotations

import re
import time
from collections import defaultdict
from urllib.parse import quote

from .common import Resource, now
from .discovery import Call, Violation

_TERM = re.compile(r'([\w."/]+)(>?=)"([^"]*)"')
_EXECUTION = 'labels."run.googleapis.com/execution_name"'


class Logging:
    def __init__(self, project: str) -> None:
        self._project = project
        self._entries = defaultdict[str, list[tuple[float, dict[str, str], Resource]]](list)
        self.delay = 0.0  # seconds until an entry can be read
        self.page_size = 1000
        self.empty_pages = 0  # before each page with entries

    def write(self, execution: str, text: str, stream: str = "stdout") -> None:
        _, _, _, location, _, job, _, name = execution.split("/")
        fields = {
            "resource.type": "cloud_run_job",
            "resource.labels.job_name": job,
            "resource.labels.location": location,
            _EXECUTION: name,
        }
        entry = {
            "insertId": f"{name}-{len(self._entries[name]):08}",
            "timestamp": now(),
            "logName": f"projects/{self._project}/logs/{quote(f'run.googleapis.com/{stream}', safe='')}",
            **({"textPayload": text} if text else {}),
        }
        self._entries[name].append((time.monotonic() + self.delay, fields, entry))

    def entries_list(self, call: Call) -> Resource:
        body = call.body
        terms = [_TERM.fullmatch(one) for one in body.get("filter", "").split(" AND ")]
        wanted = {term[1]: term[3] for term in terms if term}
        if not all(terms) or _EXECUTION not in wanted or body.get("orderBy") != "timestamp asc":
            raise Violation("The lab reads the log of one execution, from its start.")
        if body.get("resourceNames") != [f"projects/{self._project}"]:
            raise Violation("The lab has the logs of one project.")
        start, empty, query = body.get("pageToken", f"0 0 {body['filter']}").split(" ", 2)
        if query != body["filter"]:
            raise Violation("A page token is good only with the filter that it came from.")
        if int(empty) < self.empty_pages:
            return {"nextPageToken": f"{start} {int(empty) + 1} {query}"}
        since = wanted.pop("timestamp", "").removesuffix("Z")
        found = [
            entry
            for due, fields, entry in list(self._entries[wanted[_EXECUTION]])
            if due <= time.monotonic() and wanted.items() <= fields.items() and entry["timestamp"] >= since
        ]
        end = int(start) + min(self.page_size, body.get("pageSize", 50))
        more = {"nextPageToken": f"{end} 0 {query}"} if len(found) > end else {}
        return {"entries": found[int(start) : end], **more} if found else {}
