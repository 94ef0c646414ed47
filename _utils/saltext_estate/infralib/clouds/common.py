"""Constants, errors and helpers that the AWS and Google Cloud clients share."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from saltext_estate.core.errors import EstateError

# The Infralib agent uses this tag to find the resources that it has to delete.
TAG_KEY = "created-by"
TAG_VALUE = "entigo-infralib-agent"
CONNECT_TIMEOUT = 10  # seconds
READ_TIMEOUT = 60  # seconds
MAX_OBJECT_BYTES = 256 * 2**20


class ApiError(EstateError):
    """
    A cloud service answered with an error.

    ``code`` is AWS's error code, or Google's HTTP status. ``was_retried`` means that an earlier attempt at
    the same request may have taken effect.
    """

    def __init__(self, message: str, code: str, was_retried: bool) -> None:
        super().__init__(message)
        self.code = code
        self.was_retried = was_retried


def check_object_size(size: int, url: str) -> None:
    """Raise EstateError if an object is too large to be read from the bucket, or to be written to it."""
    if size > MAX_OBJECT_BYTES:
        raise EstateError(f"{url} is larger than {MAX_OBJECT_BYTES // 2**20} MiB, the limit of an object.")


def silence_debug_logs(*libraries: str) -> None:
    """Turn off these libraries' debug logs, which show bodies and headers that hold secrets."""
    for logger in map(logging.getLogger, libraries):
        logger.setLevel(max(logger.level, logging.INFO))


def object_age(headers: Mapping[str, str]) -> float:
    """
    Return an object's age in seconds from its response headers, so that only the server's clock counts.

    Without those headers the object counts as new, so that no lock expires early.
    """
    try:
        server_time = parsedate_to_datetime(headers["date"])
        modified_at = parsedate_to_datetime(headers["last-modified"])
        return max(0.0, (server_time - modified_at).total_seconds())
    except (KeyError, ValueError, TypeError):
        return 0.0


def build_kubeconfig(name: str, server: str, ca_data: str | None, token: str) -> dict[str, Any]:
    """Return a kubeconfig with one context. ``ca_data`` is base64; without it the system's CAs apply."""
    trust = {"certificate-authority-data": ca_data} if ca_data else {}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": server, **trust}}],
        "users": [{"name": name, "user": {"token": token}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    }
