"""Retries end at their deadline, and are logged."""

from unittest.mock import Mock, sentinel

import pytest

from saltext_estate.core.errors import DeadlineError, EstateError, TransientError
from saltext_estate.core.waiting import Deadline, passes_within, retry_until


def test_each_retry_is_logged_without_the_errors_text(debug_log):
    attempt = Mock(side_effect=[TransientError("it printed s3cret"), KeyError("s3cret"), "result"])
    assert retry_until(Deadline(60), attempt, also_on=(KeyError,), longest_pause=0) == "result"
    first, second = debug_log.messages
    assert first.startswith("Attempt 1 failed, retrying in ")
    assert " s: TransientError [at " in first
    assert second.startswith("Attempt 2 failed, retrying in ")
    assert " s: KeyError [at " in second
    assert "s3cret" not in debug_log.text


def test_an_outer_retry_does_not_repeat_an_inner_one_that_gave_up():
    attempt = Mock(side_effect=TransientError("Not ready.", changes=[sentinel.change]))
    with pytest.raises(DeadlineError, match=r"^Not ready\.$") as caught:
        retry_until(Deadline(60), lambda: retry_until(Deadline(0), attempt))
    assert attempt.call_count == 1
    assert caught.value.changes == [sentinel.change]


def test_any_other_error_is_raised_at_once():
    attempt = Mock(side_effect=[EstateError("No."), "result"])
    with pytest.raises(EstateError, match="No"):
        retry_until(Deadline(60), attempt)


def test_an_error_of_also_on_is_raised_unchanged_at_the_deadline():
    with pytest.raises(KeyError):
        retry_until(Deadline(0), Mock(side_effect=KeyError), also_on=(KeyError,))


@pytest.mark.parametrize(("tries", "passes"), [(2, False), (3, True)])
def test_a_check_gets_a_number_of_tries(tries, passes):
    assert passes_within(Mock(side_effect=[False, False, True]), tries, 0) is passes
