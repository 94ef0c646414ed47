"""The open sessions of a unit, and its event log."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timezone

LOGIN_EVENT = 200
LOGOUT_EVENT = 201
_KEPT_EVENTS = 2000


def _now() -> datetime:
    return datetime.now(timezone.utc)


@dataclass(eq=False)
class UserSession:
    """A login to the unit or, with ``port``, a console that a user has open."""

    reference: int
    user: str
    source: str
    port: str = ""
    is_read_only: bool = False
    started: datetime = field(default_factory=_now)
    show: Callable[[str], None] = lambda text: None  # gets what the port's equipment prints
    on_terminate: Callable[[], None] = lambda: None


class Activity:
    """Who is on a unit now, and what has happened on it."""

    def __init__(self) -> None:
        self.sessions: list[UserSession] = []
        self.events: deque[str] = deque(maxlen=_KEPT_EVENTS)
        self._references = itertools.count(4101)

    def log_event(self, number: int, text: str) -> None:
        """Add a line to the event log."""
        self.events.append(f"<{_now():%Y-%m-%dT%H:%M:%SZ}> Event ID {number}: {text}")

    def open_session(self, user: str, source: str, port: str = "") -> UserSession:
        """Start a session and return it."""
        session = UserSession(next(self._references), user, source, port)
        self.sessions.append(session)
        if not port:
            self.log_event(LOGIN_EVENT, f"A user logged into the system. User: {user}@{source}.")
        return session

    def close_session(self, session: UserSession) -> None:
        """End a session, if it is still open."""
        if session in self.sessions:
            self.sessions.remove(session)
            if not session.port:
                self.log_event(LOGOUT_EVENT, f"A user logged out of the system. User: {session.user}.")

    def terminate(self, session: UserSession) -> None:
        """End a session against its user's will."""
        self.close_session(session)
        session.on_terminate()

    def sessions_on(self, port: str) -> list[UserSession]:
        """Return the consoles that are open on a physical port."""
        return [session for session in self.sessions if session.port == port]
