"""Runs a child process on a pseudo-terminal. Reading takes linear time, and writing never blocks."""

from __future__ import annotations

import codecs
import fcntl
import os
import re
import select
import shutil
import signal
import struct
import termios
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import pexpect
import ptyprocess  # type: ignore[import-untyped]

from saltext_estate.core import cancellation
from saltext_estate.core.errors import EstateError
from saltext_estate.core.waiting import Deadline

T = TypeVar("T")

_ROWS_AND_COLUMNS = (500, 10000)  # the device wraps tables and echo at the terminal's width
_TAIL_LENGTH = 4096
MAX_OUTPUT_LENGTH = 64 * 2**20
_CONTROL_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*\x07|[()].|[@-Z=>78])|[\x00\x07]")

_abandoned_children: list[object] = []  # see Terminal.abandon


class TerminalClosedError(Exception):
    """The child process has ended."""


class TerminalTimeoutError(Exception):
    """The deadline passed, or the child printed more than any answer could be."""


def strip_controls(text: str) -> str:
    """Remove the terminal's escape sequences, NUL bytes and bells from ``text``."""
    return _CONTROL_SEQUENCE.sub("", text)


def last_line(text: str) -> str:
    """Return the last line of ``text`` as a terminal shows it: a carriage return starts the line again."""
    return text.rstrip("\r").rpartition("\n")[2].rpartition("\r")[2]


def require_program(program: str, package: str) -> str:
    """Return the path of ``program``, or raise an error that says to install ``package``."""
    path = shutil.which(program)
    if path is None:
        raise EstateError(f"The {program} program is not on the PATH of this minion. Install {package}.")
    return path


def _spawn_on_terminal(argv: list[str], env: dict[str, str], terminal_path: str) -> int:
    """Start a program in a new session on this terminal, where ssh asks for passwords. Return its pid."""
    streams: list[tuple[Any, ...]] = [(os.POSIX_SPAWN_OPEN, 0, terminal_path, os.O_RDWR, 0)]
    streams += [(os.POSIX_SPAWN_DUP2, 0, 1), (os.POSIX_SPAWN_DUP2, 0, 2)]
    spawn = partial(os.posix_spawn, file_actions=streams, setsigdef=[signal.SIGHUP])
    try:
        return spawn(argv[0], argv, env, setsid=True)  # a session's leader takes the terminal that it opens
    except NotImplementedError:  # a Python that was built for an old C library
        setsid = require_program("setsid", "util-linux")
        return spawn(setsid, [setsid, "-c", *argv], env)


class _ChildProcess(pexpect.spawn):  # type: ignore[type-arg]
    def _spawnpty(self, args: list[str], **kwargs: Any) -> Any:
        """Start the child without pexpect's fork, which is slow in a large process and unsafe in threads."""
        parent_fd, child_fd = os.openpty()
        try:
            fcntl.ioctl(parent_fd, termios.TIOCSWINSZ, struct.pack("4H", *_ROWS_AND_COLUMNS, 0, 0))
            pid = _spawn_on_terminal(args, kwargs["env"], os.ttyname(child_fd))
        except BaseException:
            os.close(parent_fd)
            raise
        finally:
            os.close(child_fd)
        return ptyprocess.PtyProcess(pid, parent_fd)


