"""
Allows one run at a time for each prefix, by a lease in the bucket that expires unless it is renewed.

The holder also locks a file on its minion, and Terraform inherits that lock. So if the file is not locked,
a lease that names this minion is left over from a crash, and is taken over at once.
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

from saltext_estate.core.errors import EstateError, TransientError, log_failure
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.infralib import layout
from saltext_estate.infralib.clouds import ABSENT, Cloud, StoredObject, WriteConflictError

log = logging.getLogger(__name__)

KEY = f"{layout.ESTATE_FOLDER}lock.json"
LEASE_SECONDS = 120.0

_FORMAT_VERSION = 1


def _parse_active_lease(stored: StoredObject | None) -> dict[str, Any]:
    """Return the lease's content, or an empty mapping if it is missing, released, expired or damaged."""
    if not stored:
        return {}
    with suppress(ValueError, LookupError, TypeError):
        content = json.loads(stored.data)
        if stored.age < content["lease"] and content["holder"]:
            return dict(content)
    return {}


def get_holder(cloud: Cloud) -> str | None:
    """Return the command and minion that hold the lock now, or None."""
    return _parse_active_lease(cloud.get(KEY)).get("holder")


class Lease:
    """This job's hold on a prefix. ``hold_lock`` acquires, renews and releases it."""

    def __init__(self, cloud: Cloud, lock_file: IO[str], holder: str) -> None:
        self._cloud = cloud
        self._lock_file = lock_file
        self._holder = holder
        self._object_version = ABSENT
        self._minion_instance = ""  # identifies this minion's cache and its current boot
        self._expiry = Deadline(0)
        self._write_lock = threading.Lock()

    @property
    def file_descriptor(self) -> int:
        """The locked file, for a program to inherit, so that the lock lasts if it outlives this job."""
        return self._lock_file.fileno()

    def acquire(self) -> None:
        """Try once to lock the file and write the lease. Raises TransientError if another run has either."""
        try:
            fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise TransientError(
                "Another job on this minion, or its Terraform, is at work on this prefix."
            ) from error
        if not self._lock_file.tell():
            print(uuid.uuid4(), end="", file=self._lock_file, flush=True)
        # A clone of this machine has the same id in the file, but a different boot id.
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self._minion_instance = Path(self._lock_file.name).read_text() + boot_id
        stored = self._cloud.get(KEY)
        active_lease = _parse_active_lease(stored)
        if active_lease and active_lease.get("place") != self._minion_instance:
            raise TransientError(
                f"{active_lease['holder']} is at work on this prefix. "
                f"If it has crashed, its lock ends within {active_lease['lease']:g} s."
            )
        if active_lease:
            log.debug("Taking over the lease that %s left behind", active_lease["holder"])
        self._object_version = stored.version if stored else ABSENT
        try:
            self._write(self._holder)
        except WriteConflictError as error:
            raise TransientError("Another run has just begun on this prefix.") from error

    def _write(self, holder: str | None) -> None:
        content = {
            "version": _FORMAT_VERSION,
            "holder": holder,
            "place": self._minion_instance,
            "lease": LEASE_SECONDS,
            "write": uuid.uuid4().hex,  # makes each write differ, since S3 tells versions apart by content
        }
        data = json.dumps(content).encode()
        with self._write_lock:
            expiry = Deadline(LEASE_SECONDS)
            try:
                self._object_version = self._cloud.put(KEY, data, self._object_version)
            except WriteConflictError:  # perhaps with an earlier write of this job, whose response was lost
                stored = self._cloud.get(KEY)
                if not stored or self._minion_instance.encode() not in stored.data:
                    raise
                self._object_version = self._cloud.put(KEY, data, stored.version)
            self._expiry = expiry

    def renew_until(self, stop: threading.Event) -> None:
        """Renew the lease periodically, until ``stop`` is set or another run has taken it."""
        while not stop.wait(LEASE_SECONDS / 4):
            try:
                self._write(self._holder)
            except WriteConflictError:
                log.debug("Another run has taken the lease on %s", self._cloud.bucket)
                self._expiry = Deadline(0)
                return
            except EstateError as error:
                log.warning("The Infralib lock was not renewed: %s", error)

    def ensure_valid(self) -> None:
        """Renew the lease if it has expired, or raise if another run has it. Call this before each change."""
        if not self._expiry.remaining:
            try:
                self._write(self._holder)
            except WriteConflictError as error:
                raise EstateError("This run has lost its lock to another, and has stopped.") from error

    def release(self) -> None:
        """Free the lease and the file. If the bucket cannot be written, the lease is left to expire."""
        try:
            self._write(None)
        except EstateError as error:
            log_failure(error)
        fcntl.flock(self._lock_file, fcntl.LOCK_UN)


@contextmanager
def hold_lock(cloud: Cloud, folder: Path, holder: str, timeout: float) -> Iterator[Lease]:
    """Hold the prefix's lock during the block, waiting up to ``timeout`` seconds for another run to end."""
    with (folder / "run.lock").open("a") as lock_file:
        lease = Lease(cloud, lock_file, holder)
        retry_until(Deadline(timeout), lease.acquire)
        log.debug("Locked %s for %s", cloud.bucket, holder)
        stop_renewing = threading.Event()
        renewer = threading.Thread(target=lease.renew_until, args=(stop_renewing,), daemon=True)
        renewer.start()
        try:
            yield lease
        finally:
            stop_renewing.set()
            renewer.join(LEASE_SECONDS)
            lease.release()
