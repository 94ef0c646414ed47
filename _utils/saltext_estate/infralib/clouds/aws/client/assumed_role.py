"""An assumed role's credentials, renewed at half their life."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Mapping
from datetime import datetime, timezone
from typing import Any, NamedTuple

from botocore.credentials import DeferredRefreshableCredentials

from saltext_estate.core.errors import EstateError

log = logging.getLogger(__name__)


class Grant(NamedTuple):
    keys: dict[str, str]  # as STS names them
    start: float
    end: float

    @property
    def life(self) -> float:
        return max(1.0, self.end - self.start)


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Role:
    """Also a credential provider for botocore."""

    METHOD = "assume-role"

    def __init__(self, assume: Callable[[], Mapping[str, Any]]) -> None:
        self._assume, self._grant, self._guard = assume, Grant({}, 0, 0), threading.Lock()

    def current(self) -> Grant:
        with self._guard:
            if (now := time.time()) > self._grant.start + self._grant.life / 2:
                try:
                    given = self._assume()
                except EstateError as err:
                    if time.time() >= self._grant.end:
                        raise
                    log.warning("The role was not renewed, but is still good: %s", err)
                else:
                    keys = {name: given[name] for name in ("AccessKeyId", "SecretAccessKey", "SessionToken")}
                    self._grant = Grant(keys, now, given["Expiration"].timestamp())
            return self._grant

    def load(self) -> Any:
        def refresh() -> dict[str, str]:
            grant = self.current()
            return {
                "access_key": grant.keys["AccessKeyId"],
                "secret_key": grant.keys["SecretAccessKey"],
                "token": grant.keys["SessionToken"],
                "expiry_time": timestamp(grant.end),
            }

        self.current()  # botocore would log a refusal with a traceback
        return DeferredRefreshableCredentials(refresh, self.METHOD)
