"""Runs a program with a time limit. Arguments are a list, so no shell ever interprets them."""

from __future__ import annotations

import logging
import os
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from saltext_estate.core.errors import EstateError
from saltext_estate.core.redaction import Redactor, mask_url_queries

log = logging.getLogger(__name__)

# A daemon's PATH may lack the folders of system programs.
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class CommandTimeoutError(EstateError):
    """The program was killed at its time limit."""


class CommandResult(NamedTuple):
    """The exit status and the output of a program that has ended."""

    status: int
    stdout: str
    stderr: str

    def output_tail(self, lines: int = 8) -> str:
        """Return the last lines of stdout followed by stderr, for an error message."""
        output = f"{self.stdout.strip()}\n{self.stderr.strip()}".strip()
        return "\n".join(output.splitlines()[-lines:])


def _search_path() -> str:
    return f"{os.environ.get('PATH', os.defpath)}:{_SYSTEM_PATH}"


def find_program(program: str) -> str | None:
    """Return the path at which ``run`` would find a program, or None if it is not installed."""
    return shutil.which(program, path=_search_path())


def run(
    argv: Sequence[str | Path],
    timeout: float = 60,
    *,
    check: bool = True,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    log_arguments: bool = True,
) -> CommandResult:
    """
    Run a program to its end. After ``timeout`` seconds, kill it and its children and raise.

    With ``check``, a status other than 0 raises an EstateError that quotes the end of the output.
    Pass secrets in ``stdin`` or ``env``, which are never logged. Turn ``log_arguments`` off for a
    command that the operator wrote, since it could hold a secret anywhere.
    """
    name = Path(argv[0]).name
    if log.isEnabledFor(logging.DEBUG):
        words = [str(word) for word in (argv if log_arguments else argv[:1])]
        log.debug("Running %s", shlex.join(map(mask_url_queries, Redactor().mask_data(words))))
    start = time.monotonic()
    try:
        process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            env={**os.environ, "PATH": _search_path(), "LC_ALL": "C.UTF-8", **(env or {})},
            start_new_session=True,
        )
    except OSError as error:
        raise EstateError(f"{argv[0]} cannot be run: {error.strerror}.") from error
    with process:
        try:
            stdout, stderr = process.communicate(stdin, timeout)
        except BaseException as error:
            log.debug("Killing %s after %.2f s: %s", name, time.monotonic() - start, type(error).__name__)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            if isinstance(error, subprocess.TimeoutExpired):
                message = f"{name} had not finished after {timeout:.0f} s, and was killed."
                raise CommandTimeoutError(message) from None  # the cause quotes every argument
            raise
    result = CommandResult(process.returncode, stdout, stderr)
    log.debug("%s exited %d after %.2f s", name, result.status, time.monotonic() - start)
    if check and result.status:
        raise EstateError(f"{name} exited {result.status}:\n{result.output_tail()}")
    return result
