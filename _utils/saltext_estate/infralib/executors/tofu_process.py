"""Runs one Terraform command, so that neither a timeout nor the death of the Salt job corrupts an apply."""

from __future__ import annotations

import logging
import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from saltext_estate.core.errors import EstateError

log = logging.getLogger(__name__)

_GRACE_SECONDS = 300  # for an interrupted Terraform to save its state
_MAX_ERROR_LINES = 40


def run(
    argv: Sequence[str], folder: Path, env: Mapping[str, str], timeout: float, inherited_fds: Sequence[int]
) -> bytes:
    """
    Run a command in ``folder`` and return its standard output. Raises EstateError if it fails or times out.

    Its output goes to files, because a pipe would break if this job were killed.
    """
    command_name = f"{Path(argv[0]).name} {argv[1]}"
    log.debug("Running %s in %s", command_name, folder)
    with tempfile.TemporaryFile(dir=folder) as stdout, tempfile.TemporaryFile(dir=folder) as stderr:
        try:
            process = subprocess.Popen(
                argv,
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                pass_fds=inherited_fds,
                start_new_session=True,
            )
        except OSError as error:
            raise EstateError(f"{argv[0]} cannot be run: {error.strerror}.") from error
        try:
            process.wait(timeout)
        except subprocess.TimeoutExpired as error:
            ending = _stop(process)
            raise EstateError(
                f"{command_name} had not ended after {timeout:g} s, and was {ending}."
            ) from error
        log.debug("%s in %s exited %d", command_name, folder, process.returncode)
        output_file = stderr if process.returncode else stdout
        output_file.seek(0)
        output = output_file.read()
    if process.returncode:
        lines = [line for line in output.decode(errors="replace").splitlines() if line.strip()]
        raise EstateError(
            "\n".join([f"{command_name} exited {process.returncode}:", *lines[:_MAX_ERROR_LINES]])
        )
    return output


def _stop(process: subprocess.Popen[bytes]) -> str:
    """Interrupt the process, and kill it if it does not end in time. Return which of the two ended it."""
    process.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_SECONDS)
        return "interrupted"
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    return "killed"
