"""HTTP with verified TLS, retries, a deadline, and credentials that stay with the server they are for."""

from __future__ import annotations

import email.utils
import hashlib
import ipaddress
import logging
import random
import re
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any
from urllib.parse import urljoin, urlsplit

import requests
import requests.adapters
import salt.utils.http
import tenacity
import urllib3

from saltext_estate.core.errors import EstateError
from saltext_estate.core.waiting import Deadline

_REDIRECTS = 10
_TRIES = 4
_SILENCE = 30.0  # seconds without a byte


class TransientError(EstateError):
    """A failure that another try may not meet."""


class TlsError(EstateError):
    """TLS could not be set up."""


class HttpStatusError(EstateError):
    """The server answered with an error status."""

    def __init__(self, url: str, status: int, retry_after: float | None) -> None:
        super().__init__(f"{redact_url(url)} answered {status}.")
        self.url, self.status, self.retry_after = url, status, retry_after


class _NoQueries(logging.Filter):
    """At debug level urllib3 logs every URL, and the query of a signed one is a credential."""

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = re.sub(r"\?[^\s\"']+", "?...", record.getMessage()), None
        return True


logging.getLogger("urllib3.connectionpool").addFilter(_NoQueries())


class _PrivateCaAdapter(requests.adapters.HTTPAdapter):
    """Verifies chain, dates and name, without the strict X.509 profile that Python 3.13 turns on."""

    def __init__(self) -> None:
        self._context = urllib3.util.ssl_.create_urllib3_context()
        self._context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        super().__init__()

    def init_poolmanager(self, *args: Any, **options: Any) -> None:
        super().init_poolmanager(*args, **options, ssl_context=self._context)

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        return super().proxy_manager_for(proxy, **options, ssl_context=self._context)


def accept_private_ca(session: requests.Session, ca_file: str | None) -> None:
    """
    Let ``session`` accept a ``ca_file`` that lacks an extension such as key usage, as older Proxmox CAs do.

    Each request still passes the file as ``verify``. Without one, the system's CAs keep Python's rules.
    """
    if ca_file:
        session.mount("https://", _PrivateCaAdapter())


