"""An HTTP transport for googleapiclient that uses requests, because httplib2 is not thread-safe."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

import httplib2
from google.auth.transport.requests import AuthorizedSession, Request

from saltext_estate.infralib.clouds.common import CONNECT_TIMEOUT, READ_TIMEOUT, check_object_size

_TIMEOUT = (CONNECT_TIMEOUT, READ_TIMEOUT)


class Transport:
    """Stands in for ``httplib2.Http``. Each thread has its own session, and all share one token."""

    def __init__(self, credentials: Any) -> None:
        self._credentials = credentials
        self._per_thread = threading.local()
        self._token_lock = threading.Lock()

    def get_token(self, renew: bool = False) -> str:
        """Return the access token, after renewing it if it has expired or ``renew`` is set."""
        with self._token_lock:
            if renew or not self._credentials.valid:
                self._credentials.refresh(partial(Request(), timeout=_TIMEOUT))
            return str(self._credentials.token)

    def request(
        self, uri: str, method: str, body: bytes | str | None, headers: Mapping[str, str]
    ) -> tuple[Any, bytes]:
        """Send a request with the token, and return the response's head and body as httplib2 would."""
        self.get_token()
        if not hasattr(self._per_thread, "session"):
            self._per_thread.session = AuthorizedSession(self._credentials)  # type: ignore[no-untyped-call]
        session = self._per_thread.session
        content = bytearray()
        with session.request(
            method, uri, data=body, headers=dict(headers), timeout=_TIMEOUT, stream=True
        ) as response:
            for chunk in response.iter_content(2**20):
                content += chunk
                check_object_size(len(content), unquote(urlsplit(uri).path))
        return httplib2.Response({**response.headers, "status": response.status_code}), bytes(content)
