"""Publishes ordinary Salt jobs from a runner, with a deadline, and returns a reply for every minion."""

from __future__ import annotations

import glob
import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import salt.client
import salt.exceptions
import salt.utils.jid
import salt.utils.minions

from saltext_estate.core.errors import EstateError
from saltext_estate.core.output import progress
from saltext_estate.core.waiting import Deadline

from .presence import PresenceTracker

log = logging.getLogger(__name__)

NO_ANSWER = "The minion did not answer."
MAY_STILL_RUN = "The job may still run: see saltutil.running."

_DEFAULT_PUBLISH_TIMEOUT = 30  # seconds. Salt 3006 has no publish_timeout.
_POLL_INTERVAL = 0.01  # seconds
_PINGS_PER_TIMEOUT = 3  # a minion that is just connecting misses the first
_SKIPPED_OPTION = "_estate_skipped_minions"


class Reply(NamedTuple):
    """The mapping that a function returned on a minion, or the ``error`` that says why there is none."""

    data: dict[str, Any]
    error: str = ""


def expand_target(opts: Mapping[str, Any], target: str | list[str], tgt_type: str) -> list[str]:
    """
    Return the sorted minion ids that a target matches.

    An id that is written out counts even without an accepted key, so that it fails instead of being skipped.
    """
    if tgt_type == "list" or isinstance(target, list):
        return sorted(map(str, target if isinstance(target, list) else str(target).split(",")))
    if tgt_type == "glob" and not glob.has_magic(str(target)):
        return [str(target)]
    matches = salt.utils.minions.CkMinions(dict(opts)).check_minions(target, tgt_type, greedy=False)
    return sorted(matches["minions"])


def with_skipped_minions(opts: Mapping[str, Any], minions: Collection[str]) -> dict[str, Any]:
    """Return options with which a ``JobClient`` sends these minions no job, and fails them at once."""
    return {**opts, _SKIPPED_OPTION: sorted(minions)}


