"""Copies a file to a device, so that it appears whole or not at all."""

from __future__ import annotations

import re
import secrets
import shlex
from contextlib import suppress
from pathlib import Path

from ..core.errors import EstateError, InputError
from ..core.waiting import Deadline
from . import ssh
from .connection import Connection
from .errors import DeviceError
from .login import Dialogue
from .session import Session
from .terminal import Closed, Silent, Terminal, last_line


def check_names(name: str, folder: str) -> None:
    # An older scp hands the target to the device's shell, so it must need no quoting.
    if not re.fullmatch(r"[\w/.][\w/.+@-]*", folder, re.ASCII):
        raise InputError("destination: need a folder on the device, of letters, digits and / . _ + @ -.")
    if not name.isprintable():
        raise InputError("file: its name holds a control character.")


def copy(connection: Connection, source: Path, folder: str) -> None:
    session = connection.writer()
    draft = f"{folder.rstrip('/')}/.salt-{secrets.token_hex(8)}.part"
    session.run("shell")
    try:
        _scp(session, source, draft)
        _shell(connection, ["mv", "-fT", "--", draft, f"{folder.rstrip('/')}/{source.name}"])
    except EstateError:
        with suppress(EstateError):
            _shell(connection, ["rm", "-f", "--", draft])
        raise


def _shell(connection: Connection, argv: list[str]) -> None:
    session = connection.writer()  # a long copy may have outlasted the idle timeout
    if session.prompt.kind != "shell":
        session.run("shell")
    output, status = session.send_to_shell(shlex.join(argv))
    if status:
        raise DeviceError(f"File transfer to target failed: {output.strip()}")


def _scp(session: Session, source: Path, target: str) -> None:
    config, endpoint = session.config, session.endpoint
    terminal = Terminal(ssh.copy_argv(config, endpoint, source, target))
    try:
        Dialogue(terminal, config, endpoint).until(lambda line: None, Deadline(config.timeouts.transfer))
    except Closed:
        if terminal.exit_status() != 0:
            said = " ".join(" ".join(map(last_line, terminal.take().split("\n")[-4:])).split())
            raise DeviceError(f"File transfer to target failed: {said}") from None
    except Silent:
        limit = f"{config.timeouts.transfer:g} s. Raise proxy:timeouts:transfer"
        raise EstateError(f"File transfer to target failed: not done after {limit}.") from None
    finally:
        terminal.close()
