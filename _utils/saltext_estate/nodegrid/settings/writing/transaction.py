"""
Writes settings in transactions, under the device's rollback timer.

Nothing is confirmed until it is known to be safe. So whenever a step fails or the connection drops, waiting
for the timer is always a way back.
"""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from saltext_estate.core.cancellation import shielded
from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.nodegrid.config import SafetyConfig
from saltext_estate.nodegrid.errors import (
    ConnectionLostError,
    DeviceError,
    LoginRejectedError,
    UnreachableError,
    WriteConflictError,
)
from saltext_estate.nodegrid.settings import open_transactions
from saltext_estate.nodegrid.settings.planning.edits import Edit
from saltext_estate.nodegrid.transport.connection import Connection
from saltext_estate.nodegrid.transport.session import Session

from .cli_steps import Step, send_steps
from .lockout import AccessRoute

log = logging.getLogger(__name__)

# Reads these edits back on a session, within a time limit. Raises if the device has something else.
VerifyEdits = Callable[[Session, list[Edit], float], None]

_WRITE_SHARE = 0.4  # of the rollback timer. The remainder is for the test login and for a wrong estimate.
_FIRST_BATCH_PATHS = 2  # the vendor allows a path 15 s, so two fit in the default timer
_BATCH_GROWTH = 4


class _BatchSizer:
    """Measures how fast a device writes, to choose batches that are confirmed well before the timer ends."""

    def __init__(self, rollback_timeout: float) -> None:
        self._budget_seconds = rollback_timeout * _WRITE_SHARE
        self._max_paths = _FIRST_BATCH_PATHS
        self._seconds_per_path = 0.0
        self._seconds_per_line = 0.0

    def next_batch(self, queue: deque[Step], elapsed: float, *, at_least_one: bool) -> list[Step]:
        """Pop the steps that should still fit in a transaction that has been open for ``elapsed`` seconds."""
        batch: list[Step] = []
        path_count = 0
        line_count = 0
        while queue and path_count < self._max_paths:
            path_count += queue[0].path_count
            line_count += queue[0].line_count
            estimate = max(path_count * self._seconds_per_path, line_count * self._seconds_per_line)
            if elapsed + estimate > self._budget_seconds and (batch or not at_least_one):
                break
            batch.append(queue.popleft())
        return batch

    def record_duration(self, batch: list[Step], seconds: float) -> None:
        """Update the estimates from a batch that took ``seconds``."""
        path_count = sum(step.path_count for step in batch)
        self._seconds_per_path = seconds / path_count
        self._seconds_per_line = seconds / sum(step.line_count for step in batch)
        self._max_paths = path_count * _BATCH_GROWTH


