"""Reads the config's ``update_cron``, which is in UTC, for Salt's scheduler, which knows only local time."""

from __future__ import annotations

import re
from datetime import datetime, timedelta

_AWS_FIELD_COUNT = 6


def to_standard(expression: str) -> str:
    """Return an expression with five fields. That of AWS has a year too, and counts Sunday as day 1."""
    fields = expression.split()
    if len(fields) != _AWS_FIELD_COUNT:
        return " ".join(fields)
    *times, weekdays, year = ("*" if field == "?" else field for field in fields)
    if year != "*":
        raise ValueError("the sixth field, the year, must be *.")
    weekdays = re.sub(r"(?<![/#\d])\d+", lambda match: str(int(match[0]) - 1), weekdays)
    weekdays = "6" if weekdays == "L" else re.sub(r"(\d)L", r"L\1", weekdays)
    return " ".join([*times, weekdays])


def check(expression: str) -> str:
    """Return ``expression``, or raise ValueError if it is not valid."""
    from croniter import croniter  # few configs need it

    standard = to_standard(expression)
    if len(standard.split()) != _AWS_FIELD_COUNT - 1 or not croniter.is_valid(standard):
        raise ValueError("need a cron expression such as 0 4 * * 1, or 0 4 ? * MON * as on AWS.")
    try:
        croniter(standard).get_next()
    except ValueError:
        raise ValueError("this cron expression names a day that never comes.") from None
    return expression


def to_hourly(expression: str, utc_offset: timedelta) -> str:
    """Return a local expression for each hour's minutes that can be due. Summer time shifts only hours."""
    from croniter import croniter

    minutes = croniter(to_standard(expression)).expanded[0]
    if minutes == ["*"]:
        return "* * * * *"
    shift = utc_offset // timedelta(minutes=1)
    return f"{','.join(map(str, sorted((int(minute) + shift) % 60 for minute in minutes)))} * * * *"


def is_due(expression: str, utc_now: datetime) -> bool:
    """Return whether the expression names the minute for which the scheduler has just started a job."""
    from croniter import croniter

    started_at = croniter(to_hourly(expression, timedelta()), utc_now).get_prev(datetime)
    return bool(croniter.match(to_standard(expression), started_at))
