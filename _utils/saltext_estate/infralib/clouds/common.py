"""What the clouds' clients have in common."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from saltext_estate.core.errors import EstateError

# The agent finds by this tag what it has to delete.
TAG_KEY, TAG_VALUE = "created-by", "entigo-infralib-agent"
CONNECT_TIMEOUT, READ_TIMEOUT = 10, 60  # seconds


class Refused(EstateError):
    """A service's own answer. ``was_retried`` means that an earlier try may have taken effect."""

    def __init__(self, message: str, code: str, was_retried: bool) -> None:
        super().__init__(message)
        self.code, self.was_retried = code, was_retried


def quieten(*libraries: str) -> None:
    """At debug level they log bodies and headers, which hold secrets."""
    for logger in map(logging.getLogger, libraries):
        logger.setLevel(max(logger.level, logging.INFO))


def age(headers: Mapping[str, str]) -> float:
    """Both times are the server's. Without them an object counts as new, so that no lock ends early."""
    try:
        now, written = (parsedate_to_datetime(headers[name]) for name in ("date", "last-modified"))
        return max(0.0, (now - written).total_seconds())
    except (KeyError, ValueError, TypeError):
        return 0.0


def kubeconfig(name: str, server: str, authority: str | None, token: str) -> dict[str, Any]:
    """``authority`` is in base64. Without it, the system's are trusted."""
    trust = {"certificate-authority-data": authority} if authority else {}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": server, **trust}}],
        "users": [{"name": name, "user": {"token": token}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    }
