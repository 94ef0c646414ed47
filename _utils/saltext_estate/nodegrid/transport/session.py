"""One login to the CLI: sends a line, and reads exactly its answer."""

from __future__ import annotations

import logging
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from saltext_estate.core.redaction import scrub
from saltext_estate.core.waiting import Deadline
from saltext_estate.nodegrid.config import Endpoint, ProxyConfig
from saltext_estate.nodegrid.errors import (
    ConnectionLostError,
    DeviceError,
    PromptTimeoutError,
    UnreachableError,
    WriteConflictError,
)
from saltext_estate.nodegrid.settings.text import masking
from saltext_estate.nodegrid.settings.text.fields import MULTI_LINE

from . import prompts, ssh
from .login import LoginDialogue
from .prompts import Prompt, PromptKind
from .terminal import Terminal, TerminalClosedError, TerminalTimeoutError, last_line

log = logging.getLogger(__name__)

READ_COMMANDS = ("show", "ls", "hostname", "export_settings", "show_settings")

_NO_PAGING = ".sessionpageout undefined=no"
_CONFLICT = re.compile(
    "configuration has been changed|transaction is underway|has started a configuration transaction", re.I
)
_FREE_TEXT = re.compile(rf"^({'|'.join(MULTI_LINE)}) =", re.M)


def command_name(line: str) -> str:
    return next(iter(line.split()), "")


def _visible(text: str) -> str:
    """Lines as a terminal would leave them: a carriage return starts one again."""
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))


def _after_echo(text: str, line: str) -> str:
    """The echo is the first line, or more if the device broke it at the terminal's edge."""
    wanted, seen, end = "".join(line.split()), "", 0
    while (stop := text.find("\n", end)) >= 0:
        seen, end = seen + "".join(text[end:stop].split()), stop + 1
        if seen == wanted:
            return text[end:]
        if not wanted.startswith(seen):
            break
    return text.partition("\n")[2]


def find_errors(command: str, output: str) -> list[str]:
    lines = output.strip("\n").split("\n")
    if command_name(command) == "show" and _FREE_TEXT.search(output):
        lines = lines[:1]  # the page was shown, and a later line may be part of its banner
    return [line for line in lines if line.startswith("Error:")]


