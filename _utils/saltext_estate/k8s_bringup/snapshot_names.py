"""Names snapshots, on the master and on a controller."""

from __future__ import annotations

from datetime import datetime, timezone


def make_name(reason: str) -> str:
    """Return a name by which snapshots sort in the order of their age."""
    return f"{datetime.now(timezone.utc):%Y%m%dT%H%M%SZ}-{reason}"
