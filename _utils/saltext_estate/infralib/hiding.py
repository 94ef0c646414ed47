"""Keeps the secrets that a job has met out of whatever it returns."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any

from ..core import diff, secrets

_SHORTEST, _SHORTEST_PART = 4, 8  # masking every "1" would leave no message


def forms(values: Iterable[Any]) -> set[str]:
    """With the ways in which a program may quote each: escaped, by line or by item."""
    found = set()
    for text in (leaf for value in values for _, leaf in diff.leaves([value]) if isinstance(leaf, str)):
        found |= {text, json.dumps(text, ensure_ascii=False)[1:-1]} if len(text) >= _SHORTEST else set()
        found |= {part for part in re.split(r'\s*\n\s*|"', text) if len(part) >= _SHORTEST_PART}
    return found


def scrubbed(value: Any, hidden: set[str]) -> Any:
    if isinstance(value, dict):
        # A resource's address or an attribute's path may hold one too, while a plain key is ours.
        return {
            key if str(key).isidentifier() else scrubbed(key, hidden): scrubbed(item, hidden)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [scrubbed(item, hidden) for item in value]
    return secrets.scrub(value, hidden) if isinstance(value, str) else value
