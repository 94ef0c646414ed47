"""One login to the CLI, which sends a line and reads exactly that line's answer."""

from __future__ import annotations

import logging
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from saltext_estate.core.errors import log_failure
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

_DISABLE_PAGING = ".sessionpageout undefined=no"
_END_OF_INPUT = "\x04"  # Ctrl-D
_CONFLICT_MESSAGE = re.compile(
    "configuration has been changed|transaction is underway|has started a configuration transaction", re.I
)
_MULTI_LINE_FIELD = re.compile(rf"^({'|'.join(MULTI_LINE)}) =", re.M)


def command_name(line: str) -> str:
    """Return the first word of a CLI line, or "" for an empty line."""
    return next(iter(line.split()), "")


def _apply_carriage_returns(text: str) -> str:
    """Return the lines as a terminal would show them: a carriage return starts a line again."""
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))


def _strip_echo(text: str, line: str) -> str:
    """Remove the echo of ``line``: the first line of ``text``, or more if the device wrapped it."""
    expected_echo = "".join(line.split())
    echo = ""
    position = 0
    while (line_end := text.find("\n", position)) >= 0:
        echo += "".join(text[position:line_end].split())
        position = line_end + 1
        if echo == expected_echo:
            return text[position:]
        if not expected_echo.startswith(echo):
            break
    return text.partition("\n")[2]


def find_errors(command: str, output: str) -> list[str]:
    """Return the ``Error:`` lines in the output of ``command``."""
    lines = output.strip("\n").split("\n")
    if command_name(command) == "show" and _MULTI_LINE_FIELD.search(output):
        lines = lines[:1]  # the page was shown, and a later line may be part of its banner
    return [line for line in lines if line.startswith("Error:")]


