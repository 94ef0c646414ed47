"""Copies a file to a device, so that it appears whole or not at all."""

from __future__ import annotations

import re
import secrets
import shlex
import threading
from contextlib import suppress
from pathlib import Path

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.waiting import Deadline
from saltext_estate.nodegrid.errors import DeviceError

from . import ssh
from .connection import Connection
from .login import LoginDialogue
from .session import Session
from .terminal import Terminal, TerminalClosedError, TerminalTimeoutError, last_line

PARTIAL_FILE = re.compile(r"\.salt-[0-9a-f]{16}\.part")

_FAILED = "File transfer to target failed"


def check_names(name: str, folder: str) -> None:
    # An older scp hands the target to the device's shell, so it must need no quoting.
    if not re.fullmatch(r"[\w/.][\w/.+@-]*", folder, re.ASCII):
        raise InputError("destination: need a folder on the device, of letters, digits and / . _ + @ -.")
    if not name.isprintable():
        raise InputError("file: its name holds a control character.")


def copy_file(connection: Connection, source: Path, folder: str, checksum: str | None = None) -> None:
    draft = f"{folder.rstrip('/')}/.salt-{secrets.token_hex(8)}.part"
    run_in_shell(
        connection, ["true"]
    )  # an account without a shell could neither finish the copy nor remove it
    try:
        _scp(connection.get_session(), source, draft)
        if checksum and remote_sha256(connection, draft) != checksum:
            raise DeviceError(f"{_FAILED}: {source.name} arrived with another checksum, and was not kept.")
        run_in_shell(
            connection, ["mv", "-fT", "--", draft, f"{folder.rstrip('/')}/{source.name}"], failure=_FAILED
        )
    except BaseException:
        # In a thread of its own, because this one may have been told to stop, and could send nothing more.
        tidy = threading.Thread(target=_remove, args=(connection, draft), daemon=True)
        tidy.start()
        tidy.join(2 * connection.config.timeouts.connect + connection.config.timeouts.command)
        raise


def _remove(connection: Connection, path: str) -> None:
    with suppress(EstateError):
        run_in_shell(connection, ["rm", "-f", "--", path])


def run_in_shell(
    connection: Connection, argv: list[str], timeout: float | None = None, failure: str = ""
) -> str:
    """The output of a program on the device. The session is back in the CLI afterwards."""
    session = connection.get_write_session()  # a long copy may have outlasted the idle timeout
    session.run("shell")
    output, status = session.send_to_shell(shlex.join(argv), timeout)
    session.reset(thorough=False)
    if status:
        raise DeviceError(f"{failure or f'{session.endpoint}: {argv[0]} failed'}: {output.strip()}")
    return output


def remote_sha256(connection: Connection, path: str) -> str:
    return run_in_shell(connection, ["sha256sum", "--", path], connection.config.timeouts.transfer).strip()[
        :64
    ]


def _scp(session: Session, source: Path, target: str) -> None:
    config, endpoint = session.config, session.endpoint
    terminal = Terminal(ssh.copy_argv(config, endpoint, source, target))
    try:
        LoginDialogue(terminal, config, endpoint).answer_until(
            lambda line: None, Deadline(config.timeouts.transfer)
        )
    except TerminalClosedError:
        if terminal.exit_status() != 0:
            said = " ".join(" ".join(map(last_line, terminal.take_output().split("\n")[-4:])).split())
            raise DeviceError(f"{_FAILED}: {said}") from None
    except TerminalTimeoutError:
        limit = f"{config.timeouts.transfer:g} s. Raise proxy:timeouts:transfer"
        raise EstateError(f"{_FAILED}: not done after {limit}.") from None
    finally:
        terminal.close()
