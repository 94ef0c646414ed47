"""The parts of a runner's work that minions do: how each is asked for, and how it is answered."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .errors import EstateError, InputError, explained
from .jobs import Jobs
from .waiting import Deadline

Given = Mapping[str, Any]
Answer = dict[str, Any]  # with ``result``, and if that is false with ``comment``


def ask(
    runner: Jobs, minions: Sequence[str], function: str, deadline: Deadline, **arguments: Any
) -> dict[str, Answer]:
    """On the master. A minion that gives no answer has failed."""
    replies = runner.run(minions, function, deadline, **arguments)
    return {minion: data or {"result": False, "comment": error} for minion, (data, error) in replies.items()}


def answer(work: Callable[[], Mapping[str, Any]]) -> Answer:
    """On the minion. A failure is an answer too, with what had changed by then."""
    try:
        return {"result": True, **work()}
    except OSError as err:
        return {"result": False, "comment": explained(err)}
    except EstateError as err:
        invalid = isinstance(err, InputError)
        return {"result": False, "comment": str(err), "changes": err.changes, "invalid": invalid}
