"""Calls to Google Cloud: how they are built, retried and how they fail."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import requests
from google.auth.exceptions import GoogleAuthError, TransportError
from googleapiclient import discovery, discovery_cache
from googleapiclient.errors import HttpError
from googleapiclient.http import BatchHttpRequest

from saltext_estate.core.errors import EstateError
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.infralib.clouds import common
from saltext_estate.infralib.clouds.common import Refused
from saltext_estate.infralib.config.settings import Settings

from . import credentials
from .transport import Transport

T = TypeVar("T")

PATIENCE = 90.0  # seconds
INVALID, MISSING, FORBIDDEN, TAKEN, CHANGED = "400", "404", "403", "409", "412"


class Passing(EstateError):
    """Worth another try."""


class Disabled(Refused):
    """The API is not enabled in the project."""


def _is_disabled(err: HttpError) -> bool:
    try:
        return any(
            one.get("reason") == "SERVICE_DISABLED" for one in json.loads(err.content)["error"]["details"]
        )
    except (ValueError, LookupError, TypeError, AttributeError):
        return False


def _reason(err: HttpError) -> str:
    try:
        error = json.loads(err.content)["error"]
        code = error.get("status") or error.get("errors", [{}])[0].get("reason", "")
        return f"{err.status_code} {code}".strip() + f": {error['message']}"
    except (ValueError, LookupError, TypeError, AttributeError):
        return f"{err.status_code}: no reason was given."


def _patiently(what: str, action: Callable[[], T], once: bool = False) -> T:
    """The code of a ``Refused`` is the HTTP status."""
    may_have_landed = False

    def attempt() -> T:
        nonlocal may_have_landed
        try:
            return action()
        except HttpError as err:
            said = f"Google Cloud {what}: {_reason(err)}"
            if err.status_code not in (408, 429, 500, 502, 503, 504):
                refusal = Disabled if _is_disabled(err) else Refused
                raise refusal(said, str(err.status_code), may_have_landed) from None
            may_have_landed |= err.status_code != 429
            raise Passing(said) from None
        except requests.RequestException as err:
            may_have_landed = True
            kind = EstateError if isinstance(err, (requests.exceptions.SSLError, ValueError)) else Passing
            raise kind(f"Google Cloud {what}: {err}") from None
        except GoogleAuthError as err:
            kind = Passing if isinstance(err, TransportError) or err.retryable else EstateError
            raise kind(f"Google Cloud {what}: signing in failed: {next(iter(err.args), '')}") from None
        except ValueError:
            raise EstateError(f"Google Cloud {what}: the answer is not JSON.") from None

    return retry(attempt, Passing, Deadline(0 if once else PATIENCE), longest_pause=16)


class Api:
    def __init__(self, settings: Settings) -> None:
        common.quieten("googleapiclient", "google.auth", "google.oauth2")
        self.settings, self._transport = settings, Transport(credentials.load(settings))
        self._resources: dict[str, Any] = {}
        self._guard = threading.RLock()

    def resource(self, path: str) -> Any:
        """Such as ``storage.v1.objects``. Each is kept, since building it is slow."""
        parent, _, name = path.rpartition(".")
        with self._guard:
            if path not in self._resources:
                is_nested = "." in parent
                self._resources[path] = (
                    getattr(self.resource(parent), name)() if is_nested else self._build(parent, name)
                )
            return self._resources[path]

    def _build(self, service: str, version: str) -> Any:
        document = json.loads(discovery_cache.get_static_doc(service, version))
        if self.settings.endpoint_url:
            document["rootUrl"] = f"{self.settings.endpoint_url.rstrip('/')}/"
        return discovery.build_from_document(document, http=self._transport)

    def call(self, request: Any, subject: str, once: bool = False) -> Any:
        """``subject`` is for the error. With ``once``, ``Passing`` is left to the caller."""
        return _patiently(f"{request.methodId} of {subject}", request.execute, once)

    def find(self, request: Any, subject: str, missing: str = MISSING) -> Any:
        """Like ``call``, but nothing if the status is ``missing``."""
        try:
            return self.call(request, subject)
        except Refused as err:
            if err.code != missing:
                raise
            return None

    def failing(self, service: str, calls: Sequence[Any], subject: str) -> list[Any]:
        """Send up to 100 calls as one batch, and return those that failed. Each has to be safe to repeat."""
        failed = []

        def note(number: str, _: Any, error: HttpError | None) -> None:
            if error:
                failed.append(calls[int(number)])

        root = self.settings.endpoint_url or f"https://{service.partition('.')[0]}.googleapis.com"
        batch = BatchHttpRequest(note, f"{root.rstrip('/')}/batch/{service.replace('.', '/')}")
        for number, request in enumerate(calls):
            batch.add(request, request_id=str(number))
        try:
            _patiently(f"batch of {subject}", batch.execute)
        except Refused:
            return list(calls)
        return failed

    def items(
        self, path: str, subject: str, field: str = "items", **arguments: Any
    ) -> Iterator[dict[str, Any]]:
        """From every page of a resource's ``list``."""
        resource = self.resource(path)
        request = resource.list(**arguments)
        while request is not None:
            page = self.call(request, subject)
            yield from page.get(field, [])
            request = resource.list_next(request, page)

    def fresh_token(self) -> str:
        return _patiently("access token", lambda: self._transport.token(fresh=True))
