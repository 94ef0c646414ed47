"""Runs an operator's own CLI or shell lines, and shapes their output as the vendor's proxy does."""

from __future__ import annotations

import logging
from typing import Any

from saltext_estate.core.errors import InputError, describe_for_log, log_failure
from saltext_estate.core.redaction import MASK, scrub
from saltext_estate.nodegrid.settings.pillar_secrets import PillarSecrets
from saltext_estate.nodegrid.settings.text import fields, masking, syntax
from saltext_estate.nodegrid.transport.connection import Connection
from saltext_estate.nodegrid.transport.session import READ_COMMANDS, Session, command_name, find_errors

from .errors import ConnectionLostError, DeviceError, PromptTimeoutError

log = logging.getLogger(__name__)

REBOOT_NOTICE = "The system is going down"
_DISCONNECTING_COMMANDS = ("exit", "quit", "logout", "reboot", "shutdown")
_SLOW_COMMANDS = ("export_settings", "import_settings", "show_settings")
_TRANSACTION_COMMANDS = ("config_start", "config_confirm", "config_revert")
# The only words of an operator's own line that are logged, and only as its first word.
_LOGGED_COMMANDS = (
    *READ_COMMANDS,
    *_DISCONNECTING_COMMANDS,
    *_TRANSACTION_COMMANDS,
    *("cd", "set", "add", "delete", "commit", "revert", "cancel", "shell", "yes", "no"),
)


def strip_lines(output: str) -> str:
    """Strip each line of ``output`` and drop the blank ones, as the vendor's proxy does."""
    return "".join(f"{line.strip()}\n" for line in output.split("\n") if line.strip())


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")


def only_reads(lines: list[str]) -> bool:
    """Return whether every command in these CLI lines leaves the device as it is."""
    commands = [command for line in lines if not _is_comment(line) for command in syntax.split_commands(line)]
    return all(command_name(command) in (*READ_COMMANDS, "") for command in commands)


def _mask_for_log(command: str) -> str:
    """Mask all but a well-known command name. The text may be a password, or the rest of a quoted value."""
    name = command_name(command)
    if name not in _LOGGED_COMMANDS:
        return MASK if name else ""
    return name if command.strip() == name else f"{name} {MASK}"