class Session:
    """An open login to a device's CLI."""

    def __init__(
        self,
        config: ProxyConfig,
        endpoint: Endpoint,
        timeout: float,
        secret_values: set[str],
        new_password: str | None = None,
    ) -> None:
        """Log in. With ``new_password``, a forced change is carried out and raises ``PasswordChanged``."""
        self.config = config
        self.endpoint = endpoint
        self.secrets = secret_values  # masked in error messages and in the log
        self.prompt = Prompt("cli", "")
        self.has_transactions: bool | None = None  # None until it is known
        self.serial_number: str | None = None  # likewise
        log.debug("%s: logging in as %s, for at most %.4g s", endpoint, config.username, timeout)
        self._terminal = Terminal(ssh.shell_argv(config, endpoint, timeout))
        try:
            self._log_in(LoginDialogue(self._terminal, config, endpoint, new_password), Deadline(timeout))
        except BaseException:
            self.close()
            raise
        log.debug("%s: logged in", endpoint)

    def _log_in(self, dialogue: LoginDialogue, deadline: Deadline) -> None:
        expected: frozenset[PromptKind] = frozenset(["shell"])  # the CLI's prompt is always expected
        try:
            dialogue.answer_until(
                lambda line: prompts.parse_prompt(line, expected, self.config.username), deadline
            )
            # That prompt may have been a line of the banner. The one after our own echo is real.
            self._terminal.take_output()
            self._send_and_await_echo(_DISABLE_PAGING, expected, deadline)
            if self.prompt.kind == "shell":
                log.debug("%s: the login leads to a shell, so starting cli", self.endpoint)
                self._exchange("cli", expected, deadline)
                self._exchange(_DISABLE_PAGING, expected, deadline)
        except TerminalClosedError as error:
            raise dialogue.explain_failure(self._terminal.take_output()) from error
        except TerminalTimeoutError as error:
            raise UnreachableError(f"{self.endpoint}: no prompt within {deadline.seconds:g} s.") from error
        if self.prompt.kind != "cli":
            raise DeviceError(f"{self.endpoint}: the login leads to a shell without cli. Is it a Nodegrid?")

    @property
    def is_open(self) -> bool:
        """Return whether the login is still open. This notices a connection that ended while idle."""
        if not self._terminal.closed:
            try:
                self._terminal.discard_output()
            except (TerminalClosedError, TerminalTimeoutError):
                log.debug("%s: the connection has ended since its last use", self.endpoint)
                self.close()
        return not self._terminal.closed

    def close(self) -> None:
        """End the connection without logging out."""
        self._terminal.close()

    def log_out(self) -> None:
        """Send ``exit`` if the CLI is waiting for a command, and end the connection."""
        if self.prompt.kind == "cli" and self.is_open:
            with suppress(ConnectionLostError):
                self.send("exit", 2)
        self.close()

    def abandon(self) -> None:
        """Stop using a login that was inherited in a fork, and leave it open for the parent process."""
        self._terminal.abandon()

    def run(self, command: str, timeout: float | None = None) -> str:
        """Send a command and return its output. Raises ``DeviceError`` if that has an ``Error:`` line."""
        output = self.send(command, timeout)
        error_lines = find_errors(command, output)
        if error_lines:
            raise self.make_error(command, error_lines)
        return output

    def send(self, line: str, timeout: float | None = None, *, log_as: str | None = None) -> str:
        """
        Send a line and return its output, without the echo and the prompt.

        ``log_as`` is logged in place of the line. Give it if a secret could be anywhere in the line.
        """
        with self._closing_on_failure(line, timeout) as deadline:
            output = self._exchange(line, self._expected_prompts(line), deadline, log_as)
            if command_name(line) == "show" and _MULTI_LINE_FIELD.search(output):
                output += self._read_to_marker(deadline)[0]
            return output

    def send_to_shell(self, line: str, timeout: float | None = None) -> tuple[str, int]:
        """Send a line at bash's prompt, and return its output and exit status."""
        with self._closing_on_failure(line, timeout) as deadline:
            output = self._exchange(line, self._expected_prompts(line), deadline)
            if self.prompt.kind != "shell":
                return output, 0
            more_output, marker_output = self._read_to_marker(deadline, ":$?")
            status = re.search(r":(\d+)$", marker_output, re.M)
            return output + more_output, int(status[1]) if status else 0

    def import_lines(self, lines: list[str], timeout: float) -> str:
        """Type ``lines`` into ``import_settings`` and return its report."""

        def asks_for_lines(tail: str) -> bool | None:
            if tail.rstrip().endswith("finish."):
                return True
            return False if prompts.CLI_PROMPT.fullmatch(last_line(tail)) else None

        with self._closing_on_failure("import_settings", timeout) as deadline:
            self._log_lines(["import_settings"])
            self._terminal.send("import_settings\n", deadline)
            is_ready = self._terminal.read_until(asks_for_lines, deadline)
            notice = _apply_carriage_returns(self._terminal.take_output())
            if is_ready:
                self._log_lines(lines)
                self._terminal.send("\n".join([*lines, _END_OF_INPUT]), deadline)
                output_lines = self._read_to_prompt(frozenset(), deadline).split("\n")
                report = [line for line in output_lines if not line.lstrip().startswith("/settings")]
                return _apply_carriage_returns("\n".join(report))
        raise self.make_error("import_settings", find_errors("", notice) or ["it asked for no settings"])

    def complete_empty_line(self) -> str:
        """Press Tab twice at the prompt, and return what the CLI prints."""
        with self._closing_on_failure("Tab", None) as deadline:
            self._terminal.send("\t\t", deadline)
            return self._read_to_marker(deadline)[0]

    def hand_over(self, line: str, deadline: Deadline) -> Terminal:
        """Send a line that takes over the terminal, and return the terminal. See ``foreground.py``."""
        with self._closing_on_failure(line, None):
            self._log_lines([line])
            self.prompt = Prompt("foreground", "")
            self._terminal.send(f"{line}\n", deadline)
        return self._terminal

    def take_back(self) -> None:
        """Use the CLI again after ``hand_over``, from ``/``. Closes the session if stray keys reached it."""
        self.prompt = Prompt("cli", "")
        with self._closing_on_failure("cd /", None) as deadline:
            output = self._send_and_await_echo("cd /", frozenset(), deadline)
        if output.strip() != "cd /" or self.prompt.path != "/":
            log.debug("%s: closing a session whose CLI got stray keys", self.endpoint)
            self.close()

    def wait_until_closed(self, seconds: float) -> None:
        """Wait until the device ends the connection, for at most ``seconds``."""
        try:
            self._terminal.read_until(lambda tail: None, Deadline(seconds))
        except TerminalClosedError:
            self.close()
        except TerminalTimeoutError:
            self._terminal.take_output()

    def mask(self, text: str) -> str:
        """Mask the secrets in a command or its output, so that an error message can quote it."""
        return scrub(masking.mask_text(text), self.secrets)

    def make_error(self, command: str, reasons: list[str]) -> DeviceError:
        """Return the error for a command that the device refused, with secrets masked in its message."""
        output = "\n".join(reasons)
        error_class = WriteConflictError if _CONFLICT_MESSAGE.search(output) else DeviceError
        masked_output = scrub(masking.mask_text(output), self.secrets | set(masking.find_secrets(command)))
        error = error_class(f'{self.endpoint}: "{self.mask(command)}" failed: {masked_output}')
        error.output = output
        return error

    def _log_lines(self, lines: list[str]) -> None:
        """Log lines that are about to be sent, without any value that they assign."""
        if not log.isEnabledFor(logging.DEBUG):
            return
        if self.prompt.in_shell:  # any word of it may be a secret
            log.debug("%s: sending a line to the shell", self.endpoint)
            return
        masked = "\n".join(masking.mask_for_log(line) for line in lines)
        for line in scrub(masked, {*self.secrets, self.endpoint.password or ""}).split("\n"):
            log.debug('%s: sending "%s"', self.endpoint, line)

    @contextmanager
    def _closing_on_failure(self, line: str, timeout: float | None) -> Iterator[Deadline]:
        """
        Yield the deadline for the answer to ``line``, and close the session if the exchange is interrupted.

        Otherwise the next command would read this one's answer.
        """
        if self.prompt.kind == "foreground":  # the line would reach a router or a viewer
            self.close()
        if not self.is_open:
            raise ConnectionLostError(
                f'{self.endpoint}: the connection had ended, so "{self.mask(line)}" was not sent.'
            )
        deadline = Deadline(self.config.timeouts.command if timeout is None else timeout)
        try:
            yield deadline
        except (TerminalClosedError, TerminalTimeoutError) as cause:
            effect = (
                "" if command_name(line) in READ_COMMANDS else " It may have applied, and was not sent again."
            )
            if isinstance(cause, TerminalClosedError):
                error = ConnectionLostError(
                    f'{self.endpoint}: the connection ended during "{self.mask(line)}".{effect}'
                )
            else:
                error = PromptTimeoutError(
                    f'{self.endpoint}: no prompt {deadline.seconds:.4g} s after "{self.mask(line)}".{effect}'
                )
            error.output = _apply_carriage_returns(_strip_echo(self._terminal.take_output(), line))
            self.close()
            raise error from cause
        except BaseException:
            self.close()
            raise

    def _expected_prompts(self, line: str) -> frozenset[PromptKind]:
        """Return the kinds of prompt that ``line`` can lead to, besides the CLI's own."""
        if self.prompt.in_shell:
            return frozenset(["shell", "continuation", "question"])
        command_names = {command_name(command) for command in line.split(";")}
        expected: list[PromptKind] = [] if command_names.issubset(READ_COMMANDS) else ["question"]
        if command_names & {"shell", "exit", "quit"}:
            expected.append("shell")
        if command_names & {"event_system_audit", "access_log_audit"}:
            expected.append("viewer")
        return frozenset(expected)

    def _exchange(
        self, line: str, expected: frozenset[PromptKind], deadline: Deadline, log_as: str | None = None
    ) -> str:
        """Send a line, and return what follows its echo up to the next prompt."""
        self._log_lines([line if log_as is None else log_as])
        self._terminal.send(f"{line}\n", deadline)
        return _apply_carriage_returns(_strip_echo(self._read_to_prompt(expected, deadline), line))

    def _read_to_prompt(self, expected: frozenset[PromptKind], deadline: Deadline, after: str = "") -> str:
        """
        Read up to a prompt, answering the pager on the way.

        A prompt counts only after the echo's line end and, if given, after a line that holds ``after``.
        """
        terminal = self._terminal
        pages: list[str] = []

        def parse_tail(tail: str) -> Prompt | None:
            prompt = prompts.parse_prompt(last_line(tail), expected, self.config.username)
            if prompt and prompt.kind == "pager":
                return prompt
            is_echoed = "\n" in tail.partition(after)[2] if after else pages or terminal.has_line_end
            return prompt if is_echoed else None

        while True:
            prompt = terminal.read_until(parse_tail, deadline)
            pages.append(terminal.take_output().rstrip("\r").removesuffix(prompt.text))
            if prompt.kind not in ("pager", "viewer"):
                self.prompt = prompt
                return "".join(pages)
            terminal.send("\r" if prompt.kind == "pager" else "q", deadline)

    def _send_and_await_echo(self, line: str, expected: frozenset[PromptKind], deadline: Deadline) -> str:
        """Send a line, and return all output up to the first prompt after that very line's echo."""
        self._log_lines([line])
        self._terminal.send(f"{line}\n", deadline)
        return self._read_to_prompt(expected, deadline, after=line)

    def _read_to_marker(self, deadline: Deadline, suffix: str = "") -> tuple[str, str]:
        """
        Read the rest of free-form output, one of whose lines may have looked just like a prompt.

        A marker command is typed, which the CLI refuses and bash prints. Whatever comes before its echo was
        still output. Returns that output, and the marker's own.
        """
        apparent_prompt = self.prompt
        marker = f"echo {secrets.token_hex(6)}{suffix}"
        text = self._send_and_await_echo(marker, frozenset([apparent_prompt.kind]), deadline)
        before_marker, _, marker_output = text.rpartition(marker)
        more_output = ""
        if before_marker.strip():
            more_output = _apply_carriage_returns(apparent_prompt.text + before_marker.replace(marker, ""))
        return more_output.removesuffix(self.prompt.text), _apply_carriage_returns(marker_output)

    def reset(self, *, thorough: bool) -> None:
        """
        Return to ``/`` with nothing staged, or close the session if that fails.

        ``thorough`` sends ``revert`` even if the prompt shows no staged change.
        """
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
        except ConnectionLostError as error:
            log_failure(error)
            return
        if self.prompt.kind != "cli" or self.prompt.path != "/" or self.prompt.has_staged_changes:
            log.debug("%s: closing a session that could not be reset", self.endpoint)
            self.close()
