"""Publishes ordinary Salt jobs from a runner, with a deadline, and accounts for every minion."""

from __future__ import annotations

import glob
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import salt.client
import salt.exceptions
import salt.utils.minions

from .errors import EstateError
from .waiting import Deadline

SILENT = "The minion did not answer."

_ASK_AFTER = 5  # seconds before Salt asks a minion whether it still runs the job
_POLL = 0.01


class Reply(NamedTuple):
    """Either a mapping that the function returned, or why there is none."""

    data: dict[str, Any]
    error: str = ""


def expand(opts: Mapping[str, Any], target: str | list[str], kind: str) -> list[str]:
    """Ids that are spelt out count even without an accepted key, so that none is left out in silence."""
    if kind == "list" or isinstance(target, list):
        return sorted(map(str, target if isinstance(target, list) else str(target).split(",")))
    if kind == "glob" and not glob.has_magic(str(target)):
        return [str(target)]
    found = salt.utils.minions.CkMinions(dict(opts)).check_minions(target, kind, greedy=False)
    return sorted(found["minions"])


class Jobs:
    def __init__(self, opts: Mapping[str, Any], meanwhile: Callable[[], object] = lambda: None) -> None:
        """``meanwhile`` is called again and again while a job runs."""
        self._opts, self._meanwhile = dict(opts), meanwhile

    def run(
        self, minions: Sequence[str], function: str, deadline: Deadline, **arguments: Any
    ) -> dict[str, Reply]:
        """Salt's own timeout starts again while a minion says that it is busy, so the clock is ours."""
        replies: dict[str, Reply] = {}
        late = f"No result after {deadline.seconds:g} s. The job may still run: see saltutil.running."
        missing, wanted = SILENT, set(minions)
        for minion in self._strangers(minions):
            replies[minion] = Reply({}, f"{SILENT} It has no accepted key.")
        for part in self._returns(minions, function, arguments) if len(replies) < len(wanted) else ():
            self._meanwhile()
            if not part:
                time.sleep(_POLL)
            for minion in wanted.intersection(part or ()):
                replies.setdefault(minion, _reply(part[minion]))
            if len(replies) == len(wanted):
                break
            if not deadline.left:
                missing = late
                break
        return {minion: replies.get(minion, Reply({}, missing)) for minion in minions}

    def _strangers(self, minions: Sequence[str]) -> set[str]:
        """A job for none but these would have Salt print to stdout. A syndic has keys of its own."""
        if not minions or self._opts.get("order_masters"):
            return set()
        known = salt.utils.minions.CkMinions(self._opts).check_minions(list(minions), "list")["minions"]
        return set(minions) - set(known)

    def _returns(self, minions: Sequence[str], function: str, arguments: dict[str, Any]) -> Iterator[Any]:
        try:
            with salt.client.get_local_client(mopts=self._opts) as client:
                yield from client.cmd_iter_no_block(
                    list(minions), function, timeout=_ASK_AFTER, tgt_type="list", kwarg=arguments
                )
        except (OSError, salt.exceptions.SaltException) as err:
            raise EstateError(f"{function} could not be published. Is the master running? {err}") from None


def _reply(event: Mapping[str, Any]) -> Reply:
    if "ret" not in event:
        return Reply({}, SILENT)
    if isinstance(event["ret"], dict):
        return Reply(event["ret"])
    if event["ret"] and isinstance(event["ret"], list):  # as from an SLS that does not render
        return Reply({}, "\n".join(map(str, event["ret"])))
    return Reply({}, str(event["ret"]).removeprefix("ERROR: ").strip() or "The minion returned nothing.")
