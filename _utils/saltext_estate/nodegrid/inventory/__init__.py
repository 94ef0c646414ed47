"""Devices from a CSV or YAML file, or from NetBox, as an external pillar."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def ids(opts: Mapping[str, Any]) -> list[str]:
    return []
