"""Runs the operator's own lines, and shapes their output as the vendor's proxy does."""

from __future__ import annotations

from typing import Any

from saltext_estate.core.errors import InputError
from saltext_estate.core.redaction import scrub
from saltext_estate.nodegrid.settings.pillar_secrets import PillarSecrets
from saltext_estate.nodegrid.settings.text import fields, masking, syntax
from saltext_estate.nodegrid.transport.connection import Connection
from saltext_estate.nodegrid.transport.session import READ_COMMANDS, Session, command_name, find_errors

from .errors import ConnectionLostError, DeviceError, PromptTimeoutError

REBOOT_NOTICE = "The system is going down"
_LEAVING = ("exit", "quit", "logout", "reboot", "shutdown")
_SLOW = ("export_settings", "import_settings", "show_settings")
_TRANSACTION = ("config_start", "config_confirm", "config_revert")


def strip_lines(output: str) -> str:
    return "".join(f"{line.strip()}\n" for line in output.split("\n") if line.strip())


def _is_comment(line: str) -> bool:
    return line.lstrip().startswith("#")


class Script:
    def __init__(
        self,
        text: str,
        source: str,
        *,
        shell: str,
        ignore_errors: bool,
        hidden: list[str],
        declared: PillarSecrets,
    ) -> None:
        """
        ``source`` names the text in errors, and its output might show ``hidden`` and ``declared`` secrets.
        ``shell`` is the command that opens the shell which the lines are meant for, if any.
        """
        self._shell = shell
        self._declared = declared
        self._lines, self._source, self._ignore_errors = syntax.split_lines(text), source, ignore_errors
        self._hidden, self._plain = hidden, "--plain-password" in text
        self._in_snmp = syntax.leaf(fields.SNMP) in text
        self._items = masking.find_snmp_items(text) if self._in_snmp and not self._plain else []
        self.results: list[dict[str, Any]] = []
        self.transcript = ""
        self._verbs: list[str] = []
        self._waiting: list[str] = []  # the rest of a line, until the next has answered its question
        self._nested = False
        for number, line in enumerate(self._lines, 1):
            where = f"{source}, line {number}"
            if any(char < " " or char == "\x7f" for char in line.replace("\t", " ")):
                raise InputError(f"{where}: a control character would act as a key press. Nothing was sent.")
            if len(line.encode()) > syntax.LONGEST_LINE:
                raise InputError(f"{where}: longer than {syntax.LONGEST_LINE} bytes. Nothing was sent.")
            if line.split() == ["import_settings"]:
                raise InputError(f"{where}: use nodegrid.import_settings for an import. Nothing was sent.")

    def run(self, connection: Connection) -> Script:
        connection.secrets.update(self._items)
        commands = [
            one for line in self._lines if not _is_comment(line) for one in syntax.split_commands(line)
        ]
        only_reads = all(command_name(command) in (*READ_COMMANDS, "") for command in commands)
        if only_reads and not self._shell and not self._ignore_errors:
            connection.read_with_reconnect(self._send_all)
            return self
        session = connection.get_write_session()
        try:
            self._send_all(session)
        finally:
            self._clean_up(session)
        return self

    def _send_all(self, session: Session) -> None:
        self.results, self.transcript = [], ""
        if self._shell:
            self._enter_shell(session)
        for number, line in enumerate(self._lines, 1):
            self.transcript += self._masked(strip_lines(session.prompt.text + line))
            try:
                output, status = self._send(session, line.replace("\t", " "))  # a tab would complete
            except ConnectionLostError as err:
                self._ended(err, number, line)
                return
            except DeviceError as err:
                raise DeviceError(
                    f"{self._source}, line {number}: {err}\nLater lines were not sent, and what was staged "
                    "is reverted. What earlier lines committed stays."
                ) from None
            self._record(line, output, status)
        where = f"{self._source}, line {len(self._lines)}"
        if session.prompt.kind == "continuation":
            raise InputError(f"{where}: the shell wants more, such as a closing quote, so this did not run.")
        if self._waiting:
            raise InputError(f"{where}: the device asks yes or no, and no line answers. It was told no.")

    def _enter_shell(self, session: Session) -> None:
        """Lines meant for one shell must not reach the CLI or another shell, whatever is ignored."""
        output, prompt = session.run(self._shell), session.prompt
        if prompt.kind != "shell" or ("sudo" in self._shell and not prompt.text.startswith("root@")):
            raise session.make_error(
                self._shell, strip_lines(output).splitlines()[-1:] or ["that shell did not open"]
            )
        self._record(self._shell, output, 0)

    def _send(self, session: Session, line: str) -> tuple[str, int]:
        if session.prompt.in_shell:
            output, status = session.send_to_shell(line)
            self._nested |= session.prompt.kind == "cli" and command_name(line) not in _LEAVING
            if status and not self._ignore_errors:
                raise session.make_error(
                    line, [f"exit status {status}", *strip_lines(output).splitlines()[-20:]]
                )
            return output, status
        if _is_comment(line):
            return "", 0
        # Nobody knows whether an error stops the rest of a line, where a commit might follow it.
        whole = self._ignore_errors or command_name(line) == "shell"
        output = ""
        queue = [line] if whole else syntax.split_commands(line)
        queue[1:1] = self._waiting
        while queue:
            command = queue.pop(0)
            self._verbs += map(command_name, syntax.split_commands(command))
            timeout = session.config.timeouts.settings if any(word in command for word in _SLOW) else None
            answer = session.send(command, timeout)
            if not self._ignore_errors and (found := find_errors(command, answer)):
                raise session.make_error(command, found)
            output += f"{answer}\n"
            if session.prompt.kind == "question":
                break
        self._waiting = queue
        return output, 0

    def _ended(self, loss: ConnectionLostError, number: int, line: str) -> None:
        """A last line such as ``reboot --force`` is meant to end the connection."""
        meant = REBOOT_NOTICE in loss.output or (
            command_name(line) in _LEAVING and not isinstance(loss, PromptTimeoutError)
        )
        if self._ignore_errors:
            self._record(line, "Error: Salt exception", 0, tidied=True)
        elif meant and not any(map(str.strip, self._lines[number:])):
            self._record(line, loss.output.partition("Connection to ")[0], 0)
        else:
            raise type(loss)(f"{self._source}, line {number}: {loss} Later lines were not sent.") from None

    def _record(self, line: str, output: str, status: int, *, tidied: bool = False) -> None:
        shown = self._masked(output if tidied else strip_lines(output))
        self.transcript += shown
        command = line if self._plain else scrub(masking.mask_text(line), self._items)
        self.results.append({"command": command, "output": shown} | ({"status": status} if status else {}))

    def _masked(self, text: str) -> str:
        if self._plain:
            return text
        text = masking.mask_text(masking.mask_snmp_names(text) if self._in_snmp else text)
        return scrub(self._declared.mask_text(text), self._hidden + self._items)

    def _clean_up(self, session: Session) -> None:
        """Undo what the prompt cannot show: an open transaction, terminal options, a CLI inside a shell."""
        session.reset(thorough=True)
        if [word for word in self._verbs if word in _TRANSACTION][-1:] == [
            "config_start"
        ] and session.is_open:
            try:
                session.send("config_revert")
            except ConnectionLostError:
                return
        if self._nested or any(word.startswith(".") for word in self._verbs):
            session.close()
