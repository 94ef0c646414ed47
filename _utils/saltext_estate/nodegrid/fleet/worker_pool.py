"""Run one task on many devices, in threads of this process."""

from __future__ import annotations

import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from saltext_estate.core import cancellation
from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.plan.changes import to_salt_changes
from saltext_estate.core.plan.result import TYPED_KEY
from saltext_estate.core.runtime.pillar_loader import Pillar
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.nodegrid.removal.record_file import RecordFile
from saltext_estate.nodegrid.transport import queries
from saltext_estate.nodegrid.transport.connection import Connection

from .concurrency import ConcurrencyLimit
from .salt_lookups import SaltLookups
from .tasks import TASK_NAMES, FleetDevice, Task, is_read_only, thread_context

log = logging.getLogger(__name__)

# Called with a device id, and either a progress line or the device's final reply.
MessageCallback = Callable[[str, str | Reply], None]

_NOT_STARTED = "The run was stopped before this device's turn."


class DeviceOrder(NamedTuple):
    """A device to run the task on, with the task's arguments. Threads share nothing else about a device."""

    device_id: str
    pillar: Pillar
    arguments: Mapping[str, Any]


class WorkerPool:
    """Worker threads for one task. ``on_message`` is called in the thread that calls ``poll``."""

    def __init__(self, opts: Mapping[str, Any], lookups: SaltLookups, on_message: MessageCallback) -> None:
        self._opts = opts
        self._lookups = lookups
        self._on_message = on_message
        # A worker puts None here when it exits.
        self._messages: queue.SimpleQueue[tuple[str, str | Reply] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._active_workers = 0
        self.cancel_token = cancellation.CancelToken()

    def start(
        self, task: Task, orders: list[DeviceOrder], concurrency: int, max_concurrency: int, seconds: float
    ) -> None:
        """
        Start the threads that share the orders. Each device gets ``seconds``.

        ``concurrency`` devices are worked on at once, and up to ``max_concurrency`` if the task only reads.
        """
        pending_orders = deque(orders)
        only_reads = all(is_read_only(task, order.arguments) for order in orders)
        limit = ConcurrencyLimit(concurrency, max_concurrency if only_reads else concurrency)

        def run_next_order() -> tuple[str, Reply]:
            order = pending_orders.popleft()
            if self.cancel_token.requested:
                return order.device_id, Reply({}, _NOT_STARTED)
            start = time.monotonic()
            cpu_start = time.thread_time()
            reply = self._run_order(task, order, seconds, limit.stay_at_minimum)
            if not reply.error:
                limit.record_success(time.monotonic() - start, time.thread_time() - cpu_start)
            return order.device_id, reply

        def run_worker() -> None:
            try:
                with suppress(IndexError):  # no order is left
                    while True:
                        with limit.slot():
                            self._messages.put(run_next_order())
            finally:
                self._messages.put(None)

        for _ in orders[: limit.maximum]:
            thread = threading.Thread(target=run_worker, daemon=True)
            self._threads.append(thread)
            self._active_workers += 1
            thread.start()

    def poll(self, wait_seconds: float = 0) -> bool:
        """Deliver the queued messages, waiting for the first. Return whether a worker is still running."""
        with suppress(queue.Empty):
            while self._active_workers:
                message = self._messages.get(timeout=wait_seconds)
                if message:
                    self._on_message(*message)
                else:
                    self._active_workers -= 1
                wait_seconds = 0
        return bool(self._active_workers)

    def shut_down(self) -> None:
        """Stop the workers once their open transactions finish. A second Ctrl-C stops them at once."""
        self.cancel_token.requested = True
        try:
            for thread in self._threads:
                thread.join()
        except BaseException:
            self.cancel_token.forced = True
            for thread in self._threads:
                thread.join(cancellation.POLL_INTERVAL * 2)
            raise

    def _run_order(
        self, task: Task, order: DeviceOrder, seconds: float, on_busy_jump_host: Callable[[], None]
    ) -> Reply:
        """Run the task on one device, and turn any failure into a reply."""
        device = FleetDevice(
            connection=Connection(
                self._opts["cachedir"], order.device_id, forks=True, on_busy_jump_host=on_busy_jump_host
            ),
            proxy=order.pillar.get("proxy"),
            pillar=order.pillar,
            resolve=partial(self._lookups.resolve_secret, order.pillar),
            fetch_file=self._lookups.cache_file,
            refresh_pillar=lambda: None,
            record_file=RecordFile(self._opts, order.device_id),
            id=order.device_id,
            opts=self._opts,
            report_progress=lambda line: self._messages.put((order.device_id, line)),
        )
        thread_context.device = device
        log.debug("%s: starting task %s, with a limit of %s s", device.id, TASK_NAMES[task], seconds)
        try:
            with cancellation.cancellable(self.cancel_token, seconds):
                try:
                    return Reply(dict(task(device, **order.arguments)))
                finally:
                    _refresh_grains_and_log_out(device)
        except EstateError as error:
            log.debug("%s: task %s failed", device.id, TASK_NAMES[task])
            log_failure(error)
            changes = {"changes": to_salt_changes(error.changes)} if error.changes else {}
            return Reply({**changes, TYPED_KEY: error.to_result().to_wire()}, str(error))
        except cancellation.Cancelled:
            reason = (
                "The run was stopped" if self.cancel_token.requested else f"Timed out after {seconds:g} s"
            )
            log.debug("%s: task %s was cancelled: %s", device.id, TASK_NAMES[task], reason)
            return Reply({}, f"{reason}. No transaction is left open. Check the device with nodegrid.drift.")
        except Exception as error:
            log.exception("%s: unexpected error in saltext-estate", order.device_id)
            return Reply(
                {}, f"Unexpected {type(error).__name__} in saltext-estate. The log has the traceback."
            )
        finally:
            thread_context.device = None
            device.connection.disconnect()


def _refresh_grains_and_log_out(device: FleetDevice) -> None:
    """Store the device's current grains while the session is still open. A failure does not fail the task."""
    try:
        session = device.connection.current_session()
        if session:
            about_page = queries.read_about(session)
            if queries.extract_facts(about_page) != device.connection.memory.get("facts"):
                with device.connection.lock(device.proxy, device.resolve, wait=0) as connection:
                    queries.store_facts(connection, about_page)
        device.connection.close()
    except (EstateError, cancellation.Cancelled) as error:
        log.debug("%s: could not refresh the grains or log out", device.id)
        log_failure(error)
