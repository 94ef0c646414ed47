"""Lets a runner call a handler on minions and get a result from each, with failures returned as data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from saltext_estate.core.errors import EstateError, describe_os_error, log_failure
from saltext_estate.core.waiting import Deadline

from .salt_jobs import JobClient

Arguments = Mapping[str, Any]
Response = dict[str, Any]  # has ``result``, and whatever else of ``Result.to_wire`` applies


def call_minions(
    job_client: JobClient, minions: Sequence[str], function: str, deadline: Deadline, **arguments: Any
) -> dict[str, Response]:
    """Run ``function`` on minions from the master. A minion that does not answer gets a failed response."""
    replies = job_client.run(minions, function, deadline, **arguments)
    return {minion: data or {"result": False, "comment": error} for minion, (data, error) in replies.items()}


def run_handler(handler: Callable[[], Mapping[str, Any]]) -> Response:
    """Call ``handler`` on the minion. An error becomes a failed response, with what had changed by then."""
    try:
        return {"result": True, **handler()}
    except OSError as error:
        log_failure(error)
        return {"result": False, "comment": describe_os_error(error)}
    except EstateError as error:
        log_failure(error)
        return error.to_result().to_wire()
