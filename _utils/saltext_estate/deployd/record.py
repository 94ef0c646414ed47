"""What a host remembers. It is not in Salt's cache, since clearing that must not revive a spent grant."""

from __future__ import annotations

from pathlib import Path

from ..core import records
from .config import Agent

_VERSION = 1


class Record(records.Record):
    """
    ``grants``: digests of every grant seen. ``rejected``: the goal that was last rolled back.
    ``checkpoint``: the way back, while an upgrade is not confirmed.
    """

    def __init__(self, agent: Agent) -> None:
        super().__init__(Path(agent.state_dir, "record.json"), _VERSION)
