"""Tells a minion that is busy with a job from one that has gone, by its answers to ``saltutil.find_job``."""

from __future__ import annotations

from collections.abc import Collection

from saltext_estate.core.waiting import Deadline

_ASK_AFTER = 5  # seconds, by which most jobs have ended

# How many questions in a row a minion may miss: one that has not shown the job, and one that has.
_UNSEEN, _SEEN = 3, 6


class PresenceTracker:
    def __init__(self, period: float, patience: float = 0) -> None:
        """In seconds: between two questions, and for which a minion may be silent in any case."""
        self._period, self._patience = period, patience
        self._next = Deadline(min(_ASK_AFTER, period))
        self._seen: set[str] = set()
        self._owed: dict[str, Deadline] = {}

    @property
    def is_time_to_ask(self) -> bool:
        return not self._next.remaining

    def record_question(self, minions: Collection[str]) -> None:
        """Once the question is out, so that a slow master does not count against them."""
        self._next = Deadline(self._period)
        for minion in minions:
            self._owed.setdefault(minion, self._grace(minion))

    def record_answer(self, minion: str, running: bool) -> None:
        """A job that is not running may be about to start, or its return may be on its way."""
        if running:
            self._seen.add(minion)
            self._owed.pop(minion, None)
        elif minion in self._seen:
            self._seen.remove(minion)
            self._owed[minion] = self._grace(minion)

    def _grace(self, minion: str) -> Deadline:
        return Deadline(max(self._patience, self._period * (_SEEN if minion in self._seen else _UNSEEN)))

    def overdue_minions(self, minions: Collection[str]) -> list[str]:
        return [one for one in minions if one in self._owed and not self._owed[one].remaining]

    def has_never_answered(self, minion: str) -> bool:
        """Whether it has had time to show the job, and has not."""
        owed = self._owed.get(minion)
        return minion not in self._seen and owed is not None and owed.elapsed >= self._period