def redact_url(url: str) -> str:
    """The URL without the parts that can be secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    return False


def validate_url(url: str, allow_http: bool, switch: str) -> str:
    """Return ``url``, or raise a ``ValueError``. ``switch`` is the pillar key that allows plain HTTP."""
    scheme, host = "", None
    with suppress(ValueError):
        scheme, host, _ = origin(url)
    if scheme not in ("http", "https") or not host or re.search(r"\s", url):
        raise ValueError("need a URL that starts with https:// and has no spaces.")
    if "@" in urlsplit(url).netloc:
        raise ValueError("take the user and password out of the URL. Tokens have keys of their own.")
    if scheme == "http" and not allow_http and not _is_loopback(host):
        raise ValueError(f"without TLS, others can read and alter this. Use https://, or set {switch}.")
    return url


@dataclass
class Downloader:
    credentials_url: str  # a URL whose scheme, host and port alone are sent the credentials
    credentials: Mapping[str, str] = field(default_factory=dict, repr=False)
    ca_file: str | None = None  # by default, the system's

    def download(self, url: str, file: IO[bytes], limit: int, deadline: Deadline) -> str:
        """Fill ``file``, and return its SHA-256."""
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception(_worth_retrying),
            stop=lambda state: state.attempt_number >= _TRIES or state.upcoming_sleep >= deadline.remaining,
            wait=_pause,
            reraise=True,
        )(self._download, url, file, limit, deadline)

    def _download(self, url: str, file: IO[bytes], limit: int, deadline: Deadline) -> str:
        file.seek(0)
        file.truncate()
        digest = hashlib.sha256()
        session = requests.Session()
        accept_private_ca(session, self.ca_file)
        with session, self._get(session, url, deadline) as response:
            for chunk in _body(response, deadline):
                digest.update(chunk)
                file.write(chunk)
                if file.tell() > limit:
                    raise EstateError(f"{redact_url(response.url)} is larger than {limit:,} bytes.")
        file.flush()
        return digest.hexdigest()

    def _get(self, session: requests.Session, url: str, deadline: Deadline) -> requests.Response:
        """requests would pass a token in a header of our own on to wherever a redirect leads."""
        session.get_redirect_target = lambda response: None  # type: ignore[method-assign, assignment]
        for _ in range(_REDIRECTS):
            response = self._send(session, url, deadline)
            if response.status_code == 200:
                return response
            response.close()
            if not response.is_redirect:
                raise HttpStatusError(url, response.status_code, _retry_after(response))
            url = _redirected(url, response.headers["Location"])
        raise EstateError(f"{redact_url(url)}: more than {_REDIRECTS} redirects.")

    def _send(self, session: requests.Session, url: str, deadline: Deadline) -> requests.Response:
        headers = {"Accept-Encoding": "identity"}
        if origin(url) == origin(self.credentials_url):
            headers.update(self.credentials)
        try:
            return session.get(
                url,
                headers=headers,
                auth=lambda request: request,  # keeps ~/.netrc out, while proxy variables still count
                verify=self.ca_file or salt.utils.http.get_ca_bundle({}) or True,
                timeout=min(_SILENCE, max(deadline.remaining, 0.1)),
                allow_redirects=False,
                stream=True,
            )
        except requests.exceptions.SSLError as err:
            raise TlsError(f"{redact_url(url)}: TLS failed: {root_cause(err)}.") from None
        except (requests.ConnectionError, requests.Timeout) as err:
            raise TransientError(f"{redact_url(url)} cannot be reached: {root_cause(err)}.") from None
        except requests.RequestException as err:  # its text can quote a header
            raise EstateError(f"{redact_url(url)} cannot be requested: {type(err).__name__}.") from None
        except OSError:
            raise EstateError(f"The CA file {self.ca_file} cannot be read.") from None


def _redirected(url: str, location: str) -> str:
    try:
        target = urljoin(url, location)
        scheme = origin(target)[0]
    except ValueError:
        raise EstateError(f"{redact_url(url)} redirects to an address that is not valid.") from None
    if scheme not in ("https", origin(url)[0]):
        raise EstateError(f"{redact_url(url)} redirects to {redact_url(target)}, which is not https.")
    return target


def _body(response: requests.Response, deadline: Deadline) -> Iterator[bytes]:
    # read1 returns what has arrived, so a trickle cannot outlast the deadline. Old urllib3 lacks it.
    read = getattr(response.raw, "read1", response.raw.read)
    response.raw.enforce_content_length = True
    try:
        while chunk := read(2**16, decode_content=False):
            yield chunk
            if not deadline.remaining:
                raise EstateError(f"{redact_url(response.url)} had not arrived after {deadline.seconds:g} s.")
    except (urllib3.exceptions.HTTPError, OSError):
        raise TransientError(
            f"{redact_url(response.url)} was cut short after {response.raw.tell():,} bytes."
        ) from None


def root_cause(err: BaseException) -> str:
    """The innermost reason. The layers around it quote the whole URL."""
    while inner := err.__cause__ or err.__context__:
        err = inner
    return str(getattr(err, "verify_message", None) or getattr(err, "strerror", None) or type(err).__name__)


def _retry_after(response: requests.Response) -> float | None:
    value = response.headers.get("Retry-After", "")
    if value.isdecimal():
        return float(value)
    with suppress(ValueError, TypeError):
        return max(0.0, email.utils.parsedate_to_datetime(value).timestamp() - time.time())
    return None


def _worth_retrying(err: BaseException) -> bool:
    return isinstance(err, TransientError) or (
        isinstance(err, HttpStatusError) and err.status in (429, 502, 503, 504)
    )


def _pause(state: Any) -> float:
    asked: float | None = getattr(state.outcome.exception(), "retry_after", None)
    return random.uniform(0.1, 0.2) * 2.0**state.attempt_number if asked is None else asked
