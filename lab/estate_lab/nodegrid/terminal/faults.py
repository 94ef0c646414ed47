"""Fire the faults that a test has tied to a command."""

from __future__ import annotations

import re
from collections.abc import Callable

from .tty import HangupError, Tty


class CommandFaults:
    """The faults of one CLI session. ``drop`` closes its connection at once."""

    def __init__(self, tty: Tty, drop: Callable[[], None]) -> None:
        self._tty = tty
        self._device = tty.device
        self._drop = drop

    async def fire_before(self, command: str) -> None:
        """Apply the faults that fire before a command runs."""
        self._drop_on("drop_before", command)
        if self._fires("hang_on", command):
            while True:
                await self._tty.read_key()
        if self._fires("rival_before", command):
            for path, values in self._device.rival.items():
                self._device.settings[path] = values
            self._device.changed()

    def fire_after(self, command: str) -> None:
        """Apply the fault that fires between a command and its reply."""
        self._drop_on("drop_after", command)

    def _drop_on(self, fault: str, command: str) -> None:
        if self._fires(fault, command):
            self._drop()
            raise HangupError

    def _fires(self, fault: str, command: str) -> bool:
        """Return whether the pattern of the named fault fires on this command. It is then cleared."""
        pattern = getattr(self._device.faults, fault)
        if not pattern or not re.search(pattern, command):
            return False
        if self._device.faults.skipped_matches:
            self._device.faults.skipped_matches -= 1
            return False
        setattr(self._device.faults, fault, "")
        return True
