"""Runs a program with a deadline. Arguments are a list, so no text ever meets a shell."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from saltext_estate.core.errors import EstateError

# A daemon's PATH may lack the folders of system programs.
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class CommandTimeoutError(EstateError):
    """The program was killed at its deadline."""


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str

    def output_tail(self, lines: int = 8) -> str:
        return "\n".join(f"{self.stdout.strip()}\n{self.stderr.strip()}".strip().splitlines()[-lines:])


def _path() -> str:
    return f"{os.environ.get('PATH', os.defpath)}:{_SYSTEM_PATH}"


def find_program(program: str) -> str | None:
    return shutil.which(program, path=_path())


def run(
    argv: Sequence[str | Path],
    timeout: float = 60,
    *,
    check: bool = True,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
) -> CommandResult:
    """With ``check``, a status other than 0 raises, quoting the end of the output."""
    name = Path(argv[0]).name
    try:
        process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            env={**os.environ, "PATH": _path(), "LC_ALL": "C.UTF-8", **(env or {})},
            start_new_session=True,
        )
    except OSError as err:
        raise EstateError(f"{argv[0]} cannot be run: {err.strerror}.") from None
    with process:
        try:
            out, errors = process.communicate(stdin, timeout)
        except BaseException as err:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            if isinstance(err, subprocess.TimeoutExpired):
                raise CommandTimeoutError(
                    f"{name} had not finished after {timeout:.0f} s, and was killed."
                ) from None
            raise
    done = CommandResult(process.returncode, out, errors)
    if check and done.status:
        raise EstateError(f"{name} exited {done.status}:\n{done.output_tail()}")
    return done
