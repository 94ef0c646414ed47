"""
Writes under the device's rollback timer.

Nothing is confirmed until it is known to be safe, so doing nothing is always a way back: whenever
a step fails or the connection goes, the worst that remains is to wait for the timer.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from saltext_estate.core.cancellation import shielded
from saltext_estate.core.errors import EstateError
from saltext_estate.core.waiting import Deadline, retry
from saltext_estate.nodegrid.config import SafetyConfig
from saltext_estate.nodegrid.errors import (
    ConnectionLostError,
    DeviceError,
    LoginRejectedError,
    UnreachableError,
    WriteConflictError,
)
from saltext_estate.nodegrid.settings import open_transactions
from saltext_estate.nodegrid.settings.planner import Edit
from saltext_estate.nodegrid.transport.connection import Connection
from saltext_estate.nodegrid.transport.session import Session

from . import cli_steps
from .cli_steps import Step
from .lockout import AccessRoute

# Cuts long work into slices, so that each transaction is confirmed well before the device undoes it.

SHARE = 0.4  # of the rollback timer, for writing. The rest is for the probe and for a wrong estimate.
_FIRST_PATHS = 2  # the vendor allows a path 15 s, so two fit in the default timer
_GROWTH = 4


class Pace:
    """Learns from each slice how fast this device is."""

    def __init__(self, rollback_timeout: float) -> None:
        self._budget = rollback_timeout * SHARE
        self._most = _FIRST_PATHS
        self._per_path = self._per_line = 0.0

    def next_slice(self, queue: deque[Step], elapsed: float, *, at_least_one: bool) -> list[Step]:
        """Take the steps that should fit in a transaction that has been open for ``elapsed``."""
        taken: list[Step] = []
        paths = lines = 0
        while queue and paths < self._most:
            paths, lines = paths + queue[0].path_count, lines + queue[0].line_count
            estimate = max(paths * self._per_path, lines * self._per_line)
            if elapsed + estimate > self._budget and (taken or not at_least_one):
                break
            taken.append(queue.popleft())
        return taken

    def learn(self, steps: list[Step], seconds: float) -> None:
        paths = sum(step.path_count for step in steps)
        self._per_path, self._per_line = seconds / paths, seconds / sum(step.line_count for step in steps)
        self._most = paths * _GROWTH


# Reads these edits back on a session, within a time limit. Raises if the device has something else.
Verify = Callable[[Session, list[Edit], float], None]


class TransactionWriter:
    def __init__(self, connection: Connection, safety: SafetyConfig, verify: Verify) -> None:
        self._connection, self._verify = connection, verify
        self._rollback = safety.rollback_timeout
        self._pace = Pace(self._rollback)
        self.confirmed: list[Edit] = []
        self.notes: list[str] = []

    def write(self, work: list[Step], route: AccessRoute | None, check: Callable[[Session], None]) -> None:
        """
        Use one transaction if the work fits in the timer, else as few as possible.

        With a ``route``, each is confirmed only after a fresh login. ``check`` runs inside the
        first, before any write, to see that the plan still holds.
        """
        queue = deque(work)
        while queue:
            session = self._connection.get_write_session()
            with shielded():
                self._transact(session, queue, route, check if len(queue) == len(work) else lambda _: None)

    def _transact(
        self,
        session: Session,
        queue: deque[Step],
        route: AccessRoute | None,
        check: Callable[[Session], None],
    ) -> None:
        timer = Deadline(self._rollback)
        sent: list[Edit] = []
        open_transactions.record_start(self._connection)
        try:
            self._start(session)
            with self._reverting(session, route):
                check(session)
                self._fill(session, queue, sent, timer, route)
                self._confirm(session, sent, timer, route)
        except ConnectionLostError as err:
            self._recover(err, sent, timer, route)

    def _start(self, session: Session) -> None:
        try:
            session.run("config_start")
        except DeviceError:
            open_transactions.clear_record(self._connection)
            raise

    def _fill(
        self,
        session: Session,
        queue: deque[Step],
        sent: list[Edit],
        timer: Deadline,
        route: AccessRoute | None,
    ) -> None:
        def timeout(configured: float) -> float:
            # A device that has left its address goes silent, and we need time to find it again.
            return min(configured, timer.remaining * 0.6) if route else configured

        while piece := self._pace.next_slice(queue, timer.elapsed, at_least_one=not sent):
            began = timer.elapsed
            sent += [edit for step in piece for edit in step.edits]
            if route:
                route.update_target(sent)
            cli_steps.send_steps(session, piece, timeout)
            self._pace.learn(piece, timer.elapsed - began)

    def _confirm(
        self, session: Session, sent: list[Edit], timer: Deadline, route: AccessRoute | None
    ) -> None:
        self._verify(session, [edit for edit in sent if edit.has_unusual_value], max(timer.remaining / 2, 1))
        probe = route.probe_login(Deadline(timer.remaining / 2)) if route else None
        try:
            if not timer.remaining:
                raise EstateError(
                    f"{session.endpoint}: one step took longer than the rollback timer of "
                    f"{self._rollback:g} s. Raise the timer on the device, and "
                    "nodegrid:rollback_timeout with it."
                )
            session.run("config_confirm", timer.remaining / 2 if probe else None)
        except ConnectionLostError:
            self._connection.replace_session(probe)
            raise
        except BaseException:
            if probe:
                probe.close()
            raise
        self.confirmed += sent
        if probe:
            self._connection.clear_login_failures()
            self._connection.replace_session(probe)
        open_transactions.clear_record(self._connection)

    @contextmanager
    def _reverting(self, session: Session, route: AccessRoute | None) -> Iterator[None]:
        try:
            yield
        except ConnectionLostError:
            raise
        except EstateError as err:
            if self._revert(session):
                raise type(err)(f"{err}\nThe transaction was reverted.") from None
            self._outwait_timer(route)
            raise type(err)(f"{err}\nIt was not confirmed, and the rollback timer has run out.") from None
        except BaseException:  # such as Ctrl-C
            self._revert(session)
            raise

    def _revert(self, session: Session) -> bool:
        try:
            session.reset(thorough=True)
            session.run("config_revert", min(session.config.timeouts.command, self._rollback))
        except WriteConflictError:
            pass  # the open transaction is somebody else's
        except (ConnectionLostError, DeviceError):
            return False
        open_transactions.clear_record(self._connection)
        return True

    def _recover(
        self, loss: ConnectionLostError, sent: list[Edit], timer: Deadline, route: AccessRoute | None
    ) -> None:
        """
        The connection went with a transaction open. Never write again; confirm only what is all there.

        Devices may ignore a confirmation from another login, so only the timer's end tells the truth.
        """
        if route and sent:
            with suppress(EstateError):
                session = self._connection.current_session() or route.probe_login(
                    Deadline(timer.remaining * 0.8)
                )
                self._connection.clear_login_failures()
                self._connection.replace_session(session)
                self._verify(session, sent, max(timer.remaining / 2, 1))
                session.run("config_confirm")
        session = self._outwait_timer(route)
        if route and sent:
            with suppress(DeviceError):
                self._verify(session, sent, session.config.timeouts.settings)
                self.confirmed += sent
                self.notes.append(f"The connection dropped, and the change held at {session.endpoint}.")
                return
        raise ConnectionLostError(
            f"{loss}\nThe rollback timer has since run out, and the device answers at {session.endpoint}."
        )

    def _outwait_timer(self, route: AccessRoute | None) -> Session:
        """Wait out a whole timer, since nobody knows when it starts, and log in wherever the device is."""
        connection, timer = self._connection, Deadline(self._rollback * open_transactions.TIMER_MARGIN)
        if session := connection.current_session():
            session.wait_until_closed(timer.remaining)
        connection.replace_session(None)
        # No login is tried meanwhile: a password refused now may be right again after the rollback.
        timer.sleep()
        open_transactions.clear_record(connection)
        try:
            return retry(
                connection.get_session, UnreachableError, Deadline(connection.config.timeouts.connect)
            )
        except (UnreachableError, LoginRejectedError) as err:
            advice = "Use its console port." if route else "Check it with test=True when it is back."
            raise UnreachableError(
                f"{err}\nThe connection was lost during a change, and the device has not come back after its "
                f"rollback timer. What it holds now is unknown. {advice}"
            ) from None
