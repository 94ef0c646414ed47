"""Answers the password prompts between starting ssh or scp and being logged in."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable
from typing import TypeVar

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.redaction import scrub
from saltext_estate.core.waiting import Deadline, retry_until
from saltext_estate.nodegrid.config import Endpoint, ProxyConfig
from saltext_estate.nodegrid.errors import (
    HostKeyError,
    JumpHostBusyError,
    LoginRejectedError,
    PasswordExpiredError,
    UnreachableError,
)

from . import ssh
from .terminal import Terminal, TerminalClosedError, TerminalTimeoutError, last_line

log = logging.getLogger(__name__)

T = TypeVar("T")

# The first three are the questions of a forced password change.
_QUESTIONS = {
    "current": re.compile(r"(\(\S+\) )?(current|\(current\) unix|old) password: ", re.I),
    "retype": re.compile(r"(\(\S+\) )?(retype|confirm) new( unix)? password: ", re.I),
    "new": re.compile(r"(\(\S+\) )?(enter )?new( unix)? password: ", re.I),
    "password": re.compile(r"(\(\S+@\S+\) |\S+@\S+'s )?password: ", re.I),
    "passphrase": re.compile(r"Enter passphrase for .*: "),
}
_HOST_IN_QUESTION = re.compile(r"\(?\S+@([^\s@]+?)(\)|'s) ")
_HOST_IN_REFUSAL = re.compile(r"@(\S+): Permission denied \(")
# What the ssh to a jump host says when that drops it. The ssh to the device reads from a pipe, so it sees
# no reset and no address. An older version of it adds a second "kex_exchange_identification".
_DROPPED_BY_JUMP_HOST = re.compile(
    r"Connection reset by|Connection closed by (?!UNKNOWN)\S+ port"
    r"|kex_exchange_identification.*kex_exchange_identification",
    re.DOTALL,
)
_SCP_CLOSING_LINE = re.compile(r"\S*scp: Connection closed")
_SECONDS_AFTER_CHANGE = 10.0  # how long the device has to refuse a new password


class PasswordChanged(Exception):
    """The forced password change succeeded. What a device does next varies, so the caller logs in again."""


def retry_busy_jump_host(attempt: Callable[[float], T], timeout: float, on_busy: Callable[[], None]) -> T:
    """
    Call ``attempt`` with the seconds left of ``timeout``, again for as long as a jump host is busy.

    ``on_busy`` is called each time that it is. No attempt starts in the last quarter of the time.
    """
    deadline = Deadline(timeout * 0.75)

    def attempt_once() -> T:
        try:
            return attempt(timeout - int(deadline.elapsed))
        except JumpHostBusyError:
            on_busy()
            raise

    return retry_until(deadline, attempt_once, also_on=(JumpHostBusyError,), longest_pause=1)


class LoginDialogue:
    """The questions of one login. Each is answered at most once, so a wrong password costs one failure."""

    def __init__(
        self, terminal: Terminal, config: ProxyConfig, endpoint: Endpoint, new_password: str | None = None
    ) -> None:
        self._terminal = terminal
        self._config = config
        self._endpoint = endpoint
        self._new_password = new_password
        self._answered: list[str] = []

    def answer_until(self, parse_line: Callable[[str], T | None], deadline: Deadline) -> T:
        """
        Answer questions until ``parse_line`` returns something for the last line, and return that.

        Raises ``TerminalClosedError`` or ``TerminalTimeoutError`` if it never does.
        """

        def parse_tail(tail: str) -> tuple[str, T | None] | None:
            line = last_line(tail)
            question = next((name for name, pattern in _QUESTIONS.items() if pattern.fullmatch(line)), "")
            if question in ("password", "passphrase") and not self._terminal.is_local_prompt:
                return None  # a line of the banner
            result = None if question else parse_line(line)
            return (question, result) if question or result is not None else None

        while True:
            sent_new_password = "retype" in self._answered
            wait = Deadline(min(_SECONDS_AFTER_CHANGE, deadline.remaining)) if sent_new_password else deadline
            try:
                question, result = self._terminal.read_until(parse_tail, wait)
            except (TerminalClosedError, TerminalTimeoutError) as error:
                if sent_new_password:
                    raise PasswordChanged from error
                raise
            if result is not None and sent_new_password:
                raise PasswordChanged
            if result is not None:
                return result
            log.debug("%s: the login shows the %r prompt", self._endpoint, question)
            self._terminal.send(f"{self._answer(question, self._terminal.take_output())}\n", deadline)
            self._answered.append(question)

    def _answer(self, question: str, output: str) -> str:
        """Return the password that ``question`` asks for, or raise if it must not be answered."""
        endpoint = self._endpoint
        if question == "passphrase":
            raise InputError(f"{endpoint}: the ssh key has a passphrase. Use one without, or an ssh agent.")
        if question == "password":
            self._check_not_jump_host(last_line(output))
            if endpoint.password is None or question in self._answered:
                raise self._rejection_error()
            return endpoint.password
        if self._new_password is None or endpoint.password is None:
            raise PasswordExpiredError(
                f"{endpoint}: the device wants the password of {self._config.username} changed first. "
                "Put the new one in proxy:password and run nodegrid.change_default_password."
            )
        if question in self._answered:
            reason = self._excerpt(output.rpartition("\n")[0])
            raise InputError(f"{endpoint}: the device refused proxy:password as the new password: {reason}")
        return endpoint.password if question == "current" else self._new_password

    def _is_device(self, host: str) -> bool:
        """Return whether a host name in the output of ssh is the device's, and not a jump host's."""
        if host.lower() == self._endpoint.host.lower():
            return True
        settings = ssh.effective_settings(self._config, self._endpoint)
        return host.lower() in (settings["hostname"].lower(), settings.get("hostkeyalias", "").lower())

    def was_dropped_by_jump_host(self, output: str) -> bool:
        """Return whether an ssh or scp ended with ``output`` because a jump host closed its connection."""
        # A newer ssh says nothing at all about a connection that was closed without a reset.
        is_silent = not _SCP_CLOSING_LINE.sub("", output).strip()
        if self._answered or not (is_silent or _DROPPED_BY_JUMP_HOST.search(output)):
            return False
        settings = ssh.effective_settings(self._config, self._endpoint)
        has_own_socket = settings.get("proxyusefdpass") == "yes"  # so the device itself has closed it
        return ssh.is_forwarded(settings) and not has_own_socket

    def _check_not_jump_host(self, line: str) -> None:
        """Raise if the password prompt in ``line`` names another host than the device."""
        match = _HOST_IN_QUESTION.match(line)
        if match and not self._is_device(match[1]):
            raise InputError(
                f"{self._endpoint}: the jump host {match[1]} asks for a password, and will not be given "
                "the device's. Give it a key."
            )

    def _rejection_error(self) -> LoginRejectedError:
        credential = "password" if self._endpoint.password else "key"
        return LoginRejectedError(
            f"{self._endpoint}: the device refused the {credential} of {self._config.username}."
        )

    def _excerpt(self, output: str) -> str:
        """Return the end of ``output`` on one line, with the new password masked."""
        excerpt = " ".join(output.replace("@@", "").split())[-400:]
        return scrub(excerpt, [self._new_password or ""])

    def explain_failure(self, output: str) -> EstateError:
        """Return the error for an ssh or scp that ended early. Its ``output`` is OpenSSH's on any device."""
        if "Host key verification failed" in output:
            problem = "has changed" if "HAS CHANGED" in output else "is not on file, and host_keys is strict"
            known_hosts = self._config.known_hosts or "the proxy user's known_hosts"
            jump_host_note = " (or its jump host's)" if self._config.jump_host else ""
            return HostKeyError(
                f"{self._endpoint}: the host key{jump_host_note} {problem}. No password was sent. "
                f"If it is the right machine, correct {known_hosts} with ssh-keygen -R or ssh-keyscan."
            )
        was_refused = re.search(r"Permission denied \(|Too many authentication failures", output)
        failed_at_jump_host = (
            "kex_exchange_identification" in output
            or "UNKNOWN port" in output
            or not all(map(self._is_device, _HOST_IN_REFUSAL.findall(output)))
        )
        if was_refused and ("password" in self._answered or not failed_at_jump_host):
            return self._rejection_error()
        error_class = JumpHostBusyError if self.was_dropped_by_jump_host(output) else UnreachableError
        return error_class(f"{self._endpoint}: no login: {self._excerpt(output) or 'the connection closed'}")
