"""Runs Terraform so that neither a deadline nor the death of our job cuts an apply short."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from saltext_estate.core.errors import EstateError

_GRACE = 300  # seconds in which an interrupted Terraform may save its state
_MOST_LINES = 40


def run(
    argv: Sequence[str], folder: Path, env: Mapping[str, str], timeout: float, keep: Sequence[int]
) -> bytes:
    """``keep`` are descriptors to inherit. Its output goes to files, since a pipe would die with us."""
    name = f"{Path(argv[0]).name} {argv[1]}"
    with tempfile.TemporaryFile(dir=folder) as out, tempfile.TemporaryFile(dir=folder) as errors:
        try:
            process = subprocess.Popen(
                argv,
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=errors,
                pass_fds=keep,
                start_new_session=True,
            )
        except OSError as err:
            raise EstateError(f"{argv[0]} cannot be run: {err.strerror}.") from None
        try:
            process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise EstateError(
                f"{name} had not ended after {timeout:g} s, and was {_stop(process)}."
            ) from None
        file = errors if process.returncode else out
        file.seek(0)
        data = file.read()
    if process.returncode:
        lines = [line for line in data.decode(errors="replace").splitlines() if line.strip()]
        raise EstateError("\n".join([f"{name} exited {process.returncode}:", *lines[:_MOST_LINES]]))
    return data


def _stop(process: subprocess.Popen[bytes]) -> str:
    process.send_signal(signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE)
        return "interrupted"
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    return "killed"
