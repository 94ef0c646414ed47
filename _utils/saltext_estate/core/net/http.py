"""Downloads over HTTP with verified TLS, retries and a deadline. Credentials go only to their own server."""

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

from saltext_estate.core.errors import DeadlineError, EstateError, TransientError
from saltext_estate.core.waiting import Deadline, log_retry

log = logging.getLogger(__name__)

RETRYABLE_STATUSES = (429, 502, 503, 504)

_MAX_REDIRECTS = 10
_MAX_ATTEMPTS = 4
_READ_TIMEOUT = 30.0  # seconds without a byte


class TlsError(EstateError):
    """TLS could not be set up, usually because the server's certificate is not trusted."""


class HttpStatusError(EstateError):
    """The server answered a download with an error status. ``retry_after`` is in seconds."""

    def __init__(self, url: str, status: int, retry_after: float | None) -> None:
        super().__init__(f"{redact_url(url)} answered {status}.")
        self.url = url
        self.status = status
        self.retry_after = retry_after


class _QueryMaskingFilter(logging.Filter):
    """Removes the queries from the URLs that urllib3 logs: the query of a signed URL is a credential."""

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg = re.sub(r'\?[^\s"]+', "?...", record.getMessage())
        record.args = None
        record.exc_info = None  # the traceback would repeat the text unmasked
        return True


logging.getLogger("urllib3.connectionpool").addFilter(_QueryMaskingFilter())
logging.getLogger("urllib3.connection").addFilter(_QueryMaskingFilter())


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
    """Return a URL without the parts that can be secret: user, password, query and fragment."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def origin(url: str) -> tuple[str, str | None, int]:
    """Return a URL's scheme, host and port, which together identify a server."""
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    return False


def validate_url(url: str, allow_http: bool, allow_http_key: str) -> str:
    """Return ``url``, or raise ValueError. ``allow_http_key`` names the pillar key for plain HTTP."""
    scheme = ""
    host = None
    with suppress(ValueError):
        scheme, host, _ = origin(url)
    if scheme not in ("http", "https") or not host or re.search(r"\s", url):
        raise ValueError("need a URL that starts with https:// and has no spaces.")
    if "@" in urlsplit(url).netloc:
        raise ValueError("take the user and password out of the URL. Tokens have keys of their own.")
    if scheme == "http" and not allow_http and not _is_loopback(host):
        raise ValueError(
            f"without TLS, others can read and alter this. Use https://, or set {allow_http_key}."
        )
    return url


