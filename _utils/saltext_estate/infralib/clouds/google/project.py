"""One prefix's place in a project, and the ways of asking that all its resources share."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

from saltext_estate.core.errors import EstateError
from saltext_estate.infralib.clouds import polling
from saltext_estate.infralib.clouds.common import TAG_KEY, TAG_VALUE, Refused
from saltext_estate.infralib.clouds.google.client.api import FORBIDDEN, INVALID, MISSING, TAKEN, Api, Disabled
from saltext_estate.infralib.clouds.google.storage.objects import Objects

T = TypeVar("T")
Resource = dict[str, Any]

LABELS = {TAG_KEY: TAG_VALUE}
SETTLING = 180.0  # seconds, for a new API, account or binding to be known everywhere
_CONTEST = 60.0  # seconds
_STATUSES = {3: INVALID, 5: MISSING, 6: TAKEN, 7: FORBIDDEN, 9: INVALID, 10: TAKEN}  # by gRPC's code


class Unready(EstateError):
    """A failure that changed nothing, and that an account without its rights yet would cause."""


def last(name: str) -> str:
    return name.rpartition("/")[2]


def moment(timestamp: str) -> float:
    """To the second."""
    return datetime.fromisoformat(f"{timestamp[:19]}+00:00").timestamp()


class Project:
    def __init__(self, api: Api, project: str, location: str, prefix: str, objects: Objects) -> None:
        self.api, self.id, self.location, self.prefix, self.objects = api, project, location, prefix, objects
        self.name, self.parent = f"projects/{project}", f"projects/{project}/locations/{location}"
        self.agent_account = self.email(f"{prefix}-agent-{location}"[:30].rstrip("-"))
        self.timeout = api.settings.timeouts.command
        self._settled_at = 0.0

    def email(self, account: str) -> str:
        return f"{account}@{self.id}.iam.gserviceaccount.com"

    def unsettle(self, since: float | None = None) -> None:
        """Something was made that not every server knows of yet."""
        self._settled_at = max(self._settled_at, min(since or time.time(), time.time()) + SETTLING)

    def settled(self, action: Callable[[], T]) -> T:
        """Retry what eventual consistency may explain, but only soon after ``unsettle``."""
        for _ in polling.polls(self._settled_at - time.time()):
            try:
                return action()
            except Refused as err:
                if err.code not in (INVALID, FORBIDDEN, MISSING):
                    raise
                failure: EstateError = err
            except Unready as err:
                failure = err
        raise failure

    def get(self, path: str, name: str) -> Resource | None:
        """A disabled API has nothing."""
        try:
            found: Resource | None = self.api.find(self.api.resource(path).get(name=name), last(name))
        except Disabled:
            return None
        return found

    def listing(self, path: str, field: str, **arguments: Any) -> list[Resource]:
        """A disabled API has nothing."""
        try:
            return list(self.api.items(path, self.id, field, **arguments))
        except Disabled:
            return []

    def operate(self, request: Any, subject: str, fine: str | None = None) -> None:
        """Send a request that returns an operation, and await that. The status ``fine`` is no error."""
        if not (operation := self.api.find(request, subject, fine or "")):
            return
        service = request.methodId.partition(".")[0]
        operations = self.api.resource(
            {
                "serviceusage": "serviceusage.v1.operations",
                "run": "run.v2.projects.locations.operations",
                "clouddeploy": "clouddeploy.v1.projects.locations.operations",
            }[service]
        )
        what = f"Google Cloud {request.methodId} of {subject}"
        for _ in polling.polls(self.timeout):
            if not operation.get("done"):
                operation = self.api.call(operations.get(name=operation["name"]), subject)
            if error := operation.get("error"):
                if (status := _STATUSES.get(error.get("code"), "500")) == fine:
                    return
                raise Refused(f"{what}: {error.get('message', 'no reason was given.')}", status, False)
            if operation.get("done"):
                return
        raise polling.overdue(what, self.timeout)


def uncontested(action: Callable[[], T]) -> T:
    """Repeat a read and a write with its etag for as long as others come between them."""
    for _ in polling.polls(_CONTEST):
        try:
            return action()
        except Refused as err:
            if err.code != TAKEN:
                raise
            failure = err
    raise failure
