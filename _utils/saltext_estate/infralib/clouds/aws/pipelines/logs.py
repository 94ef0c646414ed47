"""The builds' log group, and the log of one build."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from saltext_estate.core.plan.edits import Edits
from saltext_estate.core.waiting import Deadline
from saltext_estate.infralib.clouds.aws.client.api import Api
from saltext_estate.infralib.clouds.aws.client.retries import settled
from saltext_estate.infralib.clouds.common import TAG_KEY, TAG_VALUE
from saltext_estate.infralib.clouds.pipelines import LogCallback
from saltext_estate.infralib.clouds.polling import polls

_MISSING = "ResourceNotFoundException"
_DAYS = 180
_LONGEST_READ = 60  # seconds, since a busy log never ends
_LAST_LINE = re.compile(r"\[Container\] .* Phase complete: BUILD State: ")  # CodeBuild's, after our command


class Group:
    def __init__(self, api: Api, name: str) -> None:
        self._api, self._name = api, name

    def _find(self) -> dict[str, Any] | None:
        pages = self._api.pages("logs", "describe_log_groups", self._name, logGroupNamePrefix=self._name)
        groups = (group for page in pages for group in page["logGroups"])
        return next((group for group in groups if group["logGroupName"] == self._name), None)

    def _call(self, operation: str, fine: str = "ResourceAlreadyExistsException", **more: Any) -> None:
        call = partial(
            self._api.find, (fine,), "logs", operation, self._name, logGroupName=self._name, **more
        )
        settled(call, "OperationAbortedException", _MISSING)

    def _create(self) -> None:
        self._call("create_log_group", tags={TAG_KEY: TAG_VALUE})
        self._call("create_log_stream", logStreamName=self._name)
        self._retain()

    def _retain(self) -> None:
        self._call("put_retention_policy", retentionInDays=_DAYS)

    def converge(self, edits: Edits) -> None:
        if not (found := self._find()):
            edits.do(f"log group {self._name}", None, "created", self._create)
        elif not found.get("retentionInDays"):
            edits.do(f"log group {self._name} retention", None, f"{_DAYS} days", self._retain)

    def remove(self, edits: Edits) -> None:
        if self._find():
            action = partial(self._call, "delete_log_group", _MISSING)
            edits.do(f"log group {self._name}", "present", None, action)


class Tail:
    def __init__(self, api: Api, group: str, follow: LogCallback) -> None:
        self._api, self._group, self._follow = api, group, follow
        self._place: dict[str, str] = {}
        self._has_ended = False
        self.stream = ""

    def read(self, build: str | None) -> None:
        """Pass on what has arrived since the last time. ``build`` is CodeBuild's id, once there is one."""
        if build and (stream := f"{self._group}/{build.rpartition(':')[2]}") != self.stream:
            self.stream, self._place, self._has_ended = stream, {}, False
        request = {"logGroupName": self._group, "logStreamName": self.stream, "startFromHead": True}
        deadline = Deadline(_LONGEST_READ)
        while self.stream and deadline.remaining:
            page = self._api.find(
                (_MISSING,), "logs", "get_log_events", self.stream, **request, **self._place
            )
            for event in page.get("events", []):
                for line in event["message"].splitlines() or [""]:
                    self._has_ended |= bool(_LAST_LINE.match(line))
                    self._follow(line)
            # An empty page is not the end. The same token again is.
            if (token := page.get("nextForwardToken")) in (None, self._place.get("nextToken")):
                return
            self._place = {"nextToken": str(token)}

    def finish(self, seconds: float, is_whole: Callable[[], bool] = lambda: False) -> None:
        """The log may be later than the end of its build."""
        for _ in polls(seconds):
            if self.stream and not (self._has_ended or is_whole()):
                self.read(None)
            if not self.stream or self._has_ended or is_whole():
                return
