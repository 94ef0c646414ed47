"""The commands ``config_start``, ``config_confirm`` and ``config_revert``, and the rollback timer."""

from __future__ import annotations

import asyncio
from typing import Protocol

from .quirks import Quirks
from .settings.tree import Entry, RefusedError


class TransactionalDevice(Protocol):
    """The parts of a device that a transaction reads and rolls back."""

    tree: Entry
    quirks: Quirks
    speed: float

    def replace(self, tree: Entry) -> None:
        """Make ``tree`` the device's committed settings."""


def _values_by_path(tree: Entry) -> dict[str, dict[str, str]]:
    return {path: entry.values for path, entry in tree.walk("")}


class Transactions:
    """A device's transaction. At most one is open. Its ``owner`` is any object that stands for a login."""

    def __init__(self, device: TransactionalDevice) -> None:
        self._device = device
        self.timeout = 60.0  # seconds on the device's clock
        self.owner: object | None = None
        # How many transactions have ended in each of these ways.
        self.confirmed = 0
        self.timed_out = 0
        self.rollback_tree: Entry | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._is_owner_disconnected = False

    def start(self, login: object) -> str:
        """Run ``config_start`` and return its output."""
        quirks = self._device.quirks
        if self.owner is None:
            self.owner = login
            self.rollback_tree = self._device.tree.copy()
            self._is_owner_disconnected = False
            if quirks.timer_starts_at == "start":
                self._restart_timer()
        elif self.owner is login or quirks.conflict_at == "start":
            raise RefusedError("Another configuration transaction is underway")
        return quirks.message("config_start")

    def before_write(self, login: object) -> None:
        """Refuse a write during another login's transaction. The owner's write may start the timer."""
        if self.owner is None:
            return
        if self.owner is not login:
            raise RefusedError("Another session has started a configuration transaction")
        if self._timer is None or self._device.quirks.activity_restarts_timer:
            self._restart_timer()

    def finish(self, login: object, command: str) -> str:
        """Run ``config_confirm`` or ``config_revert`` and return its output."""
        quirks = self._device.quirks
        may_take_over = self._is_owner_disconnected and quirks.confirm_from_other_login == "works"
        if self.owner is None:
            return quirks.message("no_transaction")
        if self.owner is not login and not may_take_over:
            if quirks.confirm_from_other_login == "ignored":
                return quirks.message(command)
            raise RefusedError("Another session has started a configuration transaction")
        self.confirmed += command == "config_confirm"
        self.end(revert=command == "config_revert")
        return quirks.message(command)

    def on_disconnect(self, login: object, *, noticed: bool) -> None:
        """Handle the loss of a login. The device has not ``noticed`` one that only hangs."""
        if self.owner is not login:
            return
        self._is_owner_disconnected = True
        reaction = self._device.quirks.on_disconnect
        if noticed and reaction != "wait":
            self.end(revert=reaction == "revert")
        elif self._timer is None:
            self._restart_timer()

    def end(self, *, revert: bool) -> None:
        """Close the open transaction, if there is one, and keep or revert its changes."""
        if self._timer:
            self._timer.cancel()
        rollback_tree = self.rollback_tree
        self.rollback_tree = None
        self._timer = None
        self.owner = None
        if revert and rollback_tree and _values_by_path(rollback_tree) != _values_by_path(self._device.tree):
            self._device.replace(rollback_tree)

    def _restart_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(self.timeout / self._device.speed, self._expire)

    def _expire(self) -> None:
        self.timed_out += 1
        self.end(revert=True)
