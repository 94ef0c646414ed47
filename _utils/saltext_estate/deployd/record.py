"""What a host remembers. It is not in Salt's cache, since clearing that must not revive a spent grant."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from saltext_estate.core.host import file_io

from .baseline import Baseline
from .config import Agent

# Version 1 has only ``grants`` and ``checkpoint``, which read the same, and ``rejected``, which is not used.
_VERSION = 2


class Record(file_io.StoredRecord):
    """
    The host's ``record.json``.

    ``grants``: digests of every grant seen. ``checkpoint``: the way back, while an upgrade is not confirmed.
    ``baseline``: what was last rolled out. ``changing``: the host has begun to leave that baseline.
    ``sdb_keys``: the keys of ``config.yaml`` that have ever held a value from ``sdb://``.
    """

    def __init__(self, agent: Agent) -> None:
        super().__init__(Path(agent.state_dir, "record.json"), _VERSION)

    def last_baseline(self) -> Baseline | None:
        """Return the baseline that was last recorded, even if the host has begun to leave it."""
        stored = self.get("baseline")
        return Baseline(**stored) if stored else None

    def baseline(self) -> Baseline | None:
        """Return the baseline to repair to. There is none after a change that did not finish."""
        return None if self.get("changing") else self.last_baseline()

    def sdb_keys(self) -> set[str]:
        return set(self.get("sdb_keys", []))

    def add_sdb_keys(self, keys: Collection[str]) -> None:
        """Remember to mask these keys, since an old value is still a secret once pillar has dropped it."""
        if keys:
            self.put(sdb_keys=sorted(self.sdb_keys().union(keys)))
