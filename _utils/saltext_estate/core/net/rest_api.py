"""A client for a JSON API over one open connection. It follows no redirect, so credentials stay with it."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import requests
import salt.utils.http
import urllib3

from saltext_estate.core import redaction
from saltext_estate.core.errors import EstateError, TransientError
from saltext_estate.core.host import file_io
from saltext_estate.core.waiting import Deadline, retry_until

from .http import RETRYABLE_STATUSES, TlsError, accept_private_ca, redact_url, root_cause

log = logging.getLogger(__name__)

_TIMEOUT = (10, 60)  # seconds to connect, and seconds without a byte


class ApiError(EstateError):
    """The server refused a request, with the HTTP status ``status``."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class UnknownOutcomeError(EstateError):
    """A change was sent and no answer came, so it may have been made. Check before trying again."""


class RestClient:
    """
    Sends requests to paths below the URL ``root``, and retries them during an outage.

    ``verify`` is True, False or a CA file. ``describe_error`` returns the server's message from an error
    response. ``retry_seconds`` is how long an outage may last. ``secrets`` are masked in errors and logs.
    """

    def __init__(
        self,
        root: str,
        headers: Mapping[str, str],
        verify: str | bool,
        describe_error: Callable[[requests.Response], str],
        retry_seconds: float,
        secrets: tuple[str, ...] = (),
    ) -> None:
        self.root = root
        self._describe_error = describe_error
        self._retry_seconds = retry_seconds
        self._secrets = secrets
        ca_file = verify if isinstance(verify, str) else None
        file_io.check_ca_file(ca_file)
        self._verify = (salt.utils.http.get_ca_bundle({}) or True) if verify is True else verify
        self._session = requests.Session()
        accept_private_ca(self._session, ca_file)
        self._session.headers.update({"Accept": "application/json", **headers})
        self._session.auth = lambda request: request  # keeps ~/.netrc out, while proxy variables still count

    def close(self) -> None:
        """Close the connection to the server."""
        self._session.close()

    def request_json(self, method: str, path: str, **options: Any) -> Any:
        """Send a request as ``send`` does, and return the parsed body, or None if it is empty."""
        response = self.send(method, path, **options)
        try:
            return response.json() if response.content else None
        except ValueError:  # it carries the body, which may hold a secret
            message = f"{redact_url(response.url)} did not answer in JSON. Is this the right URL?"
            raise EstateError(message) from None

    def send(self, method: str, path: str, **options: Any) -> requests.Response:
        """
        Send a request with the ``options`` of requests, and return its successful response.

        A GET is retried, and raises DeadlineError if the outage lasts. Any other request is sent again only
        if the server cannot have acted on it, and otherwise raises UnknownOutcomeError.
        """
        return retry_until(Deadline(self._retry_seconds), lambda: self.send_once(method, path, options))

    def send_once(self, method: str, path: str, options: Mapping[str, Any]) -> requests.Response:
        """Like ``send``, but raise TransientError where that would try again."""
        url = self.root + path
        request_label = redaction.scrub(f"{method} {redact_url(url)}", self._secrets)
        log.debug("%s", request_label)
        response = self._request(method, url, options)
        status = response.status_code
        log.debug("%s answered %d", request_label, status)
        if status < 300:
            return response
        reason = "a redirect, which is not followed" if status < 400 else self._describe_error(response)
        message = redaction.scrub(f"{method} {redact_url(url)} answered {status}: {reason}", self._secrets)
        if status == 429:
            raise TransientError(message)
        if status in RETRYABLE_STATUSES:
            raise _lost_answer_error(method, message)
        raise ApiError(message, status)

    def _request(self, method: str, url: str, options: Mapping[str, Any]) -> requests.Response:
        """Return the response, whatever its status, and turn the errors of requests into ours."""
        safe_url = redact_url(url)
        try:
            with warnings.catch_warnings():  # the operator has turned verification off on purpose
                warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)
                return self._session.request(
                    method, url, verify=self._verify, timeout=_TIMEOUT, allow_redirects=False, **options
                )
        except requests.exceptions.SSLError as error:  # its text quotes the URL's query
            if "EOF" in str(error):
                raise _lost_answer_error(method, f"{safe_url} closed the connection.") from None
            raise TlsError(f"{safe_url}: TLS failed: {root_cause(error)}.") from None
        except (
            requests.ConnectionError,
            requests.Timeout,
            requests.exceptions.ChunkedEncodingError,
        ) as error:
            message = f"{safe_url} cannot be reached: {root_cause(error)}."
            reason = getattr(error.args[0], "reason", None)
            never_sent = isinstance(reason, urllib3.exceptions.ConnectTimeoutError)
            # The cause's text quotes the URL's query.
            raise (TransientError(message) if never_sent else _lost_answer_error(method, message)) from None
        except requests.RequestException as error:  # its text can quote a header
            raise EstateError(f"{safe_url} cannot be requested: {type(error).__name__}.") from None
        except OSError as error:
            raise EstateError(f"The CA file {self._verify} cannot be read.") from error


def _lost_answer_error(method: str, message: str) -> EstateError:
    """Return the error for a request that the server may have acted on. Only a GET is safe to repeat."""
    return TransientError(message) if method == "GET" else UnknownOutcomeError(message)
