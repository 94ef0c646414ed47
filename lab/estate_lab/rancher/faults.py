"""Switches that make the stand-in slow, racy or badly proxied, as a real Rancher server can be."""

from __future__ import annotations

import threading
from dataclasses import dataclass


@dataclass
class Faults:
    """The faults that a test has turned on. A number says how many more requests the fault affects."""

    forbidden_after_create: int = 0  # reads of a new cluster get 403, as before its role bindings arrive
    forbidden_when_gone: bool = False  # 403 replaces 404, as for a user who is not an administrator
    token_missing: int = 0  # reads before the controller creates default-token; a POST creates it at once
    token_conflict: bool = False  # the controller creates default-token just before a POST does
    token_empty: int = 0  # reads that show a registration token without its commands
    token_placeholder: int = 0  # reads that show its commands with {token} not filled in
    node_command: str | None = None  # served in place of the real one, with {token} and {url} filled in
    ignore_filters: bool = False  # collections ignore their filters
    link_root: str | None = None  # replaces the scheme and host in links, actions and paging
    bad_gateway: int = 0  # requests that a proxy answers with an HTML 502, without passing them on
    lost_answers: int = 0  # writes that take effect, and are then answered with that 502
    conflicts: int = 0  # updates that get 409 because a controller wrote first
    kubeconfig_unavailable: int = 0  # kubeconfig requests that get 503
    webhook_refusal: str | None = None  # an admission webhook refuses each update of /v1 with this message
    stuck_message: str | None = None  # no cluster becomes active, and this is its status message
    snapshot_error: str | None = None  # each etcd snapshot fails with this message

    def consume(self, name: str) -> bool:
        """Return whether the counted fault ``name`` affects this request, and count it down."""
        remaining: int = getattr(self, name)
        setattr(self, name, max(remaining - 1, 0))
        return remaining > 0


class RegistrationGate:
    """Blocks agents' registration requests while it is closed. ``reached`` is set once one is blocked."""

    def __init__(self) -> None:
        self.reached = threading.Event()
        self._opened = threading.Event()
        self._opened.set()
        self._lock = threading.Lock()
        self._remaining_passes = 0

    def close(self, after: int = 0) -> None:
        """Let ``after`` more requests through, and block all later ones."""
        self._remaining_passes = after
        self.reached.clear()
        self._opened.clear()

    def open(self) -> None:
        """Release the blocked requests, and stop blocking."""
        self._opened.set()

    def enter(self) -> None:
        """Block the calling request if the gate is closed."""
        with self._lock:
            self._remaining_passes -= 1
            if self._opened.is_set() or self._remaining_passes >= 0:
                return
        self.reached.set()
        self._opened.wait(300)
