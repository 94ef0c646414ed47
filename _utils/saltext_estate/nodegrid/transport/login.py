"""The dialogue from starting ssh or scp to being logged in."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.redaction import scrub
from saltext_estate.core.waiting import Deadline
from saltext_estate.nodegrid.config import Endpoint, ProxyConfig
from saltext_estate.nodegrid.errors import (
    HostKeyError,
    LoginRejectedError,
    PasswordExpiredError,
    UnreachableError,
)

from . import ssh
from .terminal import Terminal, TerminalClosedError, TerminalTimeoutError, last_line

T = TypeVar("T")

_QUESTIONS = {
    "current": re.compile(r"(\(\S+\) )?(current|\(current\) unix|old) password: ", re.I),
    "retype": re.compile(r"(\(\S+\) )?(retype|confirm) new( unix)? password: ", re.I),
    "new": re.compile(r"(\(\S+\) )?(enter )?new( unix)? password: ", re.I),
    "password": re.compile(r"(\(\S+@\S+\) |\S+@\S+'s )?password: ", re.I),
    "passphrase": re.compile(r"Enter passphrase for .*: "),
}
_ASKED_HOST = re.compile(r"\(?\S+@([^\s@]+?)(\)|'s) ")
_CHANGE_GRACE = 10.0


class PasswordChanged(Exception):
    """The forced change is done. What the device does next varies, so the caller logs in afresh."""


class LoginDialogue:
    """Answers each question at most once, so that a wrong password costs one failure."""

    def __init__(
        self, terminal: Terminal, config: ProxyConfig, endpoint: Endpoint, new_password: str | None = None
    ) -> None:
        self._terminal, self._config, self._endpoint = terminal, config, endpoint
        self._new_password = new_password
        self._answered: list[str] = []

    def answer_until(self, arrived: Callable[[str], T | None], deadline: Deadline) -> T:
        """Return what ``arrived`` makes of the first line that it knows. Raises ``Closed`` or ``Silent``."""

        def find(tail: str) -> tuple[str, T | None] | None:
            line = last_line(tail)
            question = next((name for name, shape in _QUESTIONS.items() if shape.fullmatch(line)), "")
            if question in ("password", "passphrase") and not self._terminal.asks_locally:
                return None  # a line of the banner
            found = None if question else arrived(line)
            return (question, found) if question or found is not None else None

        while True:
            changing = "retype" in self._answered
            try:
                wait = Deadline(min(_CHANGE_GRACE, deadline.remaining)) if changing else deadline
                question, found = self._terminal.read_until(find, wait)
            except (TerminalClosedError, TerminalTimeoutError):
                if changing:
                    raise PasswordChanged from None
                raise
            if found is not None and changing:
                raise PasswordChanged
            if found is not None:
                return found
            self._terminal.send(f"{self._answer(question, self._terminal.take_output())}\n", deadline)
            self._answered.append(question)

    def _answer(self, question: str, said: str) -> str:
        endpoint = self._endpoint
        if question == "passphrase":
            raise InputError(f"{endpoint}: the ssh key has a passphrase. Use one without, or an ssh agent.")
        if question == "password":
            self._check_who_asks(last_line(said))
            if endpoint.password is None or question in self._answered:
                raise self._rejected()
            return endpoint.password
        if self._new_password is None or endpoint.password is None:
            raise PasswordExpiredError(
                f"{endpoint}: the device wants the password of {self._config.username} changed first. "
                "Put the new one in proxy:password and run nodegrid.change_default_password."
            )
        if question in self._answered:
            reason = self._quote(said.rpartition("\n")[0])
            raise InputError(f"{endpoint}: the device refused proxy:password as the new password: {reason}")
        return endpoint.password if question == "current" else self._new_password

    def _check_who_asks(self, line: str) -> None:
        asked = _ASKED_HOST.match(line)
        if not asked or asked[1].lower() == self._endpoint.host.lower():
            return
        settings = ssh.effective_settings(self._config, self._endpoint)
        if asked[1].lower() not in (settings["hostname"].lower(), settings.get("hostkeyalias", "").lower()):
            raise InputError(
                f"{self._endpoint}: the jump host {asked[1]} asks for a password, and will not be given "
                "the device's. Give it a key."
            )

    def _rejected(self) -> LoginRejectedError:
        what = "password" if self._endpoint.password else "key"
        return LoginRejectedError(
            f"{self._endpoint}: the device refused the {what} of {self._config.username}."
        )

    def _quote(self, said: str) -> str:
        words = " ".join(said.replace("@@", "").split())[-400:]
        return scrub(words, [self._new_password or ""])

    def explain_failure(self, said: str) -> EstateError:
        """Why ssh or scp ended early, from its last words. These are OpenSSH's, whatever the device."""
        if "Host key verification failed" in said:
            problem = "has changed" if "HAS CHANGED" in said else "is not on file, and host_keys is strict"
            where = self._config.known_hosts or "the proxy user's known_hosts"
            via = " (or its jump host's)" if self._config.jump_host else ""
            return HostKeyError(
                f"{self._endpoint}: the host key{via} {problem}. No password was sent. "
                f"If it is the right machine, correct {where} with ssh-keygen -R or ssh-keyscan."
            )
        refused = re.search(r"Permission denied \(|Too many authentication failures", said)
        through_jump = "kex_exchange_identification" in said or "UNKNOWN port" in said
        if refused and ("password" in self._answered or not through_jump):
            return self._rejected()
        return UnreachableError(f"{self._endpoint}: no login: {self._quote(said) or 'the connection closed'}")