@dataclass
class Downloader:
    """Downloads files, and follows redirects without passing the credentials on to another server."""

    credentials_url: str  # only its scheme, host and port are sent the credentials
    credentials: Mapping[str, str] = field(default_factory=dict, repr=False)  # headers
    ca_file: str | None = None  # by default, the system's CAs are trusted

    def download(self, url: str, file: IO[bytes], limit: int, deadline: Deadline) -> str:
        """Write at most ``limit`` bytes from ``url`` to ``file``, and return their SHA-256."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_retryable),
            stop=lambda state: (
                state.attempt_number >= _MAX_ATTEMPTS or state.upcoming_sleep >= deadline.remaining
            ),
            wait=_seconds_before_retry,
            before_sleep=log_retry,
            reraise=True,
        )
        try:
            return retrying(self._download_once, url, file, limit, deadline)
        except TransientError as error:
            raise DeadlineError(str(error)) from error

    def _download_once(self, url: str, file: IO[bytes], limit: int, deadline: Deadline) -> str:
        file.seek(0)
        file.truncate()
        digest = hashlib.sha256()
        session = requests.Session()
        accept_private_ca(session, self.ca_file)
        with session, self._follow_redirects(session, url, deadline) as response:
            for chunk in _iter_body(response, deadline):
                digest.update(chunk)
                file.write(chunk)
                if file.tell() > limit:
                    raise EstateError(f"{redact_url(response.url)} is larger than {limit:,} bytes.")
        file.flush()
        log.debug("Downloaded %d bytes from %s", file.tell(), redact_url(url))
        return digest.hexdigest()

    def _follow_redirects(self, session: requests.Session, url: str, deadline: Deadline) -> requests.Response:
        """Return the final response. requests itself would pass a token in a custom header to any server."""
        session.get_redirect_target = lambda response: None  # type: ignore[method-assign, assignment]
        for _ in range(_MAX_REDIRECTS):
            response = self._send(session, url, deadline)
            log.debug("GET %s answered %d", redact_url(url), response.status_code)
            if response.status_code == 200:
                return response
            response.close()
            if not response.is_redirect:
                raise HttpStatusError(url, response.status_code, _parse_retry_after(response))
            url = _redirect_target(url, response.headers["Location"])
        raise EstateError(f"{redact_url(url)}: more than {_MAX_REDIRECTS} redirects.")

    def _send(self, session: requests.Session, url: str, deadline: Deadline) -> requests.Response:
        headers = {"Accept-Encoding": "identity"}
        if origin(url) == origin(self.credentials_url):
            headers.update(self.credentials)
        safe_url = redact_url(url)
        log.debug("GET %s", safe_url)
        try:
            return session.get(
                url,
                headers=headers,
                auth=lambda request: request,  # keeps ~/.netrc out, while proxy variables still count
                verify=self.ca_file or salt.utils.http.get_ca_bundle({}) or True,
                timeout=min(_READ_TIMEOUT, max(deadline.remaining, 0.1)),
                allow_redirects=False,
                stream=True,
            )
        except requests.exceptions.SSLError as error:  # its text quotes the URL's query
            raise TlsError(f"{safe_url}: TLS failed: {root_cause(error)}.") from None
        except (requests.ConnectionError, requests.Timeout) as error:  # its text quotes the URL's query
            raise TransientError(f"{safe_url} cannot be reached: {root_cause(error)}.") from None
        except requests.RequestException as error:  # its text can quote a header
            raise EstateError(f"{safe_url} cannot be requested: {type(error).__name__}.") from None
        except OSError as error:
            raise EstateError(f"The CA file {self.ca_file} cannot be read.") from error


def _redirect_target(url: str, location: str) -> str:
    """Return the URL that a ``Location`` header leads to. A redirect away from HTTPS is refused."""
    try:
        target = urljoin(url, location)
        scheme = origin(target)[0]
    except ValueError:  # its text can quote the address, which may be signed
        raise EstateError(f"{redact_url(url)} redirects to an address that is not valid.") from None
    if scheme not in ("https", origin(url)[0]):
        raise EstateError(f"{redact_url(url)} redirects to {redact_url(target)}, which is not https.")
    return target


def _iter_body(response: requests.Response, deadline: Deadline) -> Iterator[bytes]:
    # read1 returns what has arrived, so a very slow server cannot outlast the deadline. Old urllib3 lacks it.
    read = getattr(response.raw, "read1", response.raw.read)
    response.raw.enforce_content_length = True
    safe_url = redact_url(response.url)
    try:
        while chunk := read(2**16, decode_content=False):
            yield chunk
            if not deadline.remaining:
                raise EstateError(f"{safe_url} had not arrived after {deadline.seconds:g} s.")
    except (urllib3.exceptions.HTTPError, OSError):  # its text can quote a part of the body
        raise TransientError(f"{safe_url} was cut short after {response.raw.tell():,} bytes.") from None


def root_cause(error: BaseException) -> str:
    """Return the reason of a connection's innermost error. The errors around it quote the whole URL."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    reason = getattr(error, "verify_message", None) or getattr(error, "strerror", None)
    return str(reason or type(error).__name__)


def _parse_retry_after(response: requests.Response) -> float | None:
    """Return the seconds that a ``Retry-After`` header asks for, whether it holds a number or a date."""
    header = response.headers.get("Retry-After", "")
    if header.isdecimal():
        return float(header)
    with suppress(ValueError, TypeError):
        return max(0.0, email.utils.parsedate_to_datetime(header).timestamp() - time.time())
    return None


def _is_retryable(error: BaseException) -> bool:
    if isinstance(error, HttpStatusError):
        return error.status in RETRYABLE_STATUSES
    return isinstance(error, TransientError)


def _seconds_before_retry(state: Any) -> float:
    retry_after: float | None = getattr(state.outcome.exception(), "retry_after", None)
    return random.uniform(0.1, 0.2) * 2.0**state.attempt_number if retry_after is None else retry_after
