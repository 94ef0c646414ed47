"""When the certificate of a server expires."""

from __future__ import annotations

import ssl
from datetime import datetime, timezone
from typing import Any

from cryptography import x509

from saltext_estate.core.net import http

_SOON = 30  # days
_CONNECT = 5  # seconds


def of_server(url: str) -> dict[str, dict[str, Any]]:
    """
    By the server's address, as ``k8s_bringup.status`` gives them. Empty if there is no direct route.

    It is not verified, since an expired one must show too. Nothing is sent over that connection.
    """
    scheme, host, port = http.origin(url)
    if scheme != "https" or not host:
        return {}
    try:
        pem = ssl.get_server_certificate((host, port), timeout=_CONNECT)
        end = x509.load_pem_x509_certificate(pem.encode()).not_valid_after_utc
    except (OSError, ValueError):
        return {}
    days = (end - datetime.now(timezone.utc)).days
    expiry = {"expires": f"{end:%Y-%m-%dT%H:%M:%SZ}", "days_left": days, "expiring": days < _SOON}
    return {http.redact_url(url): expiry}
