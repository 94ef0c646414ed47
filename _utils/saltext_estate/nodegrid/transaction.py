"""
Writes under the device's rollback timer.

Nothing is confirmed until it is known to be safe, so doing nothing is always a way back: whenever
a step fails or the connection goes, the worst that remains is to wait for the timer.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ..core.errors import EstateError
from ..core.stopping import uninterrupted
from ..core.waiting import Deadline, retry
from . import steps, unconfirmed
from .access import Route
from .config import Safety
from .connection import Connection
from .errors import Conflict, DeviceError, Lost, Rejected, Unreachable
from .pace import Pace
from .plan import Edit
from .session import Session
from .steps import Step

# Reads these edits back on a session, within a time limit. Raises if the device has something else.
Verify = Callable[[Session, list[Edit], float], None]


class Writer:
    def __init__(self, connection: Connection, safety: Safety, verify: Verify) -> None:
        self._connection, self._verify = connection, verify
        self._rollback = safety.rollback_timeout
        self._pace = Pace(self._rollback)
        self.confirmed: list[Edit] = []
        self.notes: list[str] = []

    def write(self, work: list[Step], route: Route | None, check: Callable[[Session], None]) -> None:
        """
        Use one transaction if the work fits in the timer, else as few as possible.

        With a ``route``, each is confirmed only after a fresh login. ``check`` runs inside the
        first, before any write, to see that the plan still holds.
        """
        queue = deque(work)
        while queue:
            session = self._connection.writer()
            with uninterrupted():
                self._transact(session, queue, route, check if len(queue) == len(work) else lambda _: None)

    def _transact(
        self, session: Session, queue: deque[Step], route: Route | None, check: Callable[[Session], None]
    ) -> None:
        timer = Deadline(self._rollback)
        sent: list[Edit] = []
        unconfirmed.record(self._connection)
        try:
            self._start(session)
            with self._reverting(session, route):
                check(session)
                self._fill(session, queue, sent, timer, route)
                self._confirm(session, sent, timer, route)
        except Lost as err:
            self._recover(err, sent, timer, route)

    def _start(self, session: Session) -> None:
        try:
            session.run("config_start")
        except DeviceError:
            unconfirmed.clear_record(self._connection)
            raise

    def _fill(
        self, session: Session, queue: deque[Step], sent: list[Edit], timer: Deadline, route: Route | None
    ) -> None:
        def timeout(configured: float) -> float:
            # A device that has left its address goes silent, and we need time to find it again.
            return min(configured, timer.left * 0.6) if route else configured

        while piece := self._pace.next_slice(queue, timer.elapsed, at_least_one=not sent):
            began = timer.elapsed
            sent += [edit for step in piece for edit in step.edits]
            if route:
                route.expect(sent)
            steps.perform(session, piece, timeout)
            self._pace.learn(piece, timer.elapsed - began)

    def _confirm(self, session: Session, sent: list[Edit], timer: Deadline, route: Route | None) -> None:
        self._verify(session, [edit for edit in sent if edit.unusual], max(timer.left / 2, 1))
        probe = route.probe(Deadline(timer.left / 2)) if route else None
        try:
            if not timer.left:
                raise EstateError(
                    f"{session.endpoint}: one step took longer than the rollback timer of "
                    f"{self._rollback:g} s. Raise the timer on the device, and "
                    "nodegrid:rollback_timeout with it."
                )
            session.run("config_confirm", timer.left / 2 if probe else None)
        except Lost:
            self._connection.adopt(probe)
            raise
        except BaseException:
            if probe:
                probe.close()
            raise
        self.confirmed += sent
        if probe:
            self._connection.forgive()
            self._connection.adopt(probe)
        unconfirmed.clear_record(self._connection)

    @contextmanager
    def _reverting(self, session: Session, route: Route | None) -> Iterator[None]:
        try:
            yield
        except Lost:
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
        except Conflict:
            pass  # the open transaction is somebody else's
        except (Lost, DeviceError):
            return False
        unconfirmed.clear_record(self._connection)
        return True

    def _recover(self, loss: Lost, sent: list[Edit], timer: Deadline, route: Route | None) -> None:
        """
        The connection went with a transaction open. Never write again; confirm only what is all there.

        Devices may ignore a confirmation from another login, so only the timer's end tells the truth.
        """
        if route and sent:
            with suppress(EstateError):
                session = self._connection.current() or route.probe(Deadline(timer.left * 0.8))
                self._connection.forgive()
                self._connection.adopt(session)
                self._verify(session, sent, max(timer.left / 2, 1))
                session.run("config_confirm")
        session = self._outwait_timer(route)
        if route and sent:
            with suppress(DeviceError):
                self._verify(session, sent, session.config.timeouts.settings)
                self.confirmed += sent
                self.notes.append(f"The connection dropped, and the change held at {session.endpoint}.")
                return
        raise Lost(
            f"{loss}\nThe rollback timer has since run out, and the device answers at {session.endpoint}."
        )

    def _outwait_timer(self, route: Route | None) -> Session:
        """Wait out a whole timer, since nobody knows when it starts, and log in wherever the device is."""
        connection, timer = self._connection, Deadline(self._rollback * unconfirmed.TIMER_MARGIN)
        if session := connection.current():
            session.wait_until_closed(timer.left)
        connection.adopt(None)
        # No login is tried meanwhile: a password refused now may be right again after the rollback.
        timer.sleep()
        unconfirmed.clear_record(connection)
        try:
            return retry(connection.session, Unreachable, Deadline(connection.config.timeouts.connect))
        except (Unreachable, Rejected) as err:
            advice = "Use its console port." if route else "Check it with test=True when it is back."
            raise Unreachable(
                f"{err}\nThe connection was lost during a change, and the device has not come back after its "
                f"rollback timer. What it holds now is unknown. {advice}"
            ) from None
