from types import SimpleNamespace

import pytest

from saltext_estate.core import waiting
from saltext_estate.core.runtime.presence import PresenceTracker


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(waiting, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def given_up_at(clock, answers, min_grace_seconds=0):
    """Return the second at which the host is given up. ``answers`` maps a second to "the job runs"."""
    presence = PresenceTracker(10, min_grace_seconds)
    for clock.now in range(1000):
        if clock.now in answers:
            presence.record_answer("host", answers[clock.now])
        if presence.overdue_minions(["host"]):
            return clock.now
        if presence.is_time_to_ask:
            presence.record_question(["host"])
    return None


@pytest.mark.parametrize(
    ("answers", "second"),
    [
        pytest.param({}, 35, id="dead"),
        pytest.param({6: False, 16: False, 26: False}, 35, id="never got the job"),
        pytest.param({6: True}, 75, id="dies in the job"),
        pytest.param({6: True, 16: False, 26: False, 36: False}, 46, id="restarts in the job"),
        pytest.param({6: False, 16: True}, 85, id="slow to start the job"),
        pytest.param(dict.fromkeys(range(34, 1000, 55), True), None, id="busy"),
    ],
)
def test_when_a_minion_is_given_up(clock, answers, second):
    assert given_up_at(clock, answers) == second


def test_a_minimum_grace_period_extends_the_wait(clock):
    assert given_up_at(clock, {}, min_grace_seconds=120) == 125


def test_a_minion_counts_as_not_answering_only_after_a_full_interval(clock):
    presence = PresenceTracker(10)
    minions = ["dead", "busy"]
    presence.record_question(minions)
    presence.record_answer("busy", True)
    presence.record_question(minions)
    assert not any(map(presence.has_never_answered, minions))
    clock.now = 10
    assert list(filter(presence.has_never_answered, minions)) == ["dead"]
