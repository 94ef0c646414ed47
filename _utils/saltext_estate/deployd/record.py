"""
What a deployd host stores between runs.

The file is outside Salt's cache, because clearing that cache must not make a spent grant look new.
"""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from saltext_estate.core.host import file_io

from .baseline import Baseline
from .config import AgentSettings

# Version 1 has only ``grants`` and ``checkpoint``, which mean the same, and ``rejected``, which is ignored.
_FORMAT_VERSION = 2


class HostRecord(file_io.StoredRecord):
    """
    The host's ``record.json``, which has these keys.

    - ``grants``: the digest of every grant that the host has been given.
    - ``checkpoint``: what to roll back to, until an upgrade is confirmed.
    - ``baseline``: what was last rolled out.
    - ``changing``: true once a change has begun, until the new baseline is recorded.
    - ``installing``: during a change that includes the package, the ``missing_files`` before it.
    - ``tick_due``: on a host in no wave, true from a change until the tick that follows it.
    - ``sdb_keys``: the keys of ``config.yaml`` that have ever had a value from ``sdb://``.
    """

    def __init__(self, agent: AgentSettings) -> None:
        super().__init__(Path(agent.state_dir, "record.json"), _FORMAT_VERSION)

    def last_baseline(self) -> Baseline | None:
        """Return the baseline that was last recorded, even if a change has begun since."""
        stored = self.get("baseline")
        return Baseline(**stored) if stored else None

    def baseline(self) -> Baseline | None:
        """Return the baseline to repair the host to. There is none after a change that did not finish."""
        return None if self.get("changing") else self.last_baseline()

    def sdb_keys(self) -> set[str]:
        """Return the keys of ``config.yaml`` whose values must be masked because they came from sdb."""
        return set(self.get("sdb_keys", []))

    def add_sdb_keys(self, keys: Collection[str]) -> None:
        """Remember to mask these keys, since an old value is still a secret once pillar has dropped it."""
        if keys:
            self.put(sdb_keys=sorted(self.sdb_keys().union(keys)))
