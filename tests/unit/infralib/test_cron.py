"""A config's ``update_cron`` is in UTC, and Salt's scheduler is in local time."""

from datetime import datetime, timedelta, timezone

import pytest

from saltext_estate.infralib.config import cron

MONDAY_AT_FOUR = datetime(2027, 1, 4, 4, 0, 2, tzinfo=timezone.utc)


@pytest.mark.parametrize(
    ("on_aws", "standard"),
    [
        ("0 4 ? * MON *", "0 4 * * MON"),
        ("0 4 ? * 2-6 *", "0 4 * * 1-5"),
        ("30 4 ? * 1,7 *", "30 4 * * 0,6"),
        ("0 4 ? * 3#2 *", "0 4 * * 2#2"),
        ("0 4 ? * 6L *", "0 4 * * L5"),
        ("0 4 L * ? *", "0 4 L * *"),
    ],
)
def test_aws_counts_sunday_as_the_first_day(on_aws, standard):
    assert cron.to_standard(cron.check(on_aws)) == standard


@pytest.mark.parametrize("expression", ["weekly", "0 4 * *", "0 25 * * *", "0 4 ? * MON 2030", "0 4 30 2 *"])
def test_a_bad_expression_is_refused(expression):
    with pytest.raises(ValueError, match=r"cron expression|the year"):
        cron.check(expression)


@pytest.mark.parametrize(
    ("offset", "expected"), [(timedelta(hours=-8), "0,45 * * * *"), (timedelta(hours=5.5), "15,30 * * * *")]
)
def test_the_scheduler_asks_at_the_right_minutes_of_every_local_hour(offset, expected):
    assert cron.to_hourly("0,45 4 * * 1", offset) == expected


@pytest.mark.parametrize("expression", ["0 4 * * 1", "0 4 ? * 2 *", "0,58 4 * * 1"])
def test_one_hour_of_the_week_is_due(expression):
    hours = [
        hour for hour in range(7 * 24) if cron.is_due(expression, MONDAY_AT_FOUR + timedelta(hours=hour))
    ]
    assert hours == [0]
