"""Waits on the master until new minions answer. A key is accepted only if the node's VM holds it too."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import salt.key
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from saltext_estate.core.errors import DeadlineError, TransientError
from saltext_estate.core.runtime import salt_jobs
from saltext_estate.core.waiting import Deadline, retry_until

log = logging.getLogger(__name__)

_PING_SECONDS = 20
# A minion that has just been accepted often misses the first ping, so that round is kept short.
_PING_SECONDS_AFTER_ACCEPTING = 3

# Takes a minion id. Returns the public key inside its VM, or None, and the reason to give for None.
VmKeyReader = Callable[[str], tuple[str | None, str]]
# Takes a minion id and the write that accepts its key. Makes that write, unless this is a dry run.
KeyAcceptor = Callable[[str, Callable[[], object]], None]


def _is_same_key(first_pem: str, second_pem: str) -> bool:
    with suppress(ValueError):
        return bool(load_pem_public_key(first_pem.encode()) == load_pem_public_key(second_pem.encode()))
    return False


class MinionWaiter:
    """Accepts verified minion keys, and pings the minions. In a dry run it accepts nothing."""

    def __init__(
        self,
        opts: Mapping[str, Any],
        read_vm_key: VmKeyReader,
        accept: KeyAcceptor,
        emit: Callable[[str], None],
        dry_run: bool,
    ) -> None:
        self._opts = dict(opts)
        self._read_vm_key = read_vm_key
        self._accept = accept
        self._emit = emit
        self._dry_run = dry_run
        self._emitted_lines: set[str] = set()
        self.accepted: list[str] = []  # the minions whose keys were accepted, or would be
        self.unverified: set[str] = set()  # those with a pending key that no VM has contradicted

    def wait_for(self, minions: list[str], deadline: Deadline) -> dict[str, str]:
        """Wait until the minions answer. Return those that have not, each with the reason."""
        waiting = dict.fromkeys(minions, "")
        with suppress(DeadlineError):
            retry_until(deadline, lambda: self._check_once(waiting), longest_pause=3)
        return waiting

    def without_accepted_key(self, minions: list[str]) -> list[str]:
        """Return those of ``minions`` for which the master has accepted no key."""
        with salt.key.get_key(self._opts) as keys:
            accepted_minions = keys.list_keys()["minions"]
        return [minion for minion in minions if minion not in accepted_minions]

    def _check_once(self, waiting: dict[str, str]) -> None:
        """Remove from ``waiting`` the minions that answer now, and update the reasons of the others."""
        accepted_before = len(self.accepted)
        with salt.key.get_key(self._opts) as keys:
            waiting.update({minion: self._accept_if_verified(keys, minion) for minion in waiting})
        if self._dry_run:
            for minion in self.accepted:  # it was not really accepted, so it cannot answer
                del waiting[minion]
        just_accepted = len(self.accepted) > accepted_before and not self._dry_run
        seconds = _PING_SECONDS_AFTER_ACCEPTING if just_accepted else _PING_SECONDS
        reachable = [minion for minion, reason in waiting.items() if not reason]
        replies = salt_jobs.JobClient(self._opts).run(reachable, "test.arg", Deadline(seconds))
        for minion, reply in replies.items():
            if reply.error:
                waiting[minion] = "its key is accepted, but it does not respond."
            else:
                del waiting[minion]
        for minion, reason in waiting.items():
            line = f"{minion}: waiting, because {reason}"
            if line not in self._emitted_lines:
                self._emitted_lines.add(line)
                self._emit(line)
        if waiting:
            raise TransientError(f"Waiting for the minions {', '.join(waiting)}.")

    def _accept_if_verified(self, keys: Any, minion: str) -> str:
        """
        Accept the minion's pending key if it matches the one in its VM.

        Return an empty string if the key is accepted, now or already, and otherwise the reason why not.
        """
        key_states = {state for state, minions in keys.list_keys().items() if minion in minions}
        log.debug("The master lists the key of %s under %s", minion, sorted(key_states))
        if "minions_denied" in key_states:
            return "the master has another key under this id. If its VM is new, use salt-key -d."
        if "minions" in key_states:
            return ""
        if "minions_pre" not in key_states:
            return "its key was rejected." if key_states else "it has not sent its key to the master."
        vm_key, reason = self._read_vm_key(minion)
        # The pending key is read last, to leave the least time between comparing and accepting it.
        if vm_key and _is_same_key(vm_key, keys.key_str(minion)["minions_pre"][minion]):
            self._accept(minion, lambda: keys.accept(match_dict={"minions_pre": [minion]}))
            self.accepted.append(minion)
            self._emit(f"{minion}: accepted its key, which is the one in its VM")
            return ""
        fingerprint = keys.finger(minion, self._opts["hash_type"])["minions_pre"][minion]
        if vm_key:
            reason = "it is NOT the one in its VM"
        else:
            self.unverified.add(minion)
        return (
            f"its key {fingerprint} is not accepted, and {reason}. Verify it, then use salt-key -a {minion}."
        )
