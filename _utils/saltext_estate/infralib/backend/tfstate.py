"""A step's Terraform state, as the bucket has it. ``name`` is the step's with the prefix."""

from __future__ import annotations

from saltext_estate.core import hashing
from saltext_estate.infralib.clouds import Cloud


def read(cloud: Cloud, name: str) -> bytes:
    """Empty, if there is none."""
    stored = cloud.get(cloud.state_key(name))
    return stored.data if stored else b""


def digest(cloud: Cloud, name: str) -> str:
    return hashing.sha256_hex(read(cloud, name))