class Terminal:
    """
    A running program such as ssh, and a buffer of its output.

    Passwords pass through here, so it logs nothing. It also never raises from one of pexpect's errors,
    whose text holds pexpect's buffer.
    """

    def __init__(self, argv: list[str]) -> None:
        env = {**os.environ, "TERM": "vt100", "SSH_ASKPASS_REQUIRE": "never"}
        try:
            self._child = _ChildProcess(argv[0], argv[1:], env=env, use_poll=True)
        except OSError as error:
            raise EstateError(f"{argv[0]} could not be started: {error.strerror}.") from error
        self._child.ptyproc.delayafterclose = 0  # type: ignore[attr-defined]
        self._fd = self._child.child_fd
        os.set_blocking(self._fd, False)
        self._poller = select.poll()
        self._poller.register(self._fd, select.POLLIN)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._chunks: list[str] = []
        self._buffered_length = 0
        self._tail = ""  # the end of the buffer, which is all that is searched for a prompt
        self.has_line_end = False  # whether the buffer holds a line end
        self.closed = False

    @property
    def is_local_prompt(self) -> bool:
        """Return whether ssh itself is asking. Once the remote session runs, the terminal is in raw mode."""
        return bool(termios.tcgetattr(self._fd)[3] & termios.ICANON)

    def send(self, text: str, deadline: Deadline) -> None:
        """Write ``text``, reading meanwhile: a long input would stall once its echo has filled the pipe."""
        cancellation.raise_if_cancelled()
        if self.closed:  # its descriptor may by now be another connection's
            raise TerminalClosedError
        unsent = memoryview(text.encode())
        while True:
            try:
                unsent = unsent[os.write(self._fd, unsent[:4096]) :]
            except BlockingIOError:
                self._poller.modify(self._fd, select.POLLIN | select.POLLOUT)
                self._wait_and_read(deadline)
                self._poller.modify(self._fd, select.POLLIN)
            except OSError as error:
                raise TerminalClosedError from error
            if not unsent:
                return

    def read_until(self, parse_tail: Callable[[str], T | None], deadline: Deadline) -> T:
        """Read until ``parse_tail`` returns something for the end of the buffer, and return that."""
        while True:
            result = parse_tail(strip_controls(self._tail)) if self._tail else None
            if result is not None:
                return result
            self._wait_and_read(deadline)

    def take_output(self) -> str:
        """Return the buffered output without control sequences, and empty the buffer."""
        return strip_controls(self._take_raw())

    def read_raw(self, deadline: Deadline) -> str:
        """Wait for any output, and return it with its control sequences."""
        cancellation.raise_if_cancelled()
        if self.closed:
            raise TerminalClosedError
        if self._poller.poll(0):  # what has arrived counts even if the deadline has passed
            self._read_chunk()
        while not self._buffered_length:
            self._wait_and_read(deadline)
        return self._take_raw()

    def _take_raw(self) -> str:
        text = "".join(self._chunks)
        self._chunks = []
        self._buffered_length = 0
        self._tail = ""
        self.has_line_end = False
        return text

    def discard_output(self) -> None:
        """Drop all output that has arrived. Raises ``TerminalClosedError`` if the child has ended."""
        while self._poller.poll(0) and self._read_chunk():
            continue
        self.take_output()

    def _wait_and_read(self, deadline: Deadline) -> None:
        while True:
            cancellation.raise_if_cancelled()
            if not deadline.remaining:
                raise TerminalTimeoutError
            if self._poller.poll(min(deadline.remaining, cancellation.POLL_INTERVAL) * 1000):
                break
        self._read_chunk()

    def _read_chunk(self) -> bool:
        """Add the available output to the buffer, and return whether there was any."""
        try:
            data = os.read(self._fd, 65536)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            raise TerminalClosedError
        text = self._decoder.decode(data)
        self._chunks.append(text)
        self._buffered_length += len(text)
        self._tail = (self._tail + text)[-_TAIL_LENGTH:]
        self.has_line_end = self.has_line_end or "\n" in text
        if self._buffered_length > MAX_OUTPUT_LENGTH:
            raise TerminalTimeoutError
        return True

    def exit_status(self) -> int | None:
        """Return the exit status of a child that has closed its terminal, or None if a signal ended it."""
        status: int | None = self._child.wait()
        return status

    def close(self) -> None:
        """Kill the child and its own children, such as a jump host's ssh."""
        if self.closed:
            return
        self.closed = True
        with suppress(pexpect.ExceptionPexpect, OSError):
            if self._child.pid and self._child.isalive():
                os.killpg(self._child.pid, signal.SIGKILL)
                self._child.wait()
        with suppress(pexpect.ExceptionPexpect, OSError):
            self._child.close()

    def abandon(self) -> None:
        """
        Stop using the child without ending it. After a fork, it belongs to the parent process.

        A reference to it is kept, because pexpect ends a child that is garbage-collected.
        """
        self.closed = True
        _abandoned_children.append(self._child)
