"""What googleapiclient expects of httplib2, which is not thread-safe, done with requests."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from functools import partial
from typing import Any

import httplib2
from google.auth.transport import requests as authorized

from saltext_estate.infralib.clouds.common import CONNECT_TIMEOUT, READ_TIMEOUT

_TIMEOUT = (CONNECT_TIMEOUT, READ_TIMEOUT)


class Transport:
    def __init__(self, credentials: Any) -> None:
        self._credentials, self._own, self._renewing = credentials, threading.local(), threading.Lock()

    def token(self, fresh: bool = False) -> str:
        with self._renewing:
            if fresh or not self._credentials.valid:
                self._credentials.refresh(partial(authorized.Request(), timeout=_TIMEOUT))
            return str(self._credentials.token)

    def request(
        self, uri: str, method: str, body: bytes | str | None, headers: Mapping[str, str]
    ) -> tuple[Any, bytes]:
        self.token()
        if not hasattr(self._own, "session"):
            self._own.session = authorized.AuthorizedSession(self._credentials)  # type: ignore[no-untyped-call]
        reply = self._own.session.request(method, uri, data=body, headers=dict(headers), timeout=_TIMEOUT)
        return httplib2.Response({**reply.headers, "status": reply.status_code}), reply.content
