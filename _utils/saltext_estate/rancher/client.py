"""A client for Rancher's two APIs, ``/v3`` and ``/v1``: TLS trust, error messages, paging and polling."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlsplit

import requests
from pydantic import SecretStr

from saltext_estate.core import hashing
from saltext_estate.core.config import secrets
from saltext_estate.core.errors import EstateError, InputError, TransientError
from saltext_estate.core.host import file_io
from saltext_estate.core.net.http import TlsError
from saltext_estate.core.net.rest_api import ApiError, RestClient
from saltext_estate.core.waiting import Deadline, retry_until

from .config import Access

log = logging.getLogger(__name__)

T = TypeVar("T")
JsonObject = dict[str, Any]

# To a user who is not an administrator, Rancher answers 403 for an object that does not exist.
FORBIDDEN_OR_NOT_FOUND = (403, 404)


def _ca_checksum(pem: str) -> str:
    """Return the checksum of a CA certificate, as Rancher's node command gives it."""
    return hashing.sha256_hex(pem if pem.endswith("\n") else f"{pem}\n")


def _describe_error(response: requests.Response) -> str:
    """Return the text of an error response. One from a proxy is HTML, so its reason phrase is used."""
    with suppress(ValueError, AttributeError):
        body = response.json()
        message = ": ".join(str(body[key]) for key in ("code", "fieldName", "message") if body.get(key))
        if response.status_code == 401:
            return f"{message} Check the API key, which may have expired."
        return message
    return str(response.reason)


def _read_credential(pillar_value: SecretStr | None, pillar_key: str) -> str:
    """Return one half of the API key, from pillar or else from the minion's environment."""
    variable = f"RANCHER_{pillar_key.upper()}"
    try:
        credential = secrets.read_token(pillar_value or SecretStr(os.environ.get(variable, "")), None)
    except ValueError as error:
        raise InputError(f"pillar rancher:{pillar_key}: {error}") from error
    if not credential:
        raise InputError(f"pillar rancher:{pillar_key}: set this key, or {variable} on the minion.")
    log.debug("Rancher's %s comes from %s", pillar_key, "pillar" if pillar_value else variable)
    return credential


class RancherClient:
    """One connection to a Rancher server, which is opened on first use."""

    # Masks the secrets in a status message of the named cluster. Each job sets it, from its own pillar.
    mask_message: Callable[[str, str | None], str]

    def __init__(self, access: Access, cache_folder: Path) -> None:
        self.access = access
        self.cache_folder = cache_folder
        self.access_key = _read_credential(access.access_key, "access_key")
        self._secret_key = _read_credential(access.secret_key, "secret_key")

    @cached_property
    def _api(self) -> RestClient:
        access = self.access
        verify: str | bool
        if access.ca_checksum:
            verify = self._fetch_pinned_ca(access.ca_checksum.lower())
        else:
            verify = access.ca_file or not access.insecure
        headers = {"Authorization": f"Bearer {self.access_key}:{self._secret_key}"}
        return RestClient(
            access.url, headers, verify, _describe_error, access.timeouts.api, (self._secret_key,)
        )

    def _fetch_pinned_ca(self, expected_checksum: str) -> str:
        """
        Return the path of the CA file with this checksum, and download it if it is not cached.

        The download cannot verify the server, so it does not send the API key.
        """
        path = self.cache_folder / f"ca-{expected_checksum}.pem"
        if path.exists():
            return str(path)
        log.debug("Downloading Rancher's CA to %s", path)
        unverified_api = RestClient(self.access.url, {}, False, _describe_error, self.access.timeouts.api)
        with closing(unverified_api):
            pem = unverified_api.send("GET", "/cacerts").text
        if _ca_checksum(pem) != expected_checksum:
            offered = f"a CA with the checksum {_ca_checksum(pem)}" if pem.strip() else "no CA of its own"
            raise InputError(f"pillar rancher:ca_checksum: the server offers {offered}. No key was sent.")
        file_io.write_atomic(path, pem.encode())
        return str(path)

    def request(self, method: str, path: str, **options: Any) -> Any:
        """Send one request, and return its JSON response. ``options`` are those of ``requests``."""
        try:
            return self._api.request_json(method, path, **options)
        except TlsError as error:
            advice = "For a private CA, set rancher:ca_file or rancher:ca_checksum."
            raise TlsError(f"{error} {advice}") from error

    def request_once(self, method: str, path: str, **options: Any) -> Any:
        """Like ``request``, but raise TransientError where that would wait and try again."""
        return self._api.send_once(method, path, options).json()

    def get(self, path: str, missing_statuses: tuple[int, ...] = (404,)) -> JsonObject | None:
        """Return the object at ``path``, or None if Rancher answers with one of ``missing_statuses``."""
        try:
            return dict(self.request("GET", path))
        except ApiError as error:
            if error.status in missing_statuses:
                return None
            raise

    def iter_collection(self, path: str, **filters: str) -> Iterator[JsonObject]:
        """
        Yield every object of a collection, across its pages.

        Rancher may ignore a filter, so the caller must check each object. A paging link may name another
        host, so only its query is used.
        """
        query = dict(filters)
        sent_queries: list[dict[str, str]] = []
        while query not in sent_queries:
            sent_queries.append(query)
            page = self.request("GET", path, params=query)
            yield from page["data"] or ()
            if page.get("continue"):
                query = {**filters, "continue": page["continue"]}
                continue
            next_link = (page.get("pagination") or {}).get("next")
            if not next_link:
                return
            query = dict(parse_qsl(urlsplit(next_link).query))
        raise EstateError(f"{self.access.url}{path}: its paging links form a loop.")

    def read_setting(self, name: str) -> str:
        """Return one of Rancher's global settings, or an empty string if it has no value."""
        return str(self.request("GET", f"/v3/settings/{name}").get("value") or "")

    @cached_property
    def server_version(self) -> str:
        """Return Rancher's own version, such as ``v2.11.3``."""
        return self.read_setting("server-version")

    @property
    def supports_rke1(self) -> bool:
        """Return whether Rancher is older than 2.12. A build without a version number counts as new."""
        match = re.match(r"v?(\d+)\.(\d+)", self.server_version)
        return bool(match and (int(match[1]), int(match[2])) < (2, 12))


def poll(attempt: Callable[[], T], seconds: float, also_on: tuple[type[Exception], ...] = ()) -> T:
    """Call ``attempt`` as ``retry_until`` does. The error at the deadline also says how long it waited."""

    def attempt_with_duration() -> T:
        try:
            return attempt()
        except TransientError as error:
            raise TransientError(f"After {seconds:g} s, {error}") from error

    return retry_until(Deadline(seconds), attempt_with_duration, also_on=also_on, longest_pause=3)
