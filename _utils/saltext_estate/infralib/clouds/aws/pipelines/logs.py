"""CloudWatch Logs: the builds' log group, and reading the log of one build."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.waiting import Deadline
from saltext_estate.infralib.clouds.aws.client.api import Api
from saltext_estate.infralib.clouds.aws.client.retries import retry_while_propagating
from saltext_estate.infralib.clouds.common import TAG_KEY, TAG_VALUE
from saltext_estate.infralib.clouds.pipelines import LogCallback
from saltext_estate.infralib.clouds.polling import poll_for
from saltext_estate.infralib.clouds.resource_changes import CloudResource

log = logging.getLogger(__name__)

_NOT_FOUND = "ResourceNotFoundException"
_RETENTION_DAYS = 180
_MAX_READ_SECONDS = 60  # reading a busy log would never end otherwise
_LAST_LINE = re.compile(r"\[Container\] .* Phase complete: BUILD State: ")  # CodeBuild's, after our command


class LogGroup:
    """The log group that all of a prefix's builds write to."""

    def __init__(self, api: Api, name: str) -> None:
        self._api = api
        self._name = name

    def _find(self) -> dict[str, Any] | None:
        pages = self._api.get_pages("logs", "describe_log_groups", self._name, logGroupNamePrefix=self._name)
        groups = (group for page in pages for group in page["logGroups"])
        return next((group for group in groups if group["logGroupName"] == self._name), None)

    def _call(
        self, operation: str, ignored_code: str = "ResourceAlreadyExistsException", **arguments: Any
    ) -> None:
        request = {"logGroupName": self._name, **arguments}
        call = partial(self._api.call_ignoring, (ignored_code,), "logs", operation, self._name, **request)
        retry_while_propagating(call, "OperationAbortedException", _NOT_FOUND)

    def _create(self) -> None:
        self._call("create_log_group", tags={TAG_KEY: TAG_VALUE})
        self._call("create_log_stream", logStreamName=self._name)
        self._set_retention()

    def _set_retention(self) -> None:
        self._call("put_retention_policy", retentionInDays=_RETENTION_DAYS)

    def ensure(self, recorder: Recorder) -> None:
        """Create the group, or give it a retention period if it has none."""
        group = self._find()
        resource = CloudResource(recorder, "log group", self._name)
        retention = f"{_RETENTION_DAYS} days"
        if not group:
            resource.create(self._create, desired={"retention": retention})
        elif not group.get("retentionInDays"):
            resource.update(self._set_retention, None, retention, "retention")

    def ensure_encryption(self, key: str, recorder: Recorder) -> None:
        """Encrypt new lines with a KMS key, unless the group already has one."""
        if not (self._find() or {}).get("kmsKeyId"):
            associate = partial(self._call, "associate_kms_key", kmsKeyId=key)
            CloudResource(recorder, "log group", self._name).update(associate, None, key, "encryption")

    def remove(self, recorder: Recorder) -> None:
        """Delete the group with its logs, if it exists."""
        if self._find():
            delete = partial(self._call, "delete_log_group", _NOT_FOUND)
            CloudResource(recorder, "log group", self._name).delete(delete)


class BuildLogReader:
    """Passes a build's log lines to a callback, once and in order. A failed read sets ``last_error``."""

    def __init__(self, api: Api, group: str, on_log_line: LogCallback) -> None:
        self._api = api
        self._group = group
        self._on_log_line = on_log_line
        self._next_token: str | None = None
        self._has_ended = False
        self.stream = ""  # empty until a build has started
        self.last_error: EstateError | None = None  # None again after a read that succeeds

    def select_build(self, build_id: str) -> None:
        """Read this build's stream from now on."""
        stream = f"{self._group}/{build_id.rpartition(':')[2]}"
        if stream != self.stream:
            self.stream = stream
            self._next_token = None
            self._has_ended = False

    def read(self) -> None:
        """Pass on the lines that have arrived since the last read."""
        try:
            self._read_pages()
            self.last_error = None
        except EstateError as error:  # an account may make only 10 such calls a second
            log_failure(error)
            self.last_error = error

    def _read_pages(self) -> None:
        request = {"logGroupName": self._group, "logStreamName": self.stream, "startFromHead": True}
        deadline = Deadline(_MAX_READ_SECONDS)
        while self.stream and deadline.remaining:
            if self._next_token is not None:
                request["nextToken"] = self._next_token
            page = self._api.call_ignoring((_NOT_FOUND,), "logs", "get_log_events", self.stream, **request)
            for event in page.get("events", []):
                for line in event["message"].splitlines() or [""]:
                    self._has_ended |= bool(_LAST_LINE.match(line))
                    self._on_log_line(line)
            # An empty page is not the end. Getting the same token again is.
            token = page.get("nextForwardToken")
            if token in (None, self._next_token):
                return
            self._next_token = str(token)

    def read_to_end(self, seconds: float, has_enough: Callable[[], bool] = lambda: False) -> None:
        """Read until the last line or ``has_enough``, for up to ``seconds``. A log can lag its build."""
        for _ in poll_for(seconds):
            if self.stream and not (self._has_ended or has_enough()):
                self.read()
            if not self.stream or self._has_ended or has_enough():
                return
        log.debug("The log stream %s is still incomplete after %g s", self.stream, seconds)
