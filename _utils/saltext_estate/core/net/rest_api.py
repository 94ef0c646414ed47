"""A JSON API over one kept connection. Its credentials go to its own root, and no redirect is followed."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import requests
import salt.utils.http
import urllib3

from saltext_estate.core import redaction
from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import file_io
from saltext_estate.core.waiting import Deadline, retry

from .http import TlsError, TransientError, accept_private_ca, redact_url, root_cause

_TIMEOUT = (10, 60)  # seconds to connect, and without a byte


class ApiError(EstateError):
    """The server said no."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class UnknownOutcomeError(EstateError):
    """A change was sent and no answer came, so it may have been made. Look before trying again."""


class RestClient:
    def __init__(
        self,
        root: str,
        headers: Mapping[str, str],
        verify: str | bool,
        explain: Callable[[requests.Response], str],
        patience: float,
        hidden: tuple[str, ...] = (),
    ) -> None:
        """``verify`` may be a CA file. ``explain`` words an error. ``patience`` is for an outage."""
        self.root, self._explain, self._patience, self._hidden = root, explain, patience, hidden
        ca_file = verify if isinstance(verify, str) else None
        file_io.check_ca_file(ca_file)
        self._verify = (salt.utils.http.get_ca_bundle({}) or True) if verify is True else verify
        self._session = requests.Session()
        accept_private_ca(self._session, ca_file)
        self._session.headers.update({"Accept": "application/json", **headers})
        self._session.auth = lambda request: request  # keeps ~/.netrc out, while proxy variables still count

    def close(self) -> None:
        self._session.close()

    def request_json(self, method: str, path: str, **options: Any) -> Any:
        """Nothing, for an empty answer."""
        response = self.send(method, path, **options)
        try:
            return response.json() if response.content else None
        except ValueError:
            raise EstateError(
                f"{redact_url(response.url)} did not answer in JSON. Is this the right URL?"
            ) from None

    def send(self, method: str, path: str, **options: Any) -> requests.Response:
        """``options`` are those of requests. A change is sent again only if it cannot have arrived."""
        return retry(lambda: self._once(method, path, options), TransientError, Deadline(self._patience))

    def _once(self, method: str, path: str, options: Mapping[str, Any]) -> requests.Response:
        url, lost = self.root + path, TransientError if method == "GET" else UnknownOutcomeError
        try:
            with warnings.catch_warnings():  # whoever turned it off knows
                warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)
                response = self._session.request(
                    method, url, verify=self._verify, timeout=_TIMEOUT, allow_redirects=False, **options
                )
        except requests.exceptions.SSLError as err:
            if "EOF" in str(err):
                raise lost(f"{redact_url(url)} closed the connection.") from None
            raise TlsError(f"{redact_url(url)}: TLS failed: {root_cause(err)}.") from None
        except (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError) as err:
            never_sent = isinstance(
                getattr(err.args[0], "reason", None), urllib3.exceptions.ConnectTimeoutError
            )
            raise (TransientError if never_sent else lost)(
                f"{redact_url(url)} cannot be reached: {root_cause(err)}."
            ) from None
        except requests.RequestException as err:  # its text can quote a header
            raise EstateError(f"{redact_url(url)} cannot be requested: {type(err).__name__}.") from None
        except OSError:
            raise EstateError(f"The CA file {self._verify} cannot be read.") from None
        if (status := response.status_code) < 300:
            return response
        said = "a redirect, which is not followed" if status < 400 else self._explain(response)
        message = redaction.scrub(f"{method} {redact_url(url)} answered {status}: {said}", self._hidden)
        if status in (429, 502, 503, 504):
            raise (TransientError if status == 429 else lost)(message)
        raise ApiError(message, status)
