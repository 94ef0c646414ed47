"""
The open console of one port, and the only way for keys to reach it.

The unit can end a console at any moment, and keys in flight then reach its own CLI. That runs nothing without
a line end. So a line end is sent only once the text before it is known to have gone to the equipment: by its
exact echo, or else by the unit answering its help key. If the console ends after that, the CLI gets an empty
line.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from saltext_estate.core.waiting import Deadline
from saltext_estate.nodegrid.console.config import ConsoleConfig
from saltext_estate.nodegrid.console.ports import Port
from saltext_estate.nodegrid.errors import ConsoleEndedError, ConsoleError
from saltext_estate.nodegrid.settings.text.show_output import Row
from saltext_estate.nodegrid.transport import screen
from saltext_estate.nodegrid.transport.foreground import ForegroundCommand
from saltext_estate.nodegrid.transport.session import Session
from saltext_estate.nodegrid.transport.terminal import strip_controls

ENTER = "\r"
INTERRUPT = "\x03"  # Ctrl-C
ERASE_LINE = "\x15"  # Ctrl-U
REDRAW = "\x0c"  # Ctrl-L

_LINE_ENDS = "\r\n\x0f"  # a line editor also runs its line at Ctrl-O
_KEYS_WITHOUT_TEXT = f" {INTERRUPT}{ERASE_LINE}{REDRAW}"
_SILENCE_FACTOR = 20  # of quiet_time
_SHORTEST_HELP_LINE = 8
_KEY_NOTATION = re.compile(r"\^[@-_a-z]|[!-~]")
_ATTACHED_NOTICE = re.compile(r"to cli \]|attached\]")
_READ_ONLY_NOTICE = re.compile(r"read-only -- use .* for help\]|Device session is read-only")
_BUSY_NOTICE = re.compile(r"Device is in use|logged in to share session in this device")


class PortBusyError(ConsoleError):
    """Someone else has the port, or this account may only watch it."""


def _parse_keys(notation: str) -> str:
    """Return the keys that a setting such as ``^Ec`` stands for."""
    keys = _KEY_NOTATION.findall(notation)
    return "".join(chr(ord(key[1].upper()) & 0x1F) if len(key) == 2 else key for key in keys)


@dataclass(frozen=True)
class UnitKeys:
    """The keys that the unit takes for itself instead of passing them on."""

    escape: str
    power: str

    @classmethod
    def from_page(cls, access_page: Row) -> UnitKeys:
        """Return the keys in a port's settings. Raises ``ConsoleError`` if they cannot be worked with."""
        notation = access_page.get("escape_sequence", "")
        keys = cls(_parse_keys(notation), _parse_keys(access_page.get("power_control_key", "")))
        if len(keys.escape) != 2 or keys.intercepts(_KEYS_WITHOUT_TEXT + ENTER):
            raise ConsoleError(
                f'its escape_sequence "{notation}" is not two keys, or that or its power_control_key starts '
                "with ^C, ^L, ^M or ^U, which a console needs. Set them to ^Ec and ^O. Nothing was sent."
            )
        return keys

    def intercepts(self, keys: str) -> bool:
        """Return whether ``keys`` holds the start of the escape sequence or of the power key."""
        return any(sequence[0] in keys for sequence in (self.escape, self.power) if sequence)

    def check(self, keys: Iterable[str], description: str) -> None:
        """Raise ``ConsoleError`` if the unit would take a part of any of ``keys``."""
        if any(map(self.intercepts, keys)):
            raise ConsoleError(
                f"{description} holds the port's escape_sequence or power_control_key, on which the Nodegrid "
                "would act. It was not sent."
            )


def _is_subsequence(text: str, output: str) -> bool:
    remaining = iter(output)
    return all(char in remaining for char in text if char != " ")


