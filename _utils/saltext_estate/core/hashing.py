"""SHA-256 in hex. Many of these are stored, so what goes into one must keep its spelling."""

from __future__ import annotations

import hashlib
import json
from typing import Any


def sha256_hex(content: str | bytes) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def sha256_of_json(value: Any, *, sort_keys: bool = True) -> str:
    """Without ``sort_keys``, the order of a mapping counts. What JSON has no type for counts as its text."""
    return sha256_hex(json.dumps(value, sort_keys=sort_keys, default=str))


def salted_digest(salt: str, secret: str) -> str:
    """Return a salted digest that is slow to compute, so that it can be stored."""
    return hashlib.pbkdf2_hmac("sha256", secret.encode(), salt.encode(), 20_000).hex()
