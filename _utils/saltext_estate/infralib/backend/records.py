"""Reads and writes the versioned JSON documents under ``saltext-estate/`` in the bucket."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from saltext_estate.core.errors import EstateError
from saltext_estate.infralib.clouds import Cloud


def make_damaged_error(cloud: Cloud, key: str) -> EstateError:
    """Return the error to raise for an object in the bucket that cannot be parsed."""
    return EstateError(f"{cloud.bucket}/{key} is damaged. Delete it.")


def read_record(cloud: Cloud, key: str, version: int) -> dict[str, Any] | None:
    """Return a document, or None if there is none. A damaged one, or one above ``version``, is an error."""
    stored = cloud.get(key)
    if not stored:
        return None
    try:
        content = dict(json.loads(stored.data))
        is_newer_format = content.pop("version") > version
    except (ValueError, LookupError, TypeError) as error:
        raise make_damaged_error(cloud, key) from error
    if is_newer_format:
        raise EstateError(f"{cloud.bucket}/{key} was written by a later saltext-estate. Upgrade this minion.")
    return content


def write_record(cloud: Cloud, key: str, version: int, content: Mapping[str, Any]) -> None:
    """Store a document together with the version of its format."""
    cloud.put(key, json.dumps({"version": version, **content}, indent=1).encode())