class Attachment:
    """A console from ``connect`` until ``leave``. Once it has ended, ``ConsoleEndedError`` is raised."""

    def __init__(self, session: Session, port: Port, unit_keys: UnitKeys, config: ConsoleConfig) -> None:
        """Connect to the port. The caller must call ``leave``, and before any key ``wait_until_attached``."""
        self.unit_keys = unit_keys
        self._config = config
        session.run(f"cd {port.access_path}")
        self._command = ForegroundCommand(session, "connect", _SILENCE_FACTOR * config.quiet_time)
        self._has_unconfirmed_text = False  # whether typed text may be in the CLI's line
        self.round_trip = self._command.round_trip
        self.quiet = config.quiet_time + self.round_trip / 2  # seconds without output that end a burst
        self.silence = self._command.silence  # seconds after which nothing more is expected

    # Reading

    @property
    def tail(self) -> str:
        """The end of the output since the last ``take``."""
        return self._command.tail

    @property
    def raw_output(self) -> str:
        """All output since the last ``take``, with its control characters."""
        return self._command.raw_output

    def take(self) -> str:
        """Return the output since the last call."""
        return self._command.take()

    def receive(self, seconds: float) -> bool:
        """Wait at most ``seconds`` for more output, and return whether any came."""
        self._raise_if_ended()
        has_output = self._command.receive(seconds)
        self._raise_if_ended()
        return has_output

    def wait_until_quiet(self, seconds: float | None = None) -> None:
        """Read until the output pauses, or for at most ``prompt_timeout``."""
        deadline = Deadline(self._config.prompt_timeout)
        while self.receive(seconds or self.quiet) and deadline.remaining:
            continue

    def _raise_if_ended(self) -> None:
        if self._command.has_ended:
            raise ConsoleEndedError(
                "the Nodegrid ended the console, by its idle timeout or for another user."
            )

    # Attaching and leaving

    def wait_until_attached(self) -> None:
        """Wait for the unit's banner or, as that can be switched off, for silence."""
        deadline = Deadline(self._config.prompt_timeout)
        try:
            self._raise_if_ended()
            while (
                not _ATTACHED_NOTICE.search(self.tail) and deadline.remaining and self.receive(self.silence)
            ):
                continue
        except ConsoleEndedError as error:
            self.raise_if_refused()
            raise ConsoleError(
                f"the Nodegrid refused the console: {' '.join(self.take().split())}"
            ) from error

    def raise_if_refused(self) -> None:
        """Raise ``PortBusyError`` if the output has such a notice. A command's output could imitate one."""
        if _READ_ONLY_NOTICE.search(self.tail):
            raise PortBusyError("the console is read-only.")
        if _BUSY_NOTICE.search(self.tail):
            raise PortBusyError("the console is in use.")

    def leave(self) -> None:
        """Leave by the escape sequence. In any doubt about the CLI, its connection is closed."""
        erase = ERASE_LINE if self._has_unconfirmed_text else ""
        self._command.finish(f"{erase}{self.unit_keys.escape}.", may_reuse=not self._has_unconfirmed_text)

    # Typing

    def press(self, keys: str) -> None:
        """Send keys, without waiting for an echo. A line end waits for proof that the console is open."""
        self.unit_keys.check([keys], "a key")
        for part in re.findall(f"[{_LINE_ENDS}]|[^{_LINE_ENDS}]+", keys):
            self._raise_if_ended()
            if part in _LINE_ENDS and self._has_unconfirmed_text:
                self._confirm_attached()
            self._has_unconfirmed_text |= bool(part.strip(_KEYS_WITHOUT_TEXT + _LINE_ENDS))
            self._command.send(part)

    def type_line(self, text: str) -> None:
        """Type ``text``, and wait until all of it has been echoed. The echo is dropped."""
        self.receive(0)
        self.take()
        self.press(text)
        deadline = Deadline(self._config.prompt_timeout)
        while text.strip():
            if screen.render(self.raw_output).strip(" ") == text.strip():
                self._has_unconfirmed_text = False
                break
            # The equipment may scroll a long line, or log a message in the middle of it.
            is_echoed = _is_subsequence(text, strip_controls(self.raw_output))
            has_more = self.receive(min(self.quiet, deadline.remaining) if is_echoed else deadline.remaining)
            if is_echoed and not (has_more and deadline.remaining):
                self._confirm_attached()
                break
            if not deadline.remaining:
                raise ConsoleError(
                    f"the equipment did not echo all of a line within {deadline.seconds:g} s, so it was "
                    "not entered. It may be busy, or losing characters: check the port's flow_control."
                )
        self.take()

    def enter(self, text: str) -> None:
        """Type ``text`` and, once it has been echoed, a line end."""
        self.type_line(text)
        self.press(ENTER)

    def enter_secret(self, secret: str) -> None:
        """Type a password and a line end, unless the equipment echoes it: then it was not asking for one."""
        self.unit_keys.check([secret], "the password")
        self.receive(0)
        self.take()
        self.press(secret)
        self.wait_until_quiet(self.quiet + self.round_trip)
        echo = self.take()
        self._confirm_attached()
        if secret in echo.replace("\n", "") and secret.strip("*"):
            self.press(ERASE_LINE)
            raise ConsoleError("the equipment echoed the password, so it was erased and not entered.")
        self.press(ENTER)

    def _confirm_attached(self) -> None:
        """
        Prove that all keys so far went to the equipment. What is printed meanwhile is dropped.

        The unit answers its help key only within a console, in unknown words. So it is asked twice: a notice
        that the console has ended would not be repeated.
        """
        self.take()
        self._command.send(f"{self.unit_keys.escape}?" * 2)
        deadline = Deadline(self._config.prompt_timeout)
        while True:
            lines = [line for line in self.tail.split("\n")[:-1] if len(line.strip()) >= _SHORTEST_HELP_LINE]
            if len(set(lines)) < len(lines):
                break
            if not deadline.remaining:
                raise ConsoleError(
                    "the Nodegrid did not answer the port's escape_sequence followed by ?, so the console "
                    "may have ended. The line was not entered."
                )
            self.receive(deadline.remaining)
        self.wait_until_quiet()
        self._has_unconfirmed_text = False
        self.take()
