"""Rancher's two APIs: whom to trust, what its errors say, and how its lists are paged."""

from __future__ import annotations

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
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import file_io
from saltext_estate.core.net.http import TlsError
from saltext_estate.core.net.rest_api import ApiError, RestClient
from saltext_estate.core.waiting import Deadline, retry

from .config import Access

T = TypeVar("T")
Object = dict[str, Any]


class NotYet(EstateError):
    """What a wait is for has not come about."""


class Late(EstateError):
    """A wait has reached its deadline."""


def checksum(pem: str) -> str:
    return hashing.sha256_hex(pem if pem.endswith("\n") else f"{pem}\n")


def _explain(response: requests.Response) -> str:
    """A proxy answers in HTML."""
    with suppress(ValueError, AttributeError):
        body = response.json()
        said = ": ".join(str(body[key]) for key in ("code", "fieldName", "message") if body.get(key))
        return f"{said} Check the API key, which may have expired." if response.status_code == 401 else said
    return str(response.reason)


def _key(given: SecretStr | None, name: str) -> str:
    variable = f"RANCHER_{name.upper()}"
    try:
        found = secrets.read_token(given or SecretStr(os.environ.get(variable, "")), None)
    except ValueError as err:
        raise InputError(f"pillar rancher:{name}: {err}") from None
    if not found:
        raise InputError(f"pillar rancher:{name}: needed, as the minion has no {variable}.")
    return found


class RancherClient:
    # Masks a status message of the named cluster. Each job sets it, from its own pillar.
    mask: Callable[[str, str | None], str]

    def __init__(self, access: Access, cache: Path) -> None:
        self.access, self.cache = access, cache
        self._keys = (_key(access.access_key, "access_key"), _key(access.secret_key, "secret_key"))

    @property
    def access_key(self) -> str:
        return self._keys[0]

    @cached_property
    def _api(self) -> RestClient:
        access = self.access
        trust = (
            self._pinned(access.ca_checksum.lower())
            if access.ca_checksum
            else access.ca_file or not access.insecure
        )
        headers = {"Authorization": f"Bearer {':'.join(self._keys)}"}
        return RestClient(access.url, headers, trust, _explain, access.timeouts.api, self._keys[1:])

    def _pinned(self, wanted: str) -> str:
        """The CA is fetched unverified, and so without the key."""
        if not (path := self.cache / f"ca-{wanted}.pem").exists():
            with closing(RestClient(self.access.url, {}, False, _explain, self.access.timeouts.api)) as blind:
                pem = blind.send("GET", "/cacerts").text
            if checksum(pem) != wanted:
                offered = f"a CA with the checksum {checksum(pem)}" if pem.strip() else "no CA of its own"
                raise InputError(f"pillar rancher:ca_checksum: the server offers {offered}. No key was sent.")
            file_io.write_atomic(path, pem.encode())
        return str(path)

    def call(self, method: str, path: str, **options: Any) -> Any:
        try:
            return self._api.request_json(method, path, **options)
        except TlsError as err:
            raise TlsError(f"{err} For a private CA, set rancher:ca_file or rancher:ca_checksum.") from None

    def get(self, path: str, absent: tuple[int, ...] = (404,)) -> Object | None:
        try:
            return dict(self.call("GET", path))
        except ApiError as err:
            if err.status in absent:
                return None
            raise

    def rows(self, path: str, **filters: str) -> Iterator[Object]:
        """A filter may be ignored, so check each row. Of a paging link, only the query is used."""
        query, seen = dict(filters), list[dict[str, str]]()
        while query not in seen:
            seen.append(query)
            page = self.call("GET", path, params=query)
            yield from page["data"] or ()
            if token := page.get("continue"):
                query = {**filters, "continue": token}
            elif link := (page.get("pagination") or {}).get("next"):
                query = dict(parse_qsl(urlsplit(link).query))
            else:
                return
        raise EstateError(f"{self.access.url}{path}: its pages go round in a circle.")

    def setting(self, name: str) -> str:
        return str(self.call("GET", f"/v3/settings/{name}").get("value") or "")

    @cached_property
    def version(self) -> str:
        return self.setting("server-version")

    @property
    def has_rke1(self) -> bool:
        """A build with no number is of today's code."""
        found = re.match(r"v?(\d+)\.(\d+)", self.version)
        return bool(found and (int(found[1]), int(found[2])) < (2, 12))


def wait(attempt: Callable[[], T], seconds: float, *also: type[Exception]) -> T:
    try:
        return retry(attempt, (NotYet, *also), Deadline(seconds), longest_pause=3)
    except NotYet as err:
        raise Late(f"After {seconds:g} s, {err}") from None
