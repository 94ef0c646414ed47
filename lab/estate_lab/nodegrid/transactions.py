"""``config_start``, ``config_confirm``, ``config_revert`` and the rollback timer."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from estate_lab.nodegrid.settings.tree import Entry, RefusedError

if TYPE_CHECKING:
    from .device import Device


def _values(tree: Entry) -> dict[str, dict[str, str]]:
    return {path: entry.values for path, entry in tree.walk("")}


class Transactions:
    """A device has at most one open transaction. An owner is any object that stands for a login."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.timeout = 60.0  # on the device's clock
        self.owner: object | None = None
        self.confirmed = 0
        self.timed_out = 0
        self._snapshot: Entry | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._orphaned = False

    def start(self, login: object) -> str:
        quirks = self._device.quirks
        if self.owner is None:
            self.owner, self._snapshot, self._orphaned = login, self._device.tree.copy(), False
            if quirks.timer_starts_at == "start":
                self._wind()
        elif self.owner is login or quirks.conflict_at == "start":
            raise RefusedError("Another configuration transaction is underway")
        return quirks.message("config_start")

    def before_write(self, login: object) -> None:
        if self.owner is None:
            return
        if self.owner is not login:
            raise RefusedError("Another session has started a configuration transaction")
        if self._timer is None or self._device.quirks.activity_restarts_timer:
            self._wind()

    def finish(self, login: object, command: str) -> str:
        """Confirm or revert, as ``command`` says."""
        quirks = self._device.quirks
        inherited = self._orphaned and quirks.confirm_from_other_login == "works"
        if self.owner is None:
            return quirks.message("no_transaction")
        if self.owner is not login and not inherited:
            if quirks.confirm_from_other_login == "ignored":
                return quirks.message(command)
            raise RefusedError("Another session has started a configuration transaction")
        self.confirmed += command == "config_confirm"
        self.end(revert=command == "config_revert")
        return quirks.message(command)

    def lost(self, login: object, *, noticed: bool) -> None:
        """The login is gone. One that only hangs is not ``noticed``."""
        if self.owner is not login:
            return
        self._orphaned = True
        reaction = self._device.quirks.on_disconnect
        if noticed and reaction != "wait":
            self.end(revert=reaction == "revert")
        elif self._timer is None:
            self._wind()

    def end(self, *, revert: bool) -> None:
        if self._timer:
            self._timer.cancel()
        snapshot, self._snapshot, self._timer, self.owner = self._snapshot, None, None, None
        if revert and snapshot and _values(snapshot) != _values(self._device.tree):
            self._device.replace(snapshot)

    def _wind(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(self.timeout / self._device.speed, self._expire)

    def _expire(self) -> None:
        self.timed_out += 1
        self.end(revert=True)
