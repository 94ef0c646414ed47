"""Waits on the master for new minions to answer. A key is accepted only if its VM vouches for it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import salt.key
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from saltext_estate.core.runtime import salt_jobs
from saltext_estate.core.waiting import Deadline, retry

_ASK, _ASK_NEWCOMER = 20, 3  # seconds for one round

# For a minion id: the public key that its VM holds, or else why that is not known.
Voucher = Callable[[str], tuple[str | None, str]]


class _Silent(Exception):
    pass


def _is_same(one: str, other: str) -> bool:
    with suppress(ValueError):
        return bool(load_pem_public_key(one.encode()) == load_pem_public_key(other.encode()))
    return False


class MinionWaiter:
    def __init__(
        self, opts: Mapping[str, Any], vouch: Voucher, say: Callable[[str], None], dry: bool
    ) -> None:
        self._opts, self._vouch, self._say, self._dry = dict(opts), vouch, say, dry
        self._said: set[str] = set()
        self.accepted: list[str] = []

    def _why_unaccepted(self, keys: Any, minion: str) -> str:
        """Nothing, once its key is accepted."""
        states = {state for state, names in keys.list_keys().items() if minion in names}
        if "minions_denied" in states:
            return "the master has another key under this id. If its VM is new, use salt-key -d."
        if "minions" in states:
            return ""
        if "minions_pre" not in states:
            return "its key was rejected." if states else "it has not offered a key."
        own, reason = self._vouch(minion)
        # Read last, so that as little time as can be lies between the comparison and the acceptance.
        if own and _is_same(own, keys.key_str(minion)["minions_pre"][minion]):
            if not self._dry:
                keys.accept(match_dict={"minions_pre": [minion]})
            self.accepted.append(minion)
            self._say(f"{minion}: accepted its key, which is the one in its VM")
            return ""
        mark = keys.finger(minion, self._opts["hash_type"])["minions_pre"][minion]
        reason = "it is NOT the one in its VM" if own else reason
        return f"its key {mark} waits, and {reason}. Verify it, then use salt-key -a {minion}."

    def _look(self, waiting: dict[str, str]) -> None:
        before = len(self.accepted)
        with salt.key.get_key(self._opts) as keys:
            waiting.update({minion: self._why_unaccepted(keys, minion) for minion in waiting})
        for minion in self.accepted if self._dry else ():  # it cannot answer yet
            del waiting[minion]
        known = [minion for minion, reason in waiting.items() if not reason]
        # One that has just been accepted may well miss this job, and is then asked again.
        seconds = _ASK_NEWCOMER if len(self.accepted) > before and not self._dry else _ASK
        for minion, reply in (
            salt_jobs.JobClient(self._opts).run(known, "test.arg", Deadline(seconds)).items()
        ):
            if reply.error:
                waiting[minion] = "it does not answer."
            else:
                del waiting[minion]
        for line in (f"{minion}: waiting, as {reason}" for minion, reason in waiting.items()):
            if line not in self._said:
                self._said.add(line)
                self._say(line)
        if waiting:
            raise _Silent

    def call(self, minions: list[str], deadline: Deadline) -> dict[str, str]:
        """Those that have not answered, each with why."""
        waiting = dict.fromkeys(minions, "")
        with suppress(_Silent):
            retry(lambda: self._look(waiting), _Silent, deadline, longest_pause=3)
        return waiting
