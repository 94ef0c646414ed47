"""
Runs a CLI command that takes over the terminal, such as ``connect`` or a log viewer.

What such a command prints can hold anything, even this unit's own prompt. So a random marker follows it on
the same line. The CLI refuses the marker once the command has ended, and nothing else can know it.
"""

from __future__ import annotations

import logging
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from saltext_estate.core.waiting import Deadline
from saltext_estate.nodegrid.errors import ConnectionLostError, PromptTimeoutError

from . import prompts, screen
from .session import Session
from .terminal import MAX_OUTPUT_LENGTH, TerminalClosedError, TerminalTimeoutError

log = logging.getLogger(__name__)

_TAIL_LENGTH = 4096
_LONGEST_ROUND_TRIP = 2.0
_SECONDS_TO_END = 10.0


class ForegroundCommand:
    """A running command and its output. The session takes no other line until ``finish`` has been called."""

    def __init__(self, session: Session, command: str, silence: float) -> None:
        """
        Start ``command``.

        Firmware may drop the marker. The CLI's own prompt then counts as the end if nothing follows it for
        ``silence`` seconds.
        """
        self._session = session
        self._command = command
        self._marker = f"end{secrets.token_hex(6)}"
        user = re.escape(session.prompt.text.lstrip("[+").rpartition("@")[0])
        # Any host name, since it may be changed meanwhile.
        self._own_prompt = re.compile(rf"\[\+?{user}@\S+ {re.escape(session.prompt.path)}\]#")
        self._chunks: list[str] = []  # what has arrived since the last `take`
        self._length = 0  # of all that has arrived
        self._tail = ""  # the end of the chunks
        self._recent = ""  # the end of all output, whether taken or not
        self._has_marker = False
        self._is_finished = False
        self.has_ended = False
        deadline = Deadline(session.config.timeouts.command)
        with self._closing_on_failure():
            self._terminal = session.hand_over(f"{command}; {self._marker}", deadline)
            output = ""
            while "\n" not in output:
                output += self._terminal.read_raw(deadline)
        self.round_trip = min(deadline.elapsed, _LONGEST_ROUND_TRIP)  # seconds
        self.silence = silence + 2 * self.round_trip
        self._add(output.partition("\n")[2])  # without the echo
        self._watch_for_end()

    @property
    def tail(self) -> str:
        """The end of the output since the last ``take``, with at least all of the last piece received."""
        return screen.render(self._tail)

    @property
    def raw_output(self) -> str:
        """All output since the last ``take``, with its control characters."""
        return "".join(self._chunks)

    def take(self) -> str:
        """Return the output since the last call, as lines. After the end, the CLI's part is left out."""
        output, self._tail = screen.split_unfinished(self.raw_output)
        self._chunks = [self._tail]
        text = screen.render(output)
        if self._marker in text:
            return text.partition(self._marker)[0].rpartition("\n")[0]
        return text.rpartition("\n")[0] if self.has_ended else text

    def send(self, keys: str) -> None:
        """Send keys. If the command has ended unnoticed, the CLI gets them."""
        with self._closing_on_failure():
            self._terminal.send(keys, Deadline(self._session.config.timeouts.command))

    def receive(self, seconds: float) -> bool:
        """Wait at most ``seconds`` for more output, and return whether any came. Then see ``has_ended``."""
        if not self._read(seconds):
            return False
        self._watch_for_end()
        return True

    def _watch_for_end(self) -> None:
        """Read on while the last line holds the CLI's own prompt, so that no caller answers that."""
        deadline = Deadline(_SECONDS_TO_END)
        while not self._has_marker and self._own_prompt.search(self._last_line()):
            if not deadline.remaining or not self._read(self.silence):
                self.has_ended = True
                return

    def _last_line(self) -> str:
        return screen.render(self._recent.rpartition("\n")[2])

    def _read(self, seconds: float) -> bool:
        with self._closing_on_failure():
            try:
                self._add(self._terminal.read_raw(Deadline(seconds)))
            except TerminalTimeoutError:
                return False
        if self._length > MAX_OUTPUT_LENGTH:
            self._session.close()
            raise PromptTimeoutError(
                f"{self._session.endpoint}: more than 64 MiB of output, so it was cut off."
            )
        return True

    def _add(self, text: str) -> None:
        self._chunks.append(text)
        self._length += len(text)
        self._tail = self._tail[-_TAIL_LENGTH:] + text
        self._recent = self._recent[-_TAIL_LENGTH:] + text
        if self._marker in self._recent:
            self._has_marker = True
            self.has_ended = True

    def finish(self, keys: str, *, may_reuse: bool = True) -> None:
        """
        End the command with ``keys`` unless it has ended, and give the terminal back to the session.

        Without proof that the CLI is back, the connection is closed instead. So it is without
        ``may_reuse``, which a caller passes if text that it typed may be waiting in the CLI's line.
        """
        if self._is_finished:
            return
        self._is_finished = True
        with suppress(ConnectionLostError):
            if not self.has_ended:
                self.send(keys)
            deadline = Deadline(_SECONDS_TO_END)
            while not self.has_ended and deadline.remaining:
                self.receive(deadline.remaining)
            while may_reuse and self._has_marker and deadline.remaining:
                if prompts.CLI_PROMPT.fullmatch(self._last_line()):
                    self._session.take_back()
                    return
                self._read(deadline.remaining)
        log.debug("%s: closing the session, as %s may not have ended", self._session.endpoint, self._command)
        self._session.close()

    @contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        endpoint = self._session.endpoint
        try:
            yield
        except TerminalClosedError as error:
            self._session.close()
            raise ConnectionLostError(
                f'{endpoint}: the connection ended during "{self._command}".'
            ) from error
        except TerminalTimeoutError as error:
            self._session.close()
            raise PromptTimeoutError(f'{endpoint}: the unit stalled during "{self._command}".') from error
