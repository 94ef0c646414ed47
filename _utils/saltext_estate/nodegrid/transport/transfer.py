"""Copies files to a device with scp, and runs the shell programs that this needs."""

from __future__ import annotations

import logging
import re
import secrets
import shlex
import threading
from pathlib import Path

from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.waiting import Deadline
from saltext_estate.nodegrid.errors import DeviceError, JumpHostBusyError

from . import ssh
from .connection import Connection
from .login import LoginDialogue, retry_busy_jump_host
from .session import Session
from .terminal import Terminal, TerminalClosedError, TerminalTimeoutError, last_line

log = logging.getLogger(__name__)

PARTIAL_FILE = re.compile(r"\.salt-[0-9a-f]{16}\.part")

_TRANSFER_FAILED = "File transfer to target failed"


def check_names(file_name: str, folder: str) -> None:
    """Raise ``InputError`` if the file's name or the folder on the device is not safe to send."""
    # An older scp hands the target to the device's shell, so it must need no quoting.
    if not re.fullmatch(r"[\w/.][\w/.+@-]*", folder, re.ASCII):
        raise InputError("destination: need a folder on the device, of letters, digits and / . _ + @ -.")
    if not file_name.isprintable():
        raise InputError("file: its name holds a control character.")


def copy_file(connection: Connection, source: Path, folder: str, checksum: str | None = None) -> None:
    """Copy ``source`` into ``folder`` on the device. It gets its name only once it is complete."""
    partial_path = f"{folder.rstrip('/')}/.salt-{secrets.token_hex(8)}.part"
    final_path = f"{folder.rstrip('/')}/{source.name}"
    # An account without a shell could neither finish the copy nor remove it, so fail before it starts.
    run_in_shell(connection, ["true"])
    try:
        session = connection.get_session()
        retry_busy_jump_host(
            lambda seconds: _scp(session, source, partial_path),
            connection.config.timeouts.connect,
            connection.on_busy_jump_host,
        )
        if checksum and remote_sha256(connection, partial_path) != checksum:
            raise DeviceError(
                f"{_TRANSFER_FAILED}: {source.name} arrived with another checksum, and was not kept."
            )
        run_in_shell(connection, ["mv", "-fT", "--", partial_path, final_path], error_prefix=_TRANSFER_FAILED)
    except BaseException:
        # This thread may have been cancelled, and could then send nothing more.
        cleanup = threading.Thread(target=_try_to_remove, args=(connection, partial_path), daemon=True)
        cleanup.start()
        cleanup.join(2 * connection.config.timeouts.connect + connection.config.timeouts.command)
        raise


def _try_to_remove(connection: Connection, path: str) -> None:
    try:
        run_in_shell(connection, ["rm", "-f", "--", path])
    except EstateError as error:
        log_failure(error)


def run_in_shell(
    connection: Connection, argv: list[str], timeout: float | None = None, error_prefix: str = ""
) -> str:
    """Run a program on the device, return to the CLI, and return the output. ``argv`` is logged."""
    session = connection.get_write_session()  # a long copy may have outlasted the idle timeout
    session.run("shell")
    output, status = session.send_to_shell(shlex.join(argv), timeout)
    log.debug("%s: %s exited with status %d", session.endpoint, shlex.join(argv), status)
    session.reset(thorough=False)
    if status:
        prefix = error_prefix or f"{session.endpoint}: {argv[0]} failed"
        raise DeviceError(f"{prefix}: {output.strip()}")
    return output


def remote_sha256(connection: Connection, path: str) -> str:
    """Return the SHA-256 of the file at ``path`` on the device."""
    output = run_in_shell(connection, ["sha256sum", "--", path], connection.config.timeouts.transfer)
    return output.strip()[:64]


def _scp(session: Session, source: Path, target: str) -> None:
    config = session.config
    endpoint = session.endpoint
    log.debug("%s: copying %s to %s", endpoint, source, target)
    terminal = Terminal(ssh.copy_argv(config, endpoint, source, target))
    dialogue = LoginDialogue(terminal, config, endpoint)
    try:
        # scp shows no prompt after the login, so this ends only when scp does.
        dialogue.answer_until(lambda line: None, Deadline(config.timeouts.transfer))
    except TerminalClosedError as error:
        if terminal.exit_status() != 0:
            output = terminal.take_output()
            last_lines = map(last_line, output.split("\n")[-4:])
            reason = " ".join(" ".join(last_lines).split())
            error_class = JumpHostBusyError if dialogue.was_dropped_by_jump_host(output) else DeviceError
            raise error_class(f"{_TRANSFER_FAILED}: {reason}") from error
    except TerminalTimeoutError as error:
        raise EstateError(
            f"{_TRANSFER_FAILED}: not done after {config.timeouts.transfer:g} s. "
            "Raise proxy:timeouts:transfer."
        ) from error
    finally:
        terminal.close()