class JobClient:
    """
    Runs execution functions on minions, and waits for their returns.

    ``on_poll`` is called again and again while a job runs. A minion that stops answering is waited for
    at least ``min_grace_seconds``.
    """

    def __init__(
        self,
        opts: Mapping[str, Any],
        on_poll: Callable[[], object] = lambda: None,
        min_grace_seconds: float = 0,
    ) -> None:
        self._opts = dict(opts)
        self._on_poll = on_poll
        self._min_grace_seconds = min_grace_seconds

    def run(
        self, minions: Sequence[str], function: str, deadline: Deadline, **arguments: Any
    ) -> dict[str, Reply]:
        """Run ``function`` as one job, and return a reply for each of ``minions``, in their order."""
        without_key = self._minions_without_key(minions)
        if without_key:
            log.debug("Not sending %s to %s: no accepted key", function, sorted(without_key))
        replies = dict.fromkeys(self._opts.get(_SKIPPED_OPTION, ()), Reply({}, NO_ANSWER))
        replies |= dict.fromkeys(without_key, Reply({}, f"{NO_ANSWER} It has no accepted key."))
        targets = set(minions) - set(replies)
        if targets:
            with self._open_client(function) as client:
                jid = self._publish(client, sorted(targets), function, kwarg=arguments, listen=True)
                replies.update(self._collect_replies(client, jid, targets, deadline))
        return {minion: replies[minion] for minion in minions}

    def find_silent(self, minions: Collection[str]) -> set[str]:
        """
        Ping minions with an accepted key, and return those that do not answer within ``gather_job_timeout``.

        That time starts again with each answer, since a master may be slow to take in those of a large fleet.
        """
        pending = set(minions)
        if not pending:
            return pending
        timeout = self._opts["gather_job_timeout"]
        with self._open_client("test.ping") as client:
            jids = {self._publish(client, sorted(pending), "test.ping", listen=True)}
            deadline = Deadline(timeout)
            next_ping = Deadline(timeout / _PINGS_PER_TIMEOUT)
            events = client.get_returns_no_block("", "startswith")
            while pending:
                event = next(events)
                if event:
                    event_jid, minion = _parse_return_tag(event["tag"])
                    if minion in pending and event_jid in jids:
                        pending.remove(minion)
                        deadline = Deadline(timeout)
                        next_ping = Deadline(timeout / _PINGS_PER_TIMEOUT)
                elif not deadline.remaining:
                    log.debug("No answer to a ping within %g s from %s", timeout, sorted(pending))
                    break
                elif not next_ping.remaining:
                    jids.add(self._publish(client, sorted(pending), "test.ping"))
                    next_ping = Deadline(timeout / _PINGS_PER_TIMEOUT)
                else:
                    time.sleep(_POLL_INTERVAL)
        return pending

    @contextmanager
    def _open_client(self, function: str) -> Iterator[Any]:
        """Yield Salt's client for publishing ``function``. Raises EstateError if the master is not there."""
        try:
            with salt.client.get_local_client(mopts=self._opts) as client:
                yield client
        except (OSError, salt.exceptions.SaltException) as error:
            message = f"{function} could not be published. Is the master running? {error}"
            raise EstateError(message.rstrip()) from error

    def _minions_without_key(self, minions: Sequence[str]) -> set[str]:
        """
        Return the minions without an accepted key. Salt prints to stdout if a job targets only those.

        With syndics, the keys are theirs, so every minion is assumed to have one.
        """
        if not minions or self._opts.get("order_masters"):
            return set()
        accepted = salt.utils.minions.CkMinions(self._opts).check_minions(list(minions), "list")["minions"]
        return set(minions) - set(accepted)

    def _publish(self, client: Any, minions: list[str], function: str, **job_options: Any) -> str:
        """
        Publish a job, and return its id.

        Salt sends the request again if the master is slow. With an id of our own, a minion runs it only once.
        """
        if not progress.bus_is_up(self._opts):
            raise ConnectionRefusedError
        jid = salt.utils.jid.gen_jid(self._opts)
        timeout = self._opts.get("publish_timeout", _DEFAULT_PUBLISH_TIMEOUT)
        argument_names = sorted(job_options.get("kwarg", ()))
        log.debug("Job %s: publishing %s to %s, with arguments %s", jid, function, minions, argument_names)
        client.run_job(minions, function, tgt_type="list", jid=jid, timeout=timeout, **job_options)
        return str(jid)

    def _collect_replies(
        self, client: Any, jid: str, minions: set[str], deadline: Deadline
    ) -> Iterator[tuple[str, Reply]]:
        """
        Yield each minion's reply as it returns, goes silent or reaches the deadline.

        Salt's own loop has no deadline, and gives up on a minion that is late with a single answer to
        ``saltutil.find_job``, although its job goes on.
        """
        pending = set(minions)
        presence = PresenceTracker(self._opts["gather_job_timeout"], self._min_grace_seconds)
        find_job_jids = set()
        events = client.get_returns_no_block("", "startswith")
        while pending and deadline.remaining:
            self._on_poll()
            event = next(events)
            if event:
                event_jid, minion = _parse_return_tag(event["tag"])
                if minion in pending and event_jid == jid:
                    pending.remove(minion)
                    reply = _to_reply(event["data"].get("return"))
                    log.debug("Job %s: %s returned %s", jid, minion, "an error" if reply.error else "data")
                    yield minion, reply
                elif minion in pending and event_jid in find_job_jids:
                    job_info = event["data"].get("return")
                    presence.record_answer(minion, running=isinstance(job_info, dict) and bool(job_info))
                continue  # read every queued event first: an answer among them is not late
            for minion in presence.overdue_minions(pending):
                pending.remove(minion)
                log.debug("Job %s: giving up on %s, which has not reported it as running", jid, minion)
                yield minion, Reply({}, NO_ANSWER)
            if presence.is_time_to_ask:
                reachable = sorted(pending - self._minions_without_key(list(pending)))
                if reachable:
                    find_job_jids.add(self._publish(client, reachable, "saltutil.find_job", arg=[jid]))
                presence.record_question(pending)
            time.sleep(_POLL_INTERVAL)
        too_slow = f"No result after {deadline.seconds:g} s. {MAY_STILL_RUN}"
        for minion in pending:
            log.debug("Job %s: %s has not returned by the deadline of %g s", jid, minion, deadline.seconds)
            yield minion, Reply({}, NO_ANSWER if presence.has_never_answered(minion) else too_slow)


def _parse_return_tag(tag: str) -> tuple[str, str]:
    """Return the job id and the minion in the tag of a return. For any other event, the minion is empty."""
    jid, _, minion = tag.removeprefix("salt/job/").partition("/ret/")
    return jid, minion


def _to_reply(returned: Any) -> Reply:
    """Wrap a function's return. Anything but a mapping is how Salt reports an error."""
    if isinstance(returned, dict):
        return Reply(returned)
    if returned and isinstance(returned, list):  # as from an SLS that does not render
        return Reply({}, "\n".join(map(str, returned)))
    return Reply({}, str(returned).removeprefix("ERROR: ").strip() or "The minion returned nothing.")