class TransactionWriter:
    """Sends the steps of one run, and keeps track of the edits that the device has confirmed."""

    def __init__(self, connection: Connection, safety: SafetyConfig, verify: VerifyEdits) -> None:
        self._connection = connection
        self._verify = verify
        self._rollback_timeout = safety.rollback_timeout
        self._batch_sizer = _BatchSizer(self._rollback_timeout)
        self.confirmed: list[Edit] = []
        self.notes: list[str] = []  # sentences for the state's comment

    def write(
        self, steps: list[Step], route: AccessRoute | None, check_plan: Callable[[Session], None]
    ) -> None:
        """
        Send the steps in one transaction if they fit in the timer, and otherwise in as few as possible.

        With a ``route``, each is confirmed only after a new login has worked. ``check_plan`` runs inside the
        first, before any write, and raises if the plan is out of date.
        """
        queue = deque(steps)
        while queue:
            session = self._connection.get_write_session()
            is_first = len(queue) == len(steps)
            with shielded():
                self._run_transaction(session, queue, route, check_plan if is_first else lambda _: None)

    def _run_transaction(
        self,
        session: Session,
        queue: deque[Step],
        route: AccessRoute | None,
        check_plan: Callable[[Session], None],
    ) -> None:
        timer = Deadline(self._rollback_timeout)
        sent_edits: list[Edit] = []
        open_transactions.record_start(self._connection)
        try:
            self._start(session)
            with self._reverting_on_error(session, route):
                check_plan(session)
                self._send_batches(session, queue, sent_edits, timer, route)
                self._confirm(session, sent_edits, timer, route)
        except ConnectionLostError as error:
            self._recover(error, sent_edits, timer, route)

    def _start(self, session: Session) -> None:
        try:
            session.run("config_start")
        except DeviceError:
            open_transactions.clear_record(self._connection)
            raise

    def _send_batches(
        self,
        session: Session,
        queue: deque[Step],
        sent_edits: list[Edit],
        timer: Deadline,
        route: AccessRoute | None,
    ) -> None:
        """Send steps from ``queue`` while the timer allows, and add their edits to ``sent_edits``."""

        def limit_timeout(configured: float) -> float:
            # A device that has left its address goes silent, and we need time to find it again.
            return min(configured, timer.remaining * 0.6) if route else configured

        while batch := self._batch_sizer.next_batch(queue, timer.elapsed, at_least_one=not sent_edits):
            started = timer.elapsed
            log.debug(
                "%s: sending %d steps, %.1f s into the transaction; %d steps remain",
                session.endpoint,
                len(batch),
                started,
                len(queue),
            )
            sent_edits += [edit for step in batch for edit in step.edits]
            if route:
                route.update_target(sent_edits)
            send_steps(session, batch, limit_timeout)
            self._batch_sizer.record_duration(batch, timer.elapsed - started)

    def _confirm(
        self, session: Session, sent_edits: list[Edit], timer: Deadline, route: AccessRoute | None
    ) -> None:
        """Check unusual values, tables and, with a ``route``, a new login. Then confirm the transaction."""
        risky_edits = [edit for edit in sent_edits if edit.needs_early_check]
        self._verify(session, risky_edits, max(timer.remaining / 2, 1))
        new_session = route.probe_login(Deadline(timer.remaining / 2)) if route else None
        try:
            if not timer.remaining:
                raise EstateError(
                    f"{session.endpoint}: one step took longer than the rollback timer of "
                    f"{self._rollback_timeout:g} s. Raise the timer on the device, and "
                    "nodegrid:rollback_timeout with it."
                )
            session.run("config_confirm", timer.remaining / 2 if new_session else None)
        except ConnectionLostError:
            self._connection.replace_session(new_session)
            raise
        except BaseException:
            if new_session:
                new_session.close()
            raise
        log.debug("%s: confirmed %d edits after %.1f s", session.endpoint, len(sent_edits), timer.elapsed)
        self.confirmed += sent_edits
        if new_session:
            self._connection.clear_login_failures()
            self._connection.replace_session(new_session)
        open_transactions.clear_record(self._connection)

    @contextmanager
    def _reverting_on_error(self, session: Session, route: AccessRoute | None) -> Iterator[None]:
        try:
            yield
        except ConnectionLostError:
            raise
        except EstateError as error:
            if self._revert(session):
                raise type(error)(f"{error}\nThe transaction was reverted.") from error
            self._wait_for_rollback(route)
            raise type(error)(
                f"{error}\nIt was not confirmed, and the rollback timer has run out."
            ) from error
        except BaseException:  # such as Ctrl-C
            self._revert(session)
            raise

    def _revert(self, session: Session) -> bool:
        """Revert the transaction, and return whether it is known to have ended."""
        try:
            session.reset(thorough=True)
            session.run("config_revert", min(session.config.timeouts.command, self._rollback_timeout))
        except WriteConflictError:
            log.debug(
                "%s: nothing to revert, since the open transaction is another writer's", session.endpoint
            )
        except (ConnectionLostError, DeviceError) as error:
            log_failure(error)
            return False
        open_transactions.clear_record(self._connection)
        return True

    def _recover(
        self, loss: ConnectionLostError, sent_edits: list[Edit], timer: Deadline, route: AccessRoute | None
    ) -> None:
        """
        Handle a connection that dropped with a transaction open. Raises unless the change was kept.

        Nothing is written again, and an access change is confirmed only if all of it is there. A device may
        ignore a confirmation from another login, so the result is known only once the timer has run out.
        """
        log_failure(loss)
        if route and sent_edits:
            try:
                session = self._connection.current_session() or route.probe_login(
                    Deadline(timer.remaining * 0.8)
                )
                self._connection.clear_login_failures()
                self._connection.replace_session(session)
                self._verify(session, sent_edits, max(timer.remaining / 2, 1))
                session.run("config_confirm")
            except EstateError as error:
                log_failure(error)
        session = self._wait_for_rollback(route)
        if route and sent_edits:
            try:
                self._verify(session, sent_edits, session.config.timeouts.settings)
            except DeviceError as error:
                log_failure(error)
            else:
                self.confirmed += sent_edits
                self.notes.append(f"The connection dropped, and the change held at {session.endpoint}.")
                return
        raise ConnectionLostError(
            f"{loss}\nThe rollback timer has since run out, and the device answers at {session.endpoint}."
        ) from loss

    def _wait_for_rollback(self, route: AccessRoute | None) -> Session:
        """Wait for a whole timer, since its start is undocumented, and log in wherever the device then is."""
        connection = self._connection
        timer = Deadline(self._rollback_timeout * open_transactions.TIMER_MARGIN)
        log.debug(
            "%s: waiting %.4g s for the rollback timer", connection.config.desired_endpoint, timer.seconds
        )
        session = connection.current_session()
        if session:
            session.wait_until_closed(timer.remaining)
        connection.replace_session(None)
        # No login is tried meanwhile: a password refused now may be right again after the rollback.
        timer.sleep()
        open_transactions.clear_record(connection)
        deadline = Deadline(connection.config.timeouts.connect)
        try:
            return retry_until(deadline, connection.get_session, also_on=(UnreachableError,))
        except (UnreachableError, LoginRejectedError) as error:
            advice = "Use its console port." if route else "Check it with test=True when it is back."
            raise UnreachableError(
                f"{error}\nThe connection was lost during a change, and the device has not come back after "
                f"its rollback timer. What it holds now is unknown. {advice}"
            ) from error
