"""The temporary credentials of an assumed IAM role, renewed at half their lifetime."""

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


class TemporaryCredentials(NamedTuple):
    """The keys from one AssumeRole call, and the Unix times between which they are valid."""

    keys: dict[str, str]  # by the names that STS uses
    issued_at: float
    expires_at: float

    @property
    def lifetime(self) -> float:
        """The seconds from issue to expiry, and at least one."""
        return max(1.0, self.expires_at - self.issued_at)


def format_timestamp(unix_time: float) -> str:
    """Return a time in the ISO 8601 form that AWS's SDKs read."""
    return datetime.fromtimestamp(unix_time, timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class AssumedRole:
    """Keeps a role's credentials valid. ``METHOD`` and ``load`` make it a botocore credential provider."""

    METHOD = "assume-role"

    def __init__(self, assume_role: Callable[[], Mapping[str, Any]]) -> None:
        self._assume_role = assume_role
        self._credentials = TemporaryCredentials({}, 0, 0)
        self._lock = threading.Lock()

    def get_credentials(self) -> TemporaryCredentials:
        """Return valid credentials. A failed renewal is an error only once the old ones have expired."""
        with self._lock:
            requested_at = time.time()
            if requested_at > self._credentials.issued_at + self._credentials.lifetime / 2:
                try:
                    response = self._assume_role()
                except EstateError as error:
                    if time.time() >= self._credentials.expires_at:
                        raise
                    log.warning("The role's credentials were not renewed, but are still valid: %s", error)
                else:
                    keys = {
                        name: response[name] for name in ("AccessKeyId", "SecretAccessKey", "SessionToken")
                    }
                    expires_at = response["Expiration"].timestamp()
                    self._credentials = TemporaryCredentials(keys, requested_at, expires_at)
            return self._credentials

    def load(self) -> Any:
        """Return botocore credentials that refresh themselves from this role."""

        def refresh() -> dict[str, str]:
            credentials = self.get_credentials()
            return {
                "access_key": credentials.keys["AccessKeyId"],
                "secret_key": credentials.keys["SecretAccessKey"],
                "token": credentials.keys["SessionToken"],
                "expiry_time": format_timestamp(credentials.expires_at),
            }

        self.get_credentials()  # fail here, since botocore would log a refusal with a traceback
        return DeferredRefreshableCredentials(refresh, self.METHOD)
