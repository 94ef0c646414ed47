"""
Keyed digests of what a change sets, by which an apply recognises the changes of its plan.

The machine that makes a change computes them, with a key that never leaves it. So they can travel in jobs and
in the plan's file, and no reader can test a guess at a secret with them.

A fingerprint is ``SLOT.VALUE``. The slot stands for an address and an attribute, and the value for what it is
set to. ``SLOT.*`` stands for any value. Old values are left out, so half-done work is still within its plan.
"""

from __future__ import annotations

import hmac
import json
import logging
import secrets
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import filelock

from saltext_estate.core.host import file_io

from .changes import KNOWN_AFTER_APPLY, Address

log = logging.getLogger(__name__)

_KEY_FORMAT_VERSION = 1
_ANY_VALUE = "*"


def load_or_create_key(cachedir: str | Path) -> bytes:
    """Return this machine's key."""
    path = Path(cachedir, "estate", "plan-key.json")
    key = file_io.read_cache(path, _KEY_FORMAT_VERSION).get("key")
    if not key:  # only then is the lock taken, for which a fleet's threads would queue
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock"), timeout=60):
            key = file_io.read_cache(path, _KEY_FORMAT_VERSION).get("key")
            if not key:
                log.debug("Creating a new plan key in %s", path)
                key = secrets.token_hex(32)
                file_io.write_document(path, _KEY_FORMAT_VERSION, {"key": key})
    return bytes.fromhex(key)


def _to_json_data(value: Any) -> Any:
    """Return a value in JSON's types, with its secrets in clear and nothing left to the order of a set."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): _to_json_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_json_data, value))
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    if hasattr(value, "get_secret_value"):  # its text would be asterisks
        return _to_json_data(value.get_secret_value())
    if hasattr(value, "model_dump"):
        return _to_json_data(value.model_dump())
    return repr(value) if isinstance(value, bytes) else str(value)


def keyed_digest(key: bytes, value: Any) -> str:
    """Return the HMAC of any data, in hex. The order of a mapping's keys makes no difference."""
    return hmac.digest(key, json.dumps(_to_json_data(value), sort_keys=True).encode(), "sha256").hex()


def fingerprint(key: bytes, address: Address, attribute: str, value: Any) -> str:
    """Return the fingerprint of setting one attribute to an unmasked value."""
    slot = keyed_digest(key, ["slot", address, attribute])[:16]
    if isinstance(value, str) and value == KNOWN_AFTER_APPLY:
        return f"{slot}.{_ANY_VALUE}"
    return f"{slot}.{keyed_digest(key, ['value', address, attribute, value])[:20]}"


def is_among(candidate: str, fingerprints: Collection[str]) -> bool:
    """Return whether ``fingerprints`` has this one, or the one for any value of its attribute."""
    return candidate in fingerprints or f"{candidate.partition('.')[0]}.{_ANY_VALUE}" in fingerprints
