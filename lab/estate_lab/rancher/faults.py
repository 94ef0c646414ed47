"""The ways in which a Rancher server can be slow, racy or badly proxied."""

from __future__ import annotations

import threading
from dataclasses import dataclass


@dataclass
class Faults:
    """A number is how many more requests meet the fault."""

    forbidden_after_create: int = 0  # reads of a new cluster, before its role bindings arrive
    forbidden_when_gone: bool = False  # what a user who is no admin gets in place of 404
    token_missing: int = 0  # reads before the controller makes default-token; a POST does not wait for it
    token_conflict: bool = False  # the controller makes it just before a POST does
    token_empty: int = 0  # reads that show it with no commands
    token_placeholder: int = 0  # reads that show it with {token} unfilled
    node_command: str | None = None  # served in place of the real one, with {token} and {url} filled in
    ignore_filters: bool = False
    link_root: str | None = None  # the scheme and host in links, actions and paging
    bad_gateway: int = 0  # answered in HTML by a proxy, without reaching Rancher
    lost_answers: int = 0  # writes that take effect and are then answered by that proxy
    conflicts: int = 0  # updates that a controller's write gets ahead of
    kubeconfig_unavailable: int = 0
    refusal: str | None = None  # an admission webhook refuses each update of /v1 with this message
    stuck: str | None = None  # no cluster becomes active, and this is its message

    def meets(self, name: str) -> bool:
        left: int = getattr(self, name)
        setattr(self, name, max(left - 1, 0))
        return left > 0


class Gate:
    """Holds registrations open. ``reached`` is set once one is waiting."""

    def __init__(self) -> None:
        self.reached = threading.Event()
        self._open = threading.Event()
        self._open.set()
        self._lock = threading.Lock()
        self._free = 0

    def close(self, after: int = 0) -> None:
        """Let ``after`` more nodes through, and hold the rest."""
        self._free = after
        self.reached.clear()
        self._open.clear()

    def open(self) -> None:
        self._open.set()

    def enter(self) -> None:
        with self._lock:
            self._free -= 1
            if self._open.is_set() or self._free >= 0:
                return
        self.reached.set()
        self._open.wait(300)
