"""Publishes ordinary Salt jobs from a runner, with a deadline, and accounts for every minion."""

from __future__ import annotations

import glob
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import salt.client
import salt.exceptions
import salt.utils.jid
import salt.utils.minions

from saltext_estate.core.errors import EstateError
from saltext_estate.core.output import progress
from saltext_estate.core.waiting import Deadline

from .presence import PresenceTracker

NO_ANSWER = "The minion did not answer."

_PUBLISH = 30  # seconds. Salt 3006 has no publish_timeout.
_POLL = 0.01


class Reply(NamedTuple):
    """Either a mapping that the function returned, or why there is none."""

    data: dict[str, Any]
    error: str = ""


def expand_target(opts: Mapping[str, Any], target: str | list[str], kind: str) -> list[str]:
    """Ids that are spelt out count even without an accepted key, so that none is left out in silence."""
    if kind == "list" or isinstance(target, list):
        return sorted(map(str, target if isinstance(target, list) else str(target).split(",")))
    if kind == "glob" and not glob.has_magic(str(target)):
        return [str(target)]
    found = salt.utils.minions.CkMinions(dict(opts)).check_minions(target, kind, greedy=False)
    return sorted(found["minions"])


class JobClient:
    def __init__(
        self, opts: Mapping[str, Any], meanwhile: Callable[[], object] = lambda: None, patience: float = 0
    ) -> None:
        """``meanwhile`` is called again and again while a job runs. ``patience`` is that of ``Presence``."""
        self._opts, self._meanwhile, self._patience = dict(opts), meanwhile, patience

    def run(
        self, minions: Sequence[str], function: str, deadline: Deadline, **arguments: Any
    ) -> dict[str, Reply]:
        replies = dict.fromkeys(self._strangers(minions), Reply({}, f"{NO_ANSWER} It has no accepted key."))
        if due := set(minions) - set(replies):
            try:
                with salt.client.get_local_client(mopts=self._opts) as client:
                    jid = self._publish(client, sorted(due), function, kwarg=arguments, listen=True)
                    replies.update(self._follow(client, jid, due, deadline))
            except (OSError, salt.exceptions.SaltException) as err:
                raise EstateError(
                    f"{function} could not be published. Is the master running? {err}".rstrip()
                ) from None
        return {minion: replies[minion] for minion in minions}

    def _strangers(self, minions: Sequence[str]) -> set[str]:
        """A job for none but these would have Salt print to stdout. A syndic has keys of its own."""
        if not minions or self._opts.get("order_masters"):
            return set()
        known = salt.utils.minions.CkMinions(self._opts).check_minions(list(minions), "list")["minions"]
        return set(minions) - set(known)

    def _publish(self, client: Any, minions: list[str], function: str, **more: Any) -> str:
        """Salt sends the request again if the master is slow. Under one id, a minion runs it only once."""
        if not progress.bus_is_up(self._opts):
            raise ConnectionRefusedError
        jid, timeout = salt.utils.jid.gen_jid(self._opts), self._opts.get("publish_timeout", _PUBLISH)
        client.run_job(minions, function, tgt_type="list", jid=jid, timeout=timeout, **more)
        return str(jid)

    def _follow(
        self, client: Any, jid: str, due: set[str], deadline: Deadline
    ) -> Iterator[tuple[str, Reply]]:
        """
        Salt's own loop has no deadline, and gives up on a minion that is late with a single answer to
        ``saltutil.find_job``, though its job goes on.
        """
        presence, questions = PresenceTracker(self._opts["gather_job_timeout"], self._patience), set()
        events = client.get_returns_no_block("", "startswith")
        while due and deadline.remaining:
            self._meanwhile()
            if event := next(events):
                job, _, minion = event["tag"].removeprefix("salt/job/").partition("/ret/")
                if minion in due and job == jid:
                    due.remove(minion)
                    yield minion, _reply(event["data"].get("return"))
                elif minion in due and job in questions:
                    answer = event["data"].get("return")
                    presence.record_answer(minion, running=isinstance(answer, dict) and bool(answer))
                continue  # an answer that waits further down the bus is not late
            for minion in presence.overdue_minions(due):
                due.remove(minion)
                yield minion, Reply({}, NO_ANSWER)
            if presence.is_time_to_ask:
                if known := sorted(due - self._strangers(list(due))):
                    questions.add(self._publish(client, known, "saltutil.find_job", arg=[jid]))
                presence.record_question(due)
            time.sleep(_POLL)
        late = f"No result after {deadline.seconds:g} s. The job may still run: see saltutil.running."
        for minion in due:
            yield minion, Reply({}, NO_ANSWER if presence.has_never_answered(minion) else late)


def _reply(returned: Any) -> Reply:
    if isinstance(returned, dict):
        return Reply(returned)
    if returned and isinstance(returned, list):  # as from an SLS that does not render
        return Reply({}, "\n".join(map(str, returned)))
    return Reply({}, str(returned).removeprefix("ERROR: ").strip() or "The minion returned nothing.")
