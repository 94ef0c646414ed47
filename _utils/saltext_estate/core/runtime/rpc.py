"""The parts of a runner's work that minions do: how each is asked for, and how it is answered."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from saltext_estate.core.errors import EstateError, InputError, describe_os_error
from saltext_estate.core.waiting import Deadline

from .salt_jobs import JobClient

Arguments = Mapping[str, Any]
Response = dict[str, Any]  # with ``result``, and if that is false with ``comment``


def call_minions(
    runner: JobClient, minions: Sequence[str], function: str, deadline: Deadline, **arguments: Any
) -> dict[str, Response]:
    """On the master. A minion that gives no answer has failed."""
    replies = runner.run(minions, function, deadline, **arguments)
    return {minion: data or {"result": False, "comment": error} for minion, (data, error) in replies.items()}


def run_handler(work: Callable[[], Mapping[str, Any]]) -> Response:
    """On the minion. A failure is an answer too, with what had changed by then."""
    try:
        return {"result": True, **work()}
    except OSError as err:
        return {"result": False, "comment": describe_os_error(err)}
    except EstateError as err:
        invalid = isinstance(err, InputError)
        return {"result": False, "comment": str(err), "changes": err.changes, "invalid": invalid}
