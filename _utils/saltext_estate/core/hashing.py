"""SHA-256 digests in hex. Many of them are stored, so the bytes that go into one must never change."""

from __future__ import annotations

import hashlib
import json
from typing import Any


def sha256_hex(content: str | bytes) -> str:
    """Return the digest of bytes, or of text in UTF-8."""
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def sha256_of_json(value: Any, *, sort_keys: bool = True) -> str:
    """
    Return the digest of ``value`` written as JSON. A value that JSON has no type for counts as its text.

    With ``sort_keys=False``, the order of a mapping's keys changes the digest.
    """
    return sha256_hex(json.dumps(value, sort_keys=sort_keys, default=str))


def salted_digest(salt: str, secret: str) -> str:
    """Return a salted digest of a secret that is slow to compute, so that it is safe to store."""
    return hashlib.pbkdf2_hmac("sha256", secret.encode(), salt.encode(), 20_000).hex()
