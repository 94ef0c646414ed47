"""Calls Google Cloud through its discovery client, retries transient failures, and reports the others."""

from __future__ import annotations

import json
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import requests
from google.auth.exceptions import GoogleAuthError, TransportError
from googleapiclient import discovery, discovery_cache
from googleapiclient.errors import HttpError
from googleapiclient.http import BatchHttpRequest

from saltext_estate.core.errors import EstateError, TransientError, log_failure
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.infralib.clouds.common import ApiError, silence_debug_logs
from saltext_estate.infralib.config.settings import Settings

from .credentials import load_credentials
from .transport import Transport

log = logging.getLogger(__name__)

T = TypeVar("T")

RETRY_SECONDS = 90.0
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
# On Google Cloud, the code of an ApiError is its HTTP status.
BAD_REQUEST = "400"
FORBIDDEN = "403"
NOT_FOUND = "404"
CONFLICT = "409"
PRECONDITION_FAILED = "412"


class ApiDisabledError(ApiError):
    """The API is not enabled in the project."""


def _is_api_disabled(error: HttpError) -> bool:
    try:
        details = json.loads(error.content)["error"]["details"]
        return any(detail.get("reason") == "SERVICE_DISABLED" for detail in details)
    except (ValueError, LookupError, TypeError, AttributeError):
        return False


def _describe_http_error(error: HttpError) -> str:
    try:
        body = json.loads(error.content)["error"]
        code = body.get("status") or body.get("errors", [{}])[0].get("reason", "")
        return f"{error.status_code} {code}".strip() + f": {body['message']}"
    except (ValueError, LookupError, TypeError, AttributeError):
        return f"{error.status_code}: no reason was given."


def _send(description: str, send_request: Callable[[], T], retry: bool = True) -> T:
    """
    Call ``send_request``, log the outcome, and turn the libraries' errors into ours.

    A transient failure becomes a DeadlineError when the retries end, or at once without ``retry``. So
    an enclosing retry never repeats a request that may have taken effect.
    """
    subject = f"Google Cloud {description}"
    may_have_taken_effect = False

    def attempt() -> T:
        nonlocal may_have_taken_effect
        outcome = "failed"
        try:
            response = send_request()
            outcome = "ok"
            return response
        except HttpError as error:
            outcome = str(error.status_code)
            message = f"{subject}: {_describe_http_error(error)}"
            # The cause quotes the request's parameters and the response's details, which may echo a secret.
            if error.status_code not in _TRANSIENT_STATUSES:
                error_class = ApiDisabledError if _is_api_disabled(error) else ApiError
                raise error_class(message, str(error.status_code), may_have_taken_effect) from None
            may_have_taken_effect |= error.status_code != 429
            raise TransientError(message) from None  # this cause may echo a secret too
        except requests.RequestException as error:
            may_have_taken_effect = True
            is_permanent = isinstance(error, (requests.exceptions.SSLError, ValueError))
            raise (EstateError if is_permanent else TransientError)(f"{subject}: {error}") from error
        except GoogleAuthError as error:
            is_transient = isinstance(error, TransportError) or error.retryable
            message = f"{subject}: signing in failed: {next(iter(error.args), '')}"
            # The cause's further arguments hold the token endpoint's whole response.
            raise (TransientError if is_transient else EstateError)(message) from None
        except ValueError:
            # The cause may quote the body.
            raise EstateError(f"{subject}: the answer is not JSON.") from None
        finally:
            log.debug("%s: %s", subject, outcome)

    return retry_until(Deadline(RETRY_SECONDS if retry else 0), attempt, longest_pause=16)


class Api:
    """Builds and sends requests from any thread. It logs each call's name and outcome, never its body."""

    def __init__(self, settings: Settings) -> None:
        silence_debug_logs("googleapiclient", "google.auth", "google.oauth2")
        self.settings = settings
        self._transport = Transport(load_credentials(settings))
        self._collections: dict[str, Any] = {}
        self._lock = threading.RLock()

    def collection(self, path: str) -> Any:
        """Return the request builder for a path such as ``storage.v1.objects``. Each is built once."""
        parent, _, name = path.rpartition(".")
        with self._lock:
            if path not in self._collections:
                if "." in parent:
                    self._collections[path] = getattr(self.collection(parent), name)()
                else:
                    self._collections[path] = self._build_service(parent, name)
            return self._collections[path]

    def _build_service(self, service: str, version: str) -> Any:
        document = json.loads(discovery_cache.get_static_doc(service, version))
        if self.settings.endpoint_url:
            document["rootUrl"] = f"{self.settings.endpoint_url.rstrip('/')}/"
        return discovery.build_from_document(document, http=self._transport)

    def call(self, request: Any, resource: str, retry: bool = True) -> Any:
        """
        Send a request and return its response. ``resource`` is only for errors and the log.

        Without ``retry``, a transient failure raises DeadlineError at once.
        """
        return _send(f"{request.methodId} of {resource}", request.execute, retry)

    def call_ignoring(self, request: Any, resource: str, status: str = NOT_FOUND) -> Any:
        """Send a request as ``call`` does, but return None if it fails with ``status``."""
        try:
            return self.call(request, resource)
        except ApiError as error:
            if error.code != status:
                raise
            return None

    def call_batch(self, service: str, batch_requests: Sequence[Any], resource: str) -> list[Any]:
        """Send up to 100 requests as one, and return those that failed. Each must be safe to repeat."""
        failed_requests = []

        def on_response(request_id: str, _: Any, error: HttpError | None) -> None:
            if error:
                failed_requests.append(batch_requests[int(request_id)])

        root_url = self.settings.endpoint_url or f"https://{service.partition('.')[0]}.googleapis.com"
        batch = BatchHttpRequest(on_response, f"{root_url.rstrip('/')}/batch/{service.replace('.', '/')}")
        for index, request in enumerate(batch_requests):
            batch.add(request, request_id=str(index))
        try:
            _send(f"batch of {resource}", batch.execute)
        except ApiError as error:
            log_failure(error)
            return list(batch_requests)
        return failed_requests

    def list_items(
        self, path: str, resource: str, field: str = "items", **arguments: Any
    ) -> Iterator[dict[str, Any]]:
        """Yield the items under ``field`` from every page of a collection's ``list``."""
        collection = self.collection(path)
        request = collection.list(**arguments)
        while request is not None:
            page = self.call(request, resource)
            yield from page.get(field, [])
            request = collection.list_next(request, page)

    def create_token(self) -> str:
        """Return a new access token, which has its full lifetime ahead of it."""
        return _send("access token", lambda: self._transport.get_token(renew=True))
