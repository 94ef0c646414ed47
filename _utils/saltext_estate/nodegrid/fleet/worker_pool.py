"""Runs one task on many devices, in threads of this process."""

from __future__ import annotations

import logging
import queue
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from saltext_estate.core import cancellation
from saltext_estate.core.errors import EstateError
from saltext_estate.core.runtime.pillar_loader import Pillar
from saltext_estate.core.runtime.salt_jobs import Reply
from saltext_estate.nodegrid.transport import queries
from saltext_estate.nodegrid.transport.connection import Connection

from .salt_lookups import SaltLookups
from .tasks import FleetDevice, Task, thread_context

log = logging.getLogger(__name__)

NOT_STARTED = "The run was stopped before this device's turn."


class DeviceOrder(NamedTuple):
    """What to do with one device. Nothing else of it is shared between threads."""

    id: str
    pillar: Pillar
    arguments: Mapping[str, Any]


class WorkerPool:
    """``heard`` gets a device's id with a line of progress or its reply, in the caller's thread."""

    def __init__(
        self, opts: Mapping[str, Any], lookups: SaltLookups, heard: Callable[[str, str | Reply], None]
    ) -> None:
        self._opts, self._lookups, self._heard = opts, lookups, heard
        self._news: queue.SimpleQueue[tuple[str, str | Reply] | None] = queue.SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._working = 0
        self.stop = cancellation.CancelToken()

    def start(self, task: Task, orders: list[DeviceOrder], concurrency: int, seconds: float) -> None:
        waiting = deque(orders)

        def work() -> None:
            try:
                with suppress(IndexError):
                    while order := waiting.popleft():
                        reply = (
                            Reply({}, NOT_STARTED) if self.stop.requested else self._one(task, order, seconds)
                        )
                        self._news.put((order.id, reply))
            finally:
                self._news.put(None)

        for _ in orders[:concurrency]:
            self._threads.append(threading.Thread(target=work, daemon=True))
            self._working += 1
            self._threads[-1].start()

    def listen(self, seconds: float = 0) -> bool:
        """Pass on the news, waiting at most ``seconds`` for the first. Returns whether work goes on."""
        with suppress(queue.Empty):
            while self._working:
                if news := self._news.get(timeout=seconds):
                    self._heard(*news)
                else:
                    self._working -= 1
                seconds = 0
        return bool(self._working)

    def halt(self) -> None:
        """End every ssh, once each open transaction is through. A second Ctrl-C waits for nothing."""
        self.stop.requested = True
        try:
            for thread in self._threads:
                thread.join()
        except BaseException:
            self.stop.forced = True
            for thread in self._threads:
                thread.join(cancellation.POLL_INTERVAL * 2)
            raise

    def _one(self, task: Task, order: DeviceOrder, seconds: float) -> Reply:
        unit = thread_context.device = FleetDevice(
            connection=Connection(self._opts["cachedir"], order.id, forks=True),
            proxy=order.pillar.get("proxy"),
            pillar=order.pillar,
            resolve=partial(self._lookups.resolve_secret, order.pillar),
            fetch_file=self._lookups.cache_file,
            refresh_pillar=lambda: None,
            id=order.id,
            opts=self._opts,
            report_progress=lambda line: self._news.put((order.id, line)),
        )
        try:
            with cancellation.cancellable(self.stop, seconds):
                try:
                    return Reply(dict(task(unit, **order.arguments)))
                finally:
                    _take_leave(unit)
        except EstateError as err:
            return Reply({"changes": err.changes} if err.changes else {}, str(err))
        except cancellation.Cancelled:
            why = (
                "The run was stopped"
                if self.stop.requested
                else f"Not done after {seconds:g} s, and given up"
            )
            return Reply({}, f"{why}. No transaction is left open. See nodegrid.drift for what it holds.")
        except Exception as err:
            log.exception("%s: a fault in saltext-estate", order.id)
            return Reply({}, f"A fault in saltext-estate raised {type(err).__name__}. The log has more.")
        finally:
            thread_context.device = None
            unit.connection.disconnect()


def _take_leave(unit: FleetDevice) -> None:
    """Renew the grains while the login is there."""
    with suppress(EstateError, cancellation.Cancelled):
        if session := unit.connection.current_session():
            about = queries.read_about(session)
            if queries.extract_facts(about) != unit.connection.memory.get("facts"):
                with unit.connection.lock(unit.proxy, unit.resolve, wait=0) as connection:
                    queries.store_facts(connection, about)
        unit.connection.close()
