"""One prefix in a Google Cloud project, and the kinds of request that all of its resources share."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

from saltext_estate.core.errors import DeadlineError, TransientError, describe_for_log
from saltext_estate.infralib.clouds.common import TAG_KEY, TAG_VALUE, ApiError
from saltext_estate.infralib.clouds.google.client.api import (
    BAD_REQUEST,
    CONFLICT,
    FORBIDDEN,
    NOT_FOUND,
    Api,
    ApiDisabledError,
)
from saltext_estate.infralib.clouds.google.storage.objects import ObjectStore
from saltext_estate.infralib.clouds.polling import poll_for, still_running_error

log = logging.getLogger(__name__)

T = TypeVar("T")
Resource = dict[str, Any]

LABELS = {TAG_KEY: TAG_VALUE}
_PROPAGATION_SECONDS = 180.0  # until every server knows of a new API, account or binding
_CONFLICT_RETRY_SECONDS = 60.0
_STATUS_BY_GRPC_CODE = {3: BAD_REQUEST, 5: NOT_FOUND, 6: CONFLICT, 7: FORBIDDEN, 9: BAD_REQUEST, 10: CONFLICT}
_OPERATIONS_BY_SERVICE = {
    "serviceusage": "serviceusage.v1.operations",
    "run": "run.v2.projects.locations.operations",
    "clouddeploy": "clouddeploy.v1.projects.locations.operations",
}


def short_name(full_name: str) -> str:
    """Return the last segment of a resource's full name, such as JOB of ``projects/P/.../jobs/JOB``."""
    return full_name.rpartition("/")[2]


def parse_timestamp(timestamp: str) -> float:
    """Return one of Google's timestamps as Unix time, without the fraction of a second."""
    return datetime.fromisoformat(f"{timestamp[:19]}+00:00").timestamp()


class Project:
    """The client, the bucket and the names with which all of a prefix's resources are managed."""

    def __init__(self, api: Api, project_id: str, location: str, prefix: str, objects: ObjectStore) -> None:
        self.api = api
        self.id = project_id
        self.location = location
        self.prefix = prefix
        self.objects = objects
        self.path = f"projects/{project_id}"
        self.location_path = f"projects/{project_id}/locations/{location}"
        self.agent_email = self.account_email(f"{prefix}-agent-{location}"[:30].rstrip("-"))
        self.timeout = api.settings.timeouts.command
        self._propagated_at = 0.0

    def account_email(self, account_id: str) -> str:
        """Return the address of a service account in this project."""
        return f"{account_id}@{self.id}.iam.gserviceaccount.com"

    def expect_propagation(self, changed_at: float | None = None) -> None:
        """Note a change, made just now or at ``changed_at``, that not every server knows of yet."""
        changed_at = min(changed_at or time.time(), time.time())
        self._propagated_at = max(self._propagated_at, changed_at + _PROPAGATION_SECONDS)

    def retry_while_propagating(self, action: Callable[[], T]) -> T:
        """
        Call ``action``, and retry what eventual consistency may explain: 400, 403, 404 and TransientError.

        There are retries only soon after ``expect_propagation``. At other times these errors are real.
        """
        for _ in poll_for(self._propagated_at - time.time()):
            try:
                return action()
            except (ApiError, TransientError) as error:
                if isinstance(error, ApiError) and error.code not in (BAD_REQUEST, FORBIDDEN, NOT_FOUND):
                    raise
                # Google's message is left out: it can quote a job's variables, and nothing has masked it.
                log.debug("Retrying if a recent change may still be propagating: %s", describe_for_log(error))
                last_error = error
        if isinstance(last_error, TransientError):
            raise DeadlineError(str(last_error)) from last_error
        raise last_error

    def find(self, collection: str, name: str) -> Resource | None:
        """Return a resource by its full name, or None if it does not exist or its API is disabled."""
        request = self.api.collection(collection).get(name=name)
        try:
            resource: Resource | None = self.api.call_ignoring(request, short_name(name))
        except ApiDisabledError:
            return None
        return resource

    def list_all(self, collection: str, field: str, **arguments: Any) -> list[Resource]:
        """Return the resources under ``field`` in every page of a list. A disabled API has none."""
        try:
            return list(self.api.list_items(collection, self.id, field, **arguments))
        except ApiDisabledError:
            return []

    def run_operation(self, request: Any, resource: str, ignored_status: str | None = None) -> None:
        """Send a request that starts a long-running operation, and wait until that has ended."""
        operation = self.api.call_ignoring(request, resource, ignored_status or "")
        if not operation:
            return
        service = request.methodId.partition(".")[0]
        operations = self.api.collection(_OPERATIONS_BY_SERVICE[service])
        description = f"Google Cloud {request.methodId} of {resource}"
        for _ in poll_for(self.timeout):
            if not operation.get("done"):
                operation = self.api.call(operations.get(name=operation["name"]), resource)
            failure = operation.get("error")
            if failure:
                status = _STATUS_BY_GRPC_CODE.get(failure.get("code"), "500")
                log.debug("%s: its operation ended with %s", description, status)
                if status == ignored_status:
                    return
                reason = failure.get("message", "no reason was given.")
                raise ApiError(f"{description}: {reason}", status, was_retried=False)
            if operation.get("done"):
                return
        raise still_running_error(description, self.timeout)


def retry_on_conflict(read_and_write: Callable[[], T]) -> T:
    """Repeat a read and a write with its etag for as long as somebody else writes between the two."""
    for _ in poll_for(_CONFLICT_RETRY_SECONDS):
        try:
            return read_and_write()
        except ApiError as error:
            if error.code != CONFLICT:
                raise
            last_error = error
    raise last_error
