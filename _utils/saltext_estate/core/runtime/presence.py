"""Decides whether a minion is busy with a job or gone, from its answers to ``saltutil.find_job``."""

from __future__ import annotations

from collections.abc import Collection

from saltext_estate.core.waiting import Deadline

_FIRST_QUESTION_DELAY = 5  # seconds, by which most jobs have ended

# How many questions in a row a minion may miss, before and after it has reported the job as running.
_MISSES_BEFORE_RUNNING = 3
_MISSES_WHILE_RUNNING = 6


class PresenceTracker:
    """
    Tracks the questions about one job, and each minion's answers.

    ``interval`` is the seconds between two questions. No minion is overdue after less than
    ``min_grace_seconds`` without an answer.
    """

    def __init__(self, interval: float, min_grace_seconds: float = 0) -> None:
        self._interval = interval
        self._min_grace_seconds = min_grace_seconds
        self._next_question = Deadline(min(_FIRST_QUESTION_DELAY, interval))
        self._running_minions: set[str] = set()
        self._answer_deadlines: dict[str, Deadline] = {}

    @property
    def is_time_to_ask(self) -> bool:
        """Whether the next question is due."""
        return not self._next_question.remaining

    def record_question(self, minions: Collection[str]) -> None:
        """Note a question. Call it after publishing, so that a slow master does not count against minions."""
        self._next_question = Deadline(self._interval)
        for minion in minions:
            self._answer_deadlines.setdefault(minion, self._new_grace_period(minion))

    def record_answer(self, minion: str, running: bool) -> None:
        """
        Note whether a minion says that the job is running.

        A "no" is not yet a failure: the job may be about to start, or its return may be on its way.
        """
        if running:
            self._running_minions.add(minion)
            self._answer_deadlines.pop(minion, None)
        elif minion in self._running_minions:
            self._running_minions.remove(minion)
            self._answer_deadlines[minion] = self._new_grace_period(minion)

    def _new_grace_period(self, minion: str) -> Deadline:
        misses = _MISSES_WHILE_RUNNING if minion in self._running_minions else _MISSES_BEFORE_RUNNING
        return Deadline(max(self._min_grace_seconds, self._interval * misses))

    def overdue_minions(self, minions: Collection[str]) -> list[str]:
        """Return those of ``minions`` that have not reported the job as running within their grace period."""
        deadlines = self._answer_deadlines
        return [minion for minion in minions if minion in deadlines and not deadlines[minion].remaining]

    def has_never_answered(self, minion: str) -> bool:
        """Return whether a minion has had a full interval to report the job as running, and has not."""
        deadline = self._answer_deadlines.get(minion)
        if deadline is None or minion in self._running_minions:
            return False
        return deadline.elapsed >= self._interval
