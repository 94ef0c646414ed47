"""
One run for each prefix: a lease in the bucket, which its holder renews and a crash lets expire.

A lock on this minion goes with it, and is inherited by Terraform. So if that one is free, a lease of this
minion's is left from a crash, and is taken over at once.
"""

from __future__ import annotations

import fcntl
import json
import logging
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from saltext_estate.core.errors import EstateError
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.infralib import layout
from saltext_estate.infralib.clouds import ABSENT, Cloud, StoredObject, WriteConflictError

log = logging.getLogger(__name__)

KEY = f"{layout.OURS}lock.json"
LEASE = 120.0  # seconds

_VERSION = 1


class Busy(EstateError):
    pass


def _live(stored: StoredObject | None) -> dict[str, Any]:
    with suppress(ValueError, LookupError, TypeError):
        if stored and stored.age < (content := json.loads(stored.data))["lease"] and content["holder"]:
            return dict(content)
    return {}


def holder(cloud: Cloud) -> str | None:
    return _live(cloud.get(KEY)).get("holder")


class Lease:
    def __init__(self, cloud: Cloud, file: IO[str], who: str) -> None:
        self._cloud, self._file, self._who = cloud, file, who
        self._version, self._place, self._fresh = ABSENT, "", Deadline(0)
        self._guard = threading.Lock()

    @property
    def descriptor(self) -> int:
        """For a program that must keep the lock, should it outlive this job."""
        return self._file.fileno()

    def take(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Busy("Another job on this minion, or its Terraform, is at work on this prefix.") from None
        if not self._file.tell():
            print(uuid.uuid4(), end="", file=self._file, flush=True)
        # A clone of this machine has the same file, but has had a boot of its own.
        self._place = (
            Path(self._file.name).read_text() + Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        )
        stored = self._cloud.get(KEY)
        if (other := _live(stored)) and other.get("place") != self._place:
            raise Busy(
                f"{other['holder']} is at work on this prefix. "
                f"If it has crashed, its lock ends within {other['lease']:g} s."
            )
        self._version = stored.version if stored else ABSENT
        try:
            self.write(self._who)
        except WriteConflictError:
            raise Busy("Another run has just begun on this prefix.") from None

    def write(self, who: str | None) -> None:
        """Each write differs, since S3 tells versions apart by their content."""
        content = {
            "version": _VERSION,
            "holder": who,
            "place": self._place,
            "lease": LEASE,
            "write": uuid.uuid4().hex,
        }
        with self._guard:
            fresh = Deadline(LEASE)
            try:
                self._version = self._cloud.put(KEY, json.dumps(content).encode(), self._version)
            except WriteConflictError:  # perhaps by a write of our own whose answer was lost
                if not (stored := self._cloud.get(KEY)) or self._place.encode() not in stored.data:
                    raise
                self._version = self._cloud.put(KEY, json.dumps(content).encode(), stored.version)
            self._fresh = fresh

    def renew_until(self, stop: threading.Event) -> None:
        while not stop.wait(LEASE / 4):
            try:
                self.write(self._who)
            except WriteConflictError:
                self._fresh = Deadline(0)
                return
            except EstateError as err:
                log.warning("The Infralib lock was not renewed: %s", err)

    def confirm(self) -> None:
        """Before each change."""
        if not self._fresh.remaining:
            try:
                self.write(self._who)
            except WriteConflictError:
                raise EstateError("This run has lost its lock to another, and has stopped.") from None


@contextmanager
def held(cloud: Cloud, folder: Path, who: str, wait: float) -> Iterator[Lease]:
    with (folder / "run.lock").open("a") as file:
        lease, stop = Lease(cloud, file, who), threading.Event()
        retry(lease.take, Busy, Deadline(wait))
        renewer = threading.Thread(target=lease.renew_until, args=(stop,), daemon=True)
        renewer.start()
        try:
            yield lease
        finally:
            stop.set()
            renewer.join(LEASE)
            with suppress(EstateError):  # then it expires
                lease.write(None)
            fcntl.flock(file, fcntl.LOCK_UN)
