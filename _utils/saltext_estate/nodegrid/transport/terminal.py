"""A child process on a pseudo-terminal, read in linear time and written without blocking."""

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
from typing import Any, TypeVar

import pexpect
import ptyprocess  # type: ignore[import-untyped]

from saltext_estate.core import cancellation
from saltext_estate.core.errors import EstateError
from saltext_estate.core.waiting import Deadline

T = TypeVar("T")

_SIZE = (500, 10000)  # the device wraps tables and echo at the terminal's width
_TAIL = 4096
_MOST_OUTPUT = 64 * 2**20
_CONTROL = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*\x07|[()].|[@-Z=>78])|[\x00\x07]")

_inherited: list[object] = []  # see Terminal.abandon


class TerminalClosedError(Exception):
    """The child has ended."""


class TerminalTimeoutError(Exception):
    """The deadline passed, or the child printed more than any answer could be."""


def strip_controls(text: str) -> str:
    return _CONTROL.sub("", text)


def last_line(text: str) -> str:
    return text.rstrip("\r").rpartition("\n")[2].rpartition("\r")[2]


def require_program(program: str, package: str) -> str:
    found = shutil.which(program)
    if found is None:
        raise EstateError(f"The {program} program is not on the PATH of this minion. Install {package}.")
    return found


class _Child(pexpect.spawn):  # type: ignore[type-arg]
    def _spawnpty(self, args: list[str], **kwargs: Any) -> Any:
        """pexpect would fork, which in a large process with threads is slow, and can deadlock."""
        ours, theirs = os.openpty()
        try:
            fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", *_SIZE, 0, 0))
            # Opening the terminal, as the leader of a new session, makes it the one where ssh asks.
            streams: list[tuple[Any, ...]] = [(os.POSIX_SPAWN_OPEN, 0, os.ttyname(theirs), os.O_RDWR, 0)]
            streams += [(os.POSIX_SPAWN_DUP2, 0, 1), (os.POSIX_SPAWN_DUP2, 0, 2)]
            pid = os.posix_spawn(
                args[0], args, kwargs["env"], file_actions=streams, setsid=True, setsigdef=[signal.SIGHUP]
            )
        except (NotImplementedError, OSError):  # a Python that was built for an old C library has no setsid
            os.close(ours)
            return super()._spawnpty(args, **kwargs)  # type: ignore[misc]
        finally:
            os.close(theirs)
        return ptyprocess.PtyProcess(pid, ours)


class Terminal:
    def __init__(self, argv: list[str]) -> None:
        env = {**os.environ, "TERM": "vt100", "SSH_ASKPASS_REQUIRE": "never"}
        self._child = _Child(argv[0], argv[1:], env=env, dimensions=_SIZE, use_poll=True)
        self._child.ptyproc.delayafterclose = 0  # type: ignore[attr-defined]
        self._fd = self._child.child_fd
        os.set_blocking(self._fd, False)
        self._poller = select.poll()
        self._poller.register(self._fd, select.POLLIN)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._chunks: list[str] = []
        self._size = 0
        self._tail = ""
        self.line_ended = False  # whether what is unread holds a line end
        self.closed = False

    @property
    def asks_locally(self) -> bool:
        """Whether ssh itself is asking. Once the remote session runs, ssh puts the terminal in raw mode."""
        return bool(termios.tcgetattr(self._fd)[3] & termios.ICANON)

    def send(self, text: str, deadline: Deadline) -> None:
        """Reads while it writes: a long input stalls once its echo has filled the pipe."""
        cancellation.raise_if_cancelled()
        data = memoryview(text.encode())
        while True:
            try:
                data = data[os.write(self._fd, data[:4096]) :]
            except BlockingIOError:
                self._poller.modify(self._fd, select.POLLIN | select.POLLOUT)
                self._wait(deadline)
                self._poller.modify(self._fd, select.POLLIN)
            except OSError:
                raise TerminalClosedError from None
            if not data:
                return

    def read_until(self, find: Callable[[str], T | None], deadline: Deadline) -> T:
        """Read until ``find`` recognises the end of what is unread."""
        while not self._tail or (found := find(strip_controls(self._tail))) is None:
            self._wait(deadline)
        return found

    def take_output(self) -> str:
        """Hand over everything that is unread."""
        text = "".join(self._chunks)
        self._chunks, self._size, self._tail, self.line_ended = [], 0, "", False
        return strip_controls(text)

    def discard_output(self) -> None:
        """Forget what has arrived unasked. Raises ``Closed`` if the child has ended."""
        while self._poller.poll(0) and self._read():
            continue
        self.take_output()

    def _wait(self, deadline: Deadline) -> None:
        while True:
            cancellation.raise_if_cancelled()
            if not deadline.remaining:
                raise TerminalTimeoutError
            if self._poller.poll(min(deadline.remaining, cancellation.POLL_INTERVAL) * 1000):
                break
        self._read()

    def _read(self) -> bool:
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
        self._size += len(text)
        self._tail = (self._tail + text)[-_TAIL:]
        self.line_ended = self.line_ended or "\n" in text
        if self._size > _MOST_OUTPUT:
            raise TerminalTimeoutError
        return True

    def exit_status(self) -> int | None:
        """For a child that has closed its terminal."""
        status: int | None = self._child.wait()
        return status

    def close(self) -> None:
        """End the child and its helpers, such as a jump host's ssh."""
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
        """After a fork the child is the parent's, and pexpect would end it if this were collected."""
        self.closed = True
        _inherited.append(self._child)
