"""Reads the steps' Terraform state files from the bucket. Only Terraform itself writes them."""

from __future__ import annotations

import json
import re
from contextlib import suppress

from saltext_estate.core import hashing
from saltext_estate.infralib.clouds import Cloud


def read_state(cloud: Cloud, prefixed_step: str) -> bytes:
    """Return a step's state file, or empty bytes if it has none."""
    stored = cloud.get(cloud.state_key(prefixed_step))
    return stored.data if stored else b""


def read_digest(cloud: Cloud, prefixed_step: str) -> str:
    """Return a digest of a step's state file, to tell later whether the state has changed."""
    return hashing.sha256_hex(read_state(cloud, prefixed_step))


def list_steps_with_resources(cloud: Cloud, prefix: str) -> list[str]:
    """Return the steps, configured or not, whose state has resources. An unreadable state counts too."""
    step_names = []
    for key in cloud.list_objects(f"{prefix}-"):
        stored = cloud.get(key) if re.search(r"\.tfstate$", key) else None
        if not stored:
            continue
        is_empty = False
        with suppress(ValueError, LookupError, TypeError):
            is_empty = all(resource["mode"] == "data" for resource in json.loads(stored.data)["resources"])
        if not is_empty:
            step_names.append(key.partition("/")[0].removeprefix(f"{prefix}-"))
    return step_names
