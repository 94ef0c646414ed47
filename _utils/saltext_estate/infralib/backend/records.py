"""Reads and writes the pack's own versioned JSON documents in the bucket."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from saltext_estate.core.errors import EstateError
from saltext_estate.infralib.clouds import Cloud


def damaged(cloud: Cloud, key: str) -> EstateError:
    return EstateError(f"{cloud.bucket}/{key} is damaged. Delete it.")


def read(cloud: Cloud, key: str, version: int) -> dict[str, Any] | None:
    """Return a document, or ``None`` if there is none. A damaged or newer one is refused."""
    stored = cloud.get(key)
    if not stored:
        return None
    try:
        content = dict(json.loads(stored.data))
        is_later = content.pop("version") > version
    except (ValueError, LookupError, TypeError):
        raise damaged(cloud, key) from None
    if is_later:
        raise EstateError(f"{cloud.bucket}/{key} was written by a later saltext-estate. Upgrade this minion.")
    return content


def write(cloud: Cloud, key: str, version: int, content: Mapping[str, Any]) -> None:
    cloud.put(key, json.dumps({"version": version, **content}, indent=1).encode())