class Script:
    """The lines of one call of ``nodegrid.cli`` or a shell function, and after ``run`` their output."""

    def __init__(
        self,
        text: str,
        source: str,
        *,
        shell_command: str,
        ignore_errors: bool,
        license_keys: list[str],
        pillar_secrets: PillarSecrets,
    ) -> None:
        """
        Check the lines, and raise ``InputError`` if one cannot be sent.

        ``source`` names the text in errors. ``shell_command`` opens the shell that the lines are meant for,
        if any. ``license_keys`` and ``pillar_secrets`` are masked in the output.
        """
        self._shell_command = shell_command
        self._pillar_secrets = pillar_secrets
        self._lines = syntax.split_lines(text)
        self._source = source
        self._ignore_errors = ignore_errors
        self._license_keys = license_keys
        self._reveals_secrets = "--plain-password" in text
        self._mentions_snmp = syntax.leaf(fields.SNMP) in text
        self._snmp_items = (
            masking.find_snmp_items(text) if self._mentions_snmp and not self._reveals_secrets else []
        )
        self.results: list[dict[str, Any]] = []
        self.transcript = ""
        self._sent_command_names: list[str] = []
        # The commands after one that asks yes or no. They wait until the next line has answered.
        self._deferred_commands: list[str] = []
        self._has_nested_cli = False  # whether a shell line has started another CLI
        for number, line in enumerate(self._lines, 1):
            location = f"{source}, line {number}"
            if any(char < " " or char == "\x7f" for char in line.replace("\t", " ")):
                raise InputError(
                    f"{location}: a control character would act as a key press. Nothing was sent."
                )
            if len(line.encode()) > syntax.LONGEST_LINE:
                raise InputError(f"{location}: longer than {syntax.LONGEST_LINE} bytes. Nothing was sent.")
            if line.split() == ["import_settings"]:
                raise InputError(f"{location}: use nodegrid.import_settings for an import. Nothing was sent.")
            if not _is_comment(line) and "connect" in map(command_name, syntax.split_commands(line)):
                raise InputError(
                    f"{location}: after connect, lines would reach the equipment on a port. "
                    "Use nodegrid.console. Nothing was sent."
                )

    def run(self, connection: Connection) -> Script:
        """Send the lines, fill in ``results`` and ``transcript``, and return this script."""
        connection.secrets.update(self._snmp_items)
        if only_reads(self._lines) and not self._shell_command and not self._ignore_errors:
            connection.read_with_reconnect(self._send_all)
            return self
        session = connection.get_write_session()
        try:
            self._send_all(session)
        finally:
            self._clean_up(session)
        return self

    def _send_all(self, session: Session) -> None:
        self.results = []
        self.transcript = ""
        if self._shell_command:
            self._enter_shell(session)
        for number, line in enumerate(self._lines, 1):
            self.transcript += self._mask(strip_lines(session.prompt.text + line))
            line_to_send = line.replace("\t", " ")  # a tab would auto-complete
            try:
                output, status = self._send_line(session, line_to_send)
            except ConnectionLostError as error:
                self._handle_disconnect(error, number, line)
                return
            except DeviceError as error:
                raise DeviceError(
                    f"{self._describe_failure(error, number)}\nLater lines were not sent, and what was "
                    "staged is reverted. What earlier lines committed stays."
                ) from error
            self._record(line, strip_lines(output), status)
        location = f"{self._source}, line {len(self._lines)}"
        if session.prompt.kind == "continuation":
            raise InputError(
                f"{location}: the shell expects more input, such as a closing quote, so this did not run."
            )
        if self._deferred_commands:
            raise InputError(f"{location}: the device asks yes or no, and no line answers. It was told no.")

    def _enter_shell(self, session: Session) -> None:
        """Open the shell, or raise even with ``ignore_errors``: the lines must not run elsewhere."""
        output = strip_lines(session.run(self._shell_command))
        prompt = session.prompt
        if prompt.kind != "shell" or ("sudo" in self._shell_command and not prompt.text.startswith("root@")):
            raise session.make_error(
                self._shell_command, output.splitlines()[-1:] or ["that shell did not open"]
            )
        self._record(self._shell_command, output, 0)

    def _send_line(self, session: Session, line: str) -> tuple[str, int]:
        """Send one line, and return its output and, in a shell, its exit status."""
        if session.prompt.in_shell:
            output, status = session.send_to_shell(line)
            self._has_nested_cli |= (
                session.prompt.kind == "cli" and command_name(line) not in _DISCONNECTING_COMMANDS
            )
            if status and not self._ignore_errors:
                raise session.make_error(
                    line, [f"exit status {status}", *strip_lines(output).splitlines()[-20:]]
                )
            return output, status
        if _is_comment(line):
            return "", 0
        # It is undocumented whether an error stops the rest of a line, in which a commit might follow.
        # So the commands of a line are sent one at a time.
        send_unsplit = self._ignore_errors or command_name(line) == "shell"
        output = ""
        queue = [line] if send_unsplit else syntax.split_commands(line)
        queue[1:1] = self._deferred_commands
        while queue:
            command = queue.pop(0)
            self._sent_command_names += map(command_name, syntax.split_commands(command))
            is_slow = any(name in command for name in _SLOW_COMMANDS)
            timeout = session.config.timeouts.settings if is_slow else None
            command_output = session.send(command, timeout, log_as=_mask_for_log(command))
            error_lines = [] if self._ignore_errors else find_errors(command, command_output)
            if error_lines:
                raise session.make_error(command, error_lines)
            output += f"{command_output}\n"
            if session.prompt.kind == "question":
                break
        self._deferred_commands = queue
        return output, 0

    def _handle_disconnect(self, error: ConnectionLostError, number: int, line: str) -> None:
        """Raise, unless errors are ignored or a last line such as ``reboot --force`` meant to disconnect."""
        asked_to_disconnect = command_name(line) in _DISCONNECTING_COMMANDS and not isinstance(
            error, PromptTimeoutError
        )
        is_expected = REBOOT_NOTICE in error.output or asked_to_disconnect
        if self._ignore_errors:
            # The error's message quotes the line, so it is not logged.
            log.debug("Ignoring the failure of line %d: %s", number, describe_for_log(error))
            self._record(line, "Error: Salt exception", 0)
        elif is_expected and not any(map(str.strip, self._lines[number:])):
            self._record(line, strip_lines(error.output.partition("Connection to ")[0]), 0)
        else:
            raise type(error)(
                f"{self._describe_failure(error, number)} Later lines were not sent."
            ) from error

    def _describe_failure(self, error: Exception, number: int) -> str:
        """Return the message for a failed line, with pillar's secrets masked as they are in the output."""
        message = scrub(self._pillar_secrets.mask_text(str(error)), self._license_keys)
        return f"{self._source}, line {number}: {message}"

    def _record(self, line: str, output: str, status: int) -> None:
        masked_output = self._mask(output)
        self.transcript += masked_output
        command = line if self._reveals_secrets else scrub(masking.mask_text(line), self._snmp_items)
        self.results.append(
            {"command": command, "output": masked_output} | ({"status": status} if status else {})
        )

    def _mask(self, text: str) -> str:
        if self._reveals_secrets:
            return text
        text = masking.mask_text(masking.mask_snmp_names(text) if self._mentions_snmp else text)
        return scrub(self._pillar_secrets.mask_text(text), self._license_keys + self._snmp_items)

    def _clean_up(self, session: Session) -> None:
        """Undo what the prompt cannot show: an open transaction, terminal options, a CLI inside a shell."""
        session.reset(thorough=True)
        transaction_commands = [name for name in self._sent_command_names if name in _TRANSACTION_COMMANDS]
        if transaction_commands[-1:] == ["config_start"] and session.is_open:
            try:
                session.send("config_revert")
            except ConnectionLostError as error:
                log_failure(error)
                return
        if self._has_nested_cli or any(name.startswith(".") for name in self._sent_command_names):
            log.debug("%s: closing the session, whose state the lines may have changed", session.endpoint)
            session.close()