class Session:
    def __init__(
        self,
        config: ProxyConfig,
        endpoint: Endpoint,
        timeout: float,
        secret_values: set[str],
        new_password: str | None = None,
    ) -> None:
        """Log in. With ``new_password``, a forced change is carried out and raises ``PasswordChanged``."""
        self.config, self.endpoint = config, endpoint
        self.secrets = secret_values  # kept out of what is quoted from the device
        self.prompt = Prompt("cli", "")
        self.has_transactions: bool | None = None  # once it is known
        self._terminal = Terminal(ssh.shell_argv(config, endpoint, timeout))
        try:
            self._log_in(LoginDialogue(self._terminal, config, endpoint, new_password), Deadline(timeout))
        except BaseException:
            self.close()
            raise
        log.debug("%s: logged in", endpoint)

    def _log_in(self, dialogue: LoginDialogue, deadline: Deadline) -> None:
        either: frozenset[PromptKind] = frozenset(["shell"])
        try:
            dialogue.answer_until(
                lambda line: prompts.parse_prompt(line, either, self.config.username), deadline
            )
            # That prompt may have been a line of the banner. The one after our own echo is real.
            self._terminal.take_output()
            self._send_marked(_NO_PAGING, either, deadline)
            if self.prompt.kind == "shell":
                self._exchange("cli", either, deadline)
                self._exchange(_NO_PAGING, either, deadline)
        except TerminalClosedError:
            raise dialogue.explain_failure(self._terminal.take_output()) from None
        except TerminalTimeoutError:
            raise UnreachableError(f"{self.endpoint}: no prompt within {deadline.seconds:g} s.") from None
        if self.prompt.kind != "cli":
            raise DeviceError(f"{self.endpoint}: the login leads to a shell without cli. Is it a Nodegrid?")

    @property
    def is_open(self) -> bool:
        """Notices a connection that has ended since its last use."""
        if not self._terminal.closed:
            try:
                self._terminal.discard_output()
            except (TerminalClosedError, TerminalTimeoutError):
                self.close()
        return not self._terminal.closed

    def close(self) -> None:
        self._terminal.close()

    def log_out(self) -> None:
        if self.prompt.kind == "cli" and self.is_open:
            with suppress(ConnectionLostError):
                self.send("exit", 2)
        self.close()

    def abandon(self) -> None:
        self._terminal.abandon()

    def run(self, command: str, timeout: float | None = None) -> str:
        """Like ``send``, but an ``Error:`` line raises."""
        output = self.send(command, timeout)
        if found := find_errors(command, output):
            raise self.make_error(command, found)
        return output

    def send(self, line: str, timeout: float | None = None) -> str:
        """Return the output of one line, without echo and prompt."""
        with self._guard(line, timeout) as deadline:
            output = self._exchange(line, self._expected(line), deadline)
            if command_name(line) == "show" and _FREE_TEXT.search(output):
                output += self._rest(deadline)[0]
            return output

    def send_to_shell(self, line: str, timeout: float | None = None) -> tuple[str, int]:
        """Return the output and exit status of a line typed at bash's prompt."""
        with self._guard(line, timeout) as deadline:
            output = self._exchange(line, self._expected(line), deadline)
            if self.prompt.kind != "shell":
                return output, 0
            rest, answer = self._rest(deadline, ":$?")
            status = re.search(r":(\d+)$", answer, re.M)
            return output + rest, int(status[1]) if status else 0

    def import_lines(self, lines: list[str], timeout: float) -> str:
        """Type ``lines`` into ``import_settings`` and return its report."""

        def ready(tail: str) -> bool | None:
            if tail.rstrip().endswith("finish."):
                return True
            return False if prompts.CLI_PROMPT.fullmatch(last_line(tail)) else None

        with self._guard("import_settings", timeout) as deadline:
            self._terminal.send("import_settings\n", deadline)
            accepted = self._terminal.read_until(ready, deadline)
            notice = _visible(self._terminal.take_output())
            if accepted:
                self._terminal.send("\n".join([*lines, "\x04"]), deadline)
                said = self._read(frozenset(), deadline).split("\n")
                return _visible("\n".join(line for line in said if not line.lstrip().startswith("/settings")))
        raise self.make_error("import_settings", find_errors("", notice) or ["it asked for no settings"])

    def wait_until_closed(self, seconds: float) -> None:
        """Return early if the device ends the connection."""
        try:
            self._terminal.read_until(lambda tail: None, Deadline(seconds))
        except TerminalClosedError:
            self.close()
        except TerminalTimeoutError:
            self._terminal.take_output()

    def mask(self, text: str) -> str:
        return scrub(masking.mask_text(text), self.secrets)

    def make_error(self, command: str, reasons: list[str]) -> DeviceError:
        said = "\n".join(reasons)
        kind = WriteConflictError if _CONFLICT.search(said) else DeviceError
        shown = scrub(masking.mask_text(said), self.secrets | set(masking.find_secrets(command)))
        error = kind(f'{self.endpoint}: "{self.mask(command)}" failed: {shown}')
        error.output = said
        return error

    @contextmanager
    def _guard(self, line: str, timeout: float | None) -> Iterator[Deadline]:
        """Whatever interrupts an exchange ends the session, whose next answer would be the wrong one."""
        if not self.is_open:
            raise ConnectionLostError(
                f'{self.endpoint}: the connection had ended, so "{self.mask(line)}" was not sent.'
            )
        deadline = Deadline(self.config.timeouts.command if timeout is None else timeout)
        try:
            yield deadline
        except (TerminalClosedError, TerminalTimeoutError) as end:
            effect = (
                "" if command_name(line) in READ_COMMANDS else " It may have applied, and was not sent again."
            )
            if isinstance(end, TerminalClosedError):
                error = ConnectionLostError(
                    f'{self.endpoint}: the connection ended during "{self.mask(line)}".{effect}'
                )
            else:
                wait = f"{deadline.seconds:.4g} s"
                error = PromptTimeoutError(
                    f'{self.endpoint}: no prompt {wait} after "{self.mask(line)}".{effect}'
                )
            error.output = _visible(_after_echo(self._terminal.take_output(), line))
            self.close()
            raise error from None
        except BaseException:
            self.close()
            raise

    def _expected(self, line: str) -> frozenset[PromptKind]:
        if self.prompt.in_shell:
            return frozenset(["shell", "continuation", "question"])
        verbs = {command_name(command) for command in line.split(";")}
        expected: list[PromptKind] = [] if verbs.issubset(READ_COMMANDS) else ["question"]
        if verbs & {"shell", "exit", "quit"}:
            expected.append("shell")
        if "event_system_audit" in verbs:
            expected.append("viewer")
        return frozenset(expected)

    def _exchange(self, line: str, expected: frozenset[PromptKind], deadline: Deadline) -> str:
        self._terminal.send(f"{line}\n", deadline)
        return _visible(_after_echo(self._read(expected, deadline), line))

    def _read(self, expected: frozenset[PromptKind], deadline: Deadline, after: str = "") -> str:
        """Read up to a prompt that follows the echo's line end, and ``after``, turning pages on the way."""
        terminal, pages = self._terminal, list[str]()

        def find(tail: str) -> Prompt | None:
            prompt = prompts.parse_prompt(last_line(tail), expected, self.config.username)
            if prompt and prompt.kind == "pager":
                return prompt
            echoed = "\n" in tail.partition(after)[2] if after else pages or terminal.line_ended
            return prompt if echoed else None

        while True:
            prompt = terminal.read_until(find, deadline)
            pages.append(terminal.take_output().rstrip("\r").removesuffix(prompt.text))
            if prompt.kind not in ("pager", "viewer"):
                self.prompt = prompt
                return "".join(pages)
            terminal.send("\r" if prompt.kind == "pager" else "q", deadline)

    def _send_marked(self, line: str, expected: frozenset[PromptKind], deadline: Deadline) -> str:
        self._terminal.send(f"{line}\n", deadline)
        return self._read(expected, deadline, after=line)

    def _rest(self, deadline: Deadline, suffix: str = "") -> tuple[str, str]:
        """
        Make sure that free text has ended, since one of its lines can look just like a prompt.

        A marker is typed, which the CLI refuses and bash prints. Whatever comes before its echo was
        still output. Returns that, and the marker's own answer.
        """
        doubtful, marker = self.prompt, f"echo {secrets.token_hex(6)}{suffix}"
        rest, _, answer = self._send_marked(marker, frozenset([doubtful.kind]), deadline).rpartition(marker)
        rest = _visible(doubtful.text + rest.replace(marker, "")) if rest.strip() else ""
        return rest.removesuffix(self.prompt.text), _visible(answer)

    def reset(self, *, thorough: bool) -> None:
        """Return to ``/`` with nothing staged, or close. ``thorough`` does not trust the prompt to tell."""
        try:
            for _ in range(3):
                if self.prompt.kind in ("question", "shell"):
                    self.send("no" if self.prompt.kind == "question" else "exit", 10)
            if self.prompt.in_form:
                self.send("cancel")
            if self.prompt.kind == "cli" and (thorough or self.prompt.has_staged_changes):
                self.send("revert")
            if self.prompt.kind == "cli" and self.prompt.path != "/":
                self.send("cd /")
        except ConnectionLostError:
            return
        if self.prompt.kind != "cli" or self.prompt.path != "/" or self.prompt.has_staged_changes:
            self.close()
