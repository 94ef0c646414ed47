"""The terminal of one login: echo, line ends, paging, and the faults of the wire."""

from __future__ import annotations

import asyncio
import re
from contextlib import suppress

import asyncssh

from estate_lab.nodegrid.device import Device

CTRL_D = "\x04"
_LINE_END = re.compile(rb"\r\n?|\n|\x04")
_PAGER = "-- more --:"


class HangupError(Exception):
    """The login is over."""


class Tty:
    def __init__(self, device: Device, process: asyncssh.SSHServerProcess[bytes]) -> None:
        self.device, self._process = device, process
        self.paging = process.term_type is not None
        self._input = bytearray()
        self._output: list[str] = []

    @property
    def columns(self) -> int:
        return min(self._process.term_size[0] or 80, self.device.quirks.max_columns)

    def write(self, text: str) -> None:
        """Queue text. It leaves when the device next waits for input."""
        self._output.append(text.replace("\r\n", "\n").replace("\n", "\r\n"))

    async def flush(self) -> None:
        data, faults = "".join(self._output).encode(), self.device.faults
        self._output.clear()
        if not data:
            return
        if faults.latency:
            await asyncio.sleep(faults.latency)
        pieces, pause = [data], 0.0
        if faults.split_at_line_ends:
            pieces, pause = re.split(rb"(?=\r\n)", data), 0.01
        elif faults.split:
            pieces = [data[at : at + faults.split] for at in range(0, len(data), faults.split)]
            pause = 0.0002
        for piece in pieces:
            if self._process.is_closing():
                raise HangupError
            self._process.stdout.write(piece)
            if pause:
                await asyncio.sleep(pause)

    async def page(self, text: str) -> None:
        """Write lines, stopping at the pager after each screenful."""
        lines = text.splitlines(keepends=True)
        rows = (self._process.term_size[1] or 24) - 1 if self.paging else len(lines) or 1
        for start in range(0, len(lines), rows):
            if start:
                self.write(_PAGER)
                await self.read_line(echo=False)
                self.write("\r" + " " * len(_PAGER) + "\r")
            self.write("".join(lines[start : start + rows]))

    async def _fill(self) -> None:
        await self.flush()
        with suppress(asyncssh.TerminalSizeChanged, asyncssh.BreakReceived, asyncssh.SignalReceived):
            data = await self._process.stdin.read(65536)
            if not data:
                raise HangupError
            self._input += data

    async def read_key(self) -> str:
        while not self._input:
            await self._fill()
        return chr(self._input.pop(0))

    async def read_line(self, *, echo: bool = True) -> str:
        """Return the next line, or ``CTRL_D``. Characters are echoed as they arrive."""
        shown = 0
        while not (end := _LINE_END.search(self._input)):
            if echo and self._input.isascii():
                self._rub_out()
                self._echo(self._input[shown:].decode())
                shown = len(self._input)
            await self._fill()
        line, ending = bytes(self._input[: end.start()]), end.group()
        del self._input[: end.end()]
        if ending == CTRL_D.encode():
            return CTRL_D
        if echo:
            self._echo(line[shown:].decode(errors="replace"))
            self._output.append("\r\r\n" if self.device.quirks.doubled_returns else "\r\n")
        return line.decode(errors="replace")

    def _rub_out(self) -> None:
        """Backspace, for a person who types."""
        while self._input.endswith(b"\x7f"):
            self._output.append("\b \b" if len(self._input) > 1 else "")
            del self._input[-2:]

    def _echo(self, text: str) -> None:
        if self.device.quirks.redraws_long_echo:
            width = self.columns
            text = " \r".join(text[at : at + width] for at in range(0, len(text), width))
        self._output.append(text)

    async def ask(self, prompt: str, *, echo: bool = True) -> str:
        self.write(prompt)
        answer = await self.read_line(echo=echo)
        if not echo:
            self.write("\n")
        return answer

    def decorate(self, prompt: str) -> str:
        quirks = self.device.quirks
        if quirks.colour:
            prompt = f"\x1b[?1034h\x1b[1;32m{prompt}\x1b[0m"
        return {"before": f"\a{prompt}", "after": f"{prompt}\a", "none": prompt}[quirks.bell]
