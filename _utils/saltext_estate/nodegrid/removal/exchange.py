"""
Keeps the master's copy of each device's record in step with that of its gateway or proxy.

Copies hold the key of their digests, so they are sealed both ways.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.runtime import salt_jobs, sealing
from saltext_estate.core.waiting import Deadline

from .record_copy import RecordCopy
from .record_file import RecordFile

log = logging.getLogger(__name__)

RECORD_KEY = "record"  # in a gateway's order for a device, and in a gateway's or a proxy's return

_PURPOSE = "record of a device"


def _seal(public_key: str, copy: RecordCopy) -> str:
    return sealing.seal(public_key, copy.pack(), _PURPOSE)


class RecordExchange:
    """The master's side, for one runner call."""

    def __init__(self, opts: Mapping[str, Any]) -> None:
        self._opts = opts

    @cached_property
    def _inbox(self) -> sealing.SealedInbox:
        return sealing.SealedInbox()

    def _unseal(self, message: Any) -> RecordCopy:
        return RecordCopy.unpack(self._inbox.unseal(str(message), _PURPOSE) or "")

    def offer_to_gateway(self, device_id: str) -> dict[str, str]:
        """Return what to add to a device's order. The orders are sealed as a whole."""
        copy = RecordFile(self._opts, device_id).read_with_key()
        return {"copy": copy.pack(), "public_key": self._inbox.public_key}

    def receive_from_gateway(self, device_id: str, message: Any) -> None:
        """Merge the copy that a gateway has returned. If that fails, the gateway sends it again next time."""
        try:
            RecordFile(self._opts, device_id).merge(self._unseal(message))
        except EstateError as error:
            log_failure(error)
            log.warning("%s: the record from its gateway was not stored: %s", device_id, error)

    def sync_proxies(self, device_ids: Sequence[str], seconds: float) -> dict[str, str]:
        """
        Give the master and these proxies the same copies, and return the error of each for which that fails.

        One job reads them all. A second follows only for those that lack something.
        """
        errors = {}
        sealed_copies = {}
        replies = self._run_job(device_ids, "read", seconds, public_key=self._inbox.public_key)
        for device_id, reply in replies.items():
            try:
                if reply.error:
                    raise EstateError(reply.error)
                copy = self._unseal(reply.data.get(RECORD_KEY))
                file = RecordFile(self._opts, device_id)
                merged = file.merge(copy) if copy.keys else file.read()
                if merged != copy:
                    sealed_copies[device_id] = _seal(str(reply.data.get("public_key")), merged)
            except EstateError as error:
                log_failure(error)
                errors[device_id] = str(error)
        log.debug("Read the records of %d proxies, and %d lack something", len(replies), len(sealed_copies))
        replies = self._run_job(list(sealed_copies), "merge", seconds, copies=sealed_copies)
        return errors | {device_id: reply.error for device_id, reply in replies.items() if reply.error}

    def _run_job(
        self, device_ids: Sequence[str], function: str, seconds: float, **arguments: Any
    ) -> dict[str, salt_jobs.Reply]:
        if not device_ids:
            return {}
        client = salt_jobs.JobClient(self._opts)
        try:
            return client.run(device_ids, f"nodegrid_record.{function}", Deadline(seconds), **arguments)
        except EstateError as error:
            log_failure(error)
            return dict.fromkeys(device_ids, salt_jobs.Reply({}, str(error)))


def accept_offer(file: RecordFile, offer: Mapping[str, str]) -> None:
    """On a gateway, merge the master's copy before the device's task runs."""
    file.merge(RecordCopy.unpack(offer["copy"]), is_from_master=True)


def answer_offer(file: RecordFile, offer: Mapping[str, str]) -> dict[str, str]:
    """On a gateway, return the key to add to the device's result, if the master's copy lacks something."""
    copy = file.read()
    return {} if copy == RecordCopy.unpack(offer["copy"]) else {RECORD_KEY: _seal(offer["public_key"], copy)}


def read_for_master(file: RecordFile, cachedir: str, public_key: str) -> dict[str, str]:
    """On a proxy, return its sealed copy, and a one-time key with which the master may send a newer one."""
    sealed_copy = _seal(public_key, file.read())
    return {RECORD_KEY: sealed_copy, "public_key": sealing.SealedReceiver(cachedir).new_public_key()}


def merge_from_master(file: RecordFile, cachedir: str, sealed_copies: Mapping[str, str]) -> None:
    """On a proxy, merge its own among the copies that the master has sent."""
    packed = sealing.SealedReceiver(cachedir).unseal(sealed_copies.get(file.device_id, ""), _PURPOSE)
    file.merge(RecordCopy.unpack(packed), is_from_master=True)
