"""The terminal of one login: echo, line ends, paging, and injected delays and splits."""

from __future__ import annotations

import asyncio
import re
from contextlib import suppress

import asyncssh

from estate_lab.nodegrid.device import Device

CTRL_D = "\x04"
_LINE_END = re.compile(rb"\r\n?|\n|\x04")
_PAGER_PROMPT = "-- more --:"


class HangupError(Exception):
    """The connection has closed, or the device is closing it."""


class Tty:
    """Reads a user's keys and writes the device's output, as a terminal does."""

    def __init__(self, device: Device, process: asyncssh.SSHServerProcess[bytes]) -> None:
        self.device = device
        self._process = process
        self.paging = process.term_type is not None
        self._input = bytearray()
        self._output: list[str] = []
        self._is_waiting = False  # whether all output is sent, and the device waits for input

    @property
    def columns(self) -> int:
        """The width that the device formats its output for."""
        return min(self._process.term_size[0] or 80, self.device.quirks.max_columns)

    def write(self, text: str) -> None:
        """Queue text. It is sent when the device next waits for input."""
        self._output.append(text.replace("\r\n", "\n").replace("\n", "\r\n"))

    def write_now(self, text: str) -> None:
        """Write text that may come while the device waits for input, such as a router's boot messages."""
        self.write(text)
        if self._is_waiting and not self._process.is_closing():
            self._process.stdout.write(self._take_output())

    def _take_output(self) -> bytes:
        data = "".join(self._output).encode(errors="surrogateescape")  # line noise is not UTF-8
        self._output.clear()
        return data

    async def flush(self) -> None:
        """Send the queued text, late or in pieces if the faults say so."""
        data = self._take_output()
        faults = self.device.faults
        if not data:
            return
        if faults.latency:
            await asyncio.sleep(faults.latency)
        pieces = [data]
        pause_seconds = 0.0
        if faults.split_at_line_ends:
            pieces = re.split(rb"(?=\r\n)", data)
            pause_seconds = 0.01
        elif faults.split:
            pieces = [data[offset : offset + faults.split] for offset in range(0, len(data), faults.split)]
            pause_seconds = 0.0002
        for piece in pieces:
            if self._process.is_closing():
                raise HangupError
            self._process.stdout.write(piece)
            if pause_seconds:
                await asyncio.sleep(pause_seconds)

    async def write_paged(self, text: str) -> None:
        """Write lines, stopping at the pager after each screenful."""
        lines = text.splitlines(keepends=True)
        screen_rows = (self._process.term_size[1] or 24) - 1 if self.paging else len(lines) or 1
        for start in range(0, len(lines), screen_rows):
            if start:
                self.write(_PAGER_PROMPT)
                await self.read_line(echo=False)
                self.write("\r" + " " * len(_PAGER_PROMPT) + "\r")
            self.write("".join(lines[start : start + screen_rows]))

    async def _receive_input(self) -> None:
        while self._output:
            await self.flush()
        self._is_waiting = True
        try:
            with suppress(asyncssh.TerminalSizeChanged, asyncssh.BreakReceived, asyncssh.SignalReceived):
                data = await self._process.stdin.read(65536)
                if not data:
                    raise HangupError
                self._input += data
        finally:
            self._is_waiting = False

    @property
    def unread_input(self) -> str:
        """What has been typed, and not yet read."""
        return self._input.decode(errors="replace")

    async def wait_for_input(self) -> None:
        """Wait until there is a key to read."""
        while not self._input:
            await self._receive_input()

    async def read_key(self) -> str:
        """Return the next character, without echo."""
        await self.wait_for_input()
        return chr(self._input.pop(0))

    async def skip_key(self, key: str) -> bool:
        """Wait for the next character, and return whether it is ``key``. Only then is it read."""
        await self.wait_for_input()
        return self._input[0] == ord(key) and bool(await self.read_key())

    async def read_line(self, *, echo: bool = True) -> str:
        """Return the next line, or ``CTRL_D``. Characters are echoed as they arrive."""
        echoed_length = 0
        while not (line_end := _LINE_END.search(self._input)):
            if echo and self._input.isascii():
                self._apply_backspaces()
                self._echo(self._input[echoed_length:].decode())
                echoed_length = len(self._input)
            await self._receive_input()
        line = bytes(self._input[: line_end.start()])
        ending = line_end.group()
        del self._input[: line_end.end()]
        if ending == CTRL_D.encode():
            return CTRL_D
        if echo:
            self._echo(line[echoed_length:].decode(errors="replace"))
            self._output.append("\r\r\n" if self.device.quirks.doubled_returns else "\r\n")
        # As in a line editor, Ctrl-U erases the line so far, and Ctrl-E and Ctrl-L leave it as it is.
        return line.rpartition(b"\x15")[2].translate(None, b"\x05\x0c").decode(errors="replace")

    def _apply_backspaces(self) -> None:
        """Apply trailing backspaces to the input, for a person who types interactively."""
        while self._input.endswith(b"\x7f"):
            self._output.append("\b \b" if len(self._input) > 1 else "")
            del self._input[-2:]

    def _echo(self, text: str) -> None:
        if self.device.quirks.redraws_long_echo:
            width = self.columns
            text = " \r".join(text[offset : offset + width] for offset in range(0, len(text), width))
        self._output.append(text)

    async def ask(self, prompt: str, *, echo: bool = True) -> str:
        """Write a prompt and return the line that is typed in reply."""
        self.write(prompt)
        answer = await self.read_line(echo=echo)
        if not echo:
            self.write("\n")
        return answer

    def decorate_prompt(self, prompt: str) -> str:
        """Return the prompt with the colour codes and the bell that the quirks call for."""
        quirks = self.device.quirks
        if quirks.colour:
            prompt = f"\x1b[?1034h\x1b[1;32m{prompt}\x1b[0m"
        return {"before": f"\a{prompt}", "after": f"{prompt}\a", "none": prompt}[quirks.bell]
