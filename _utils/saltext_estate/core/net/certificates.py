"""Reads when the TLS certificate of a server expires."""

from __future__ import annotations

import logging
import ssl
from datetime import datetime, timezone
from typing import Any

from cryptography import x509

from saltext_estate.core.errors import log_failure
from saltext_estate.core.net import http

log = logging.getLogger(__name__)

_EXPIRING_WITHIN_DAYS = 30
_CONNECT_TIMEOUT = 5  # seconds


def read_server_expiry(url: str) -> dict[str, dict[str, Any]]:
    """
    Return the expiry of the server's certificate, keyed by its URL, in the form of ``k8s_bringup.status``.

    The result is empty if there is no direct route to the server. The certificate is not verified, since an
    expired one must be shown too, and so nothing is sent over the connection.
    """
    scheme, host, port = http.origin(url)
    if scheme != "https" or not host:
        return {}
    log.debug("Reading the certificate of %s:%s", host, port)
    try:
        pem = ssl.get_server_certificate((host, port), timeout=_CONNECT_TIMEOUT)
        expires_at = x509.load_pem_x509_certificate(pem.encode()).not_valid_after_utc
    except (OSError, ValueError) as error:
        log_failure(error)
        return {}
    days_left = (expires_at - datetime.now(timezone.utc)).days
    expiry = {
        "expires": f"{expires_at:%Y-%m-%dT%H:%M:%SZ}",
        "days_left": days_left,
        "expiring": days_left < _EXPIRING_WITHIN_DAYS,
    }
    return {http.redact_url(url): expiry}
