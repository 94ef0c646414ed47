"""Runs one Terraform command, so that neither a timeout nor the death of the Salt job corrupts an apply."""

from __future__ import annotations

import logging
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from saltext_estate.core.errors import EstateError

log = logging.getLogger(__name__)

DETAILED_EXIT_CODE = "-detailed-exitcode"  # with it, a plan exits 0 only if it is empty

_HAS_CHANGES = 2
_GRACE_SECONDS = 300  # for an interrupted Terraform to save its state
_MAX_ERROR_LINES = 40


def run(
    argv: Sequence[str], folder: Path, env: Mapping[str, str], timeout: float, inherited_fds: Sequence[int]
) -> tuple[int, bytes]:
    """
    Run a command in ``folder``, and return its exit status and standard output.

    Raises EstateError if it fails or times out. Its output goes to files, because a pipe would break if this
    job were killed.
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
        waiter = threading.Thread(target=process.wait, daemon=True)  # with a timeout, ``wait`` only polls
        waiter.start()
        waiter.join(timeout)
        if waiter.is_alive():
            raise EstateError(
                f"{command_name} had not ended after {timeout:g} s, and was {_stop(process, waiter)}."
            )
        log.debug("%s in %s exited %d", command_name, folder, process.returncode)
        has_changes = DETAILED_EXIT_CODE in argv and process.returncode == _HAS_CHANGES
        has_failed = process.returncode != 0 and not has_changes
        output_file = stderr if has_failed else stdout
        output_file.seek(0)
        output = output_file.read()
    if has_failed:
        lines = [line for line in output.decode(errors="replace").splitlines() if line.strip()]
        raise EstateError(
            "\n".join([f"{command_name} exited {process.returncode}:", *lines[:_MAX_ERROR_LINES]])
        )
    return process.returncode, output


def _stop(process: subprocess.Popen[bytes], waiter: threading.Thread) -> str:
    """Interrupt the process, and kill it if it does not end in time. Return which of the two ended it."""
    process.send_signal(signal.SIGINT)
    waiter.join(_GRACE_SECONDS)
    if not waiter.is_alive():
        return "interrupted"
    os.killpg(process.pid, signal.SIGKILL)
    waiter.join()
    return "killed"
