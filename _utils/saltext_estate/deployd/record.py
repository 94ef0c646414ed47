"""What a host remembers. It is not in Salt's cache, since clearing that must not revive a spent grant."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..core import files
from .config import Agent

_VERSION = 1


class Record:
    """
    ``grants``: digests of every grant seen. ``rejected``: the goal that was last rolled back.
    ``checkpoint``: the way back, while an upgrade is not confirmed.
    """

    def __init__(self, agent: Agent) -> None:
        self._path = Path(agent.state_dir, "record.json")

    def get(self, key: str) -> Any:
        return files.read_document(self._path, _VERSION).get(key)

    def put(self, **values: Any) -> None:
        before = files.read_document(self._path, _VERSION)
        if any(before.get(key) != value for key, value in values.items()):
            files.write_document(self._path, _VERSION, before | values)
