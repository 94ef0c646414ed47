"""Runs a lab in a detached process, from ``estate-lab up`` until ``estate-lab down``."""

from __future__ import annotations

import logging
import os
import shutil
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import filelock

from saltext_estate.core.errors import EstateError, log_failure

from . import PrintLine

log = logging.getLogger(__name__)

# Returns a context manager that starts a lab on entry and stops it on exit.
LabFactory = Callable[[PrintLine], AbstractContextManager[object]]

_READY_LINE = "ready"
_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}


def _lab_lock(root: Path) -> filelock.BaseFileLock:
    """Return the lock that a running lab holds. Checking it avoids signalling a stale process id."""
    return filelock.FileLock(root / "lab.lock")


def is_running(root: Path) -> bool:
    """Return whether a lab is running in the folder ``root``."""
    if not (root / "lab.pid").is_file():
        return False
    try:
        with _lab_lock(root).acquire(timeout=0):
            return False
    except filelock.Timeout:
        return True


def start_lab(root: Path, lab_factory: LabFactory) -> None:
    """Start a lab in a detached process, print its progress, and return once it is ready."""
    if is_running(root):
        raise EstateError(f"A lab is already running in {root}. Stop it with: estate-lab down")
    if (root / "lab.pid").is_file():
        log.debug("Deleting %s, the folder of a lab that is no longer running", root)
        shutil.rmtree(root)
    if root.exists() and any(root.iterdir()):
        raise EstateError(f"{root} holds other files. Name an empty folder with --dir.")
    root.mkdir(parents=True, exist_ok=True)
    root.chmod(0o700)
    read_fd, write_fd = os.pipe()
    if os.fork() == 0:
        os.close(read_fd)
        os._exit(_run_detached(root, lab_factory, write_fd))
    os.close(write_fd)
    with os.fdopen(read_fd) as progress:
        for line in progress:
            if line.strip() == _READY_LINE:
                return
            print(line, end="", flush=True)
    raise EstateError("The lab did not start.")


def _run_detached(root: Path, lab_factory: LabFactory, progress_fd: int) -> int:
    """Run the lab in the forked process until a stop signal arrives, and return the exit status."""
    os.setsid()
    (root / "lab.pid").write_text(str(os.getpid()))
    log_fd = os.open(root / "lab.log", os.O_RDWR | os.O_CREAT | os.O_APPEND)
    for standard_fd in (0, 1, 2):
        os.dup2(log_fd, standard_fd)
    for stop_signal in _STOP_SIGNALS:
        signal.signal(stop_signal, lambda *_: sys.exit(0))
    with os.fdopen(progress_fd, "w", buffering=1) as progress:
        try:
            with _lab_lock(root), lab_factory(lambda line: print(line, file=progress)):
                print(_READY_LINE, file=progress)
                while True:
                    signal.pause()
        except (SystemExit, BrokenPipeError):
            return 0
        except EstateError as error:
            log_failure(error)
            print(error, file=progress)
        except Exception:  # noqa: BLE001 - a detached process has no caller to report it
            traceback.print_exc(file=progress)
    return 1


def stop_lab(root: Path) -> bool:
    """Stop the lab and delete its folder. Return whether ``root`` held a lab."""
    if not (root / "lab.pid").is_file():
        return False
    if is_running(root):
        pid = int((root / "lab.pid").read_text())
        log.debug("Stopping process %d, which runs the lab in %s", pid, root)
        os.kill(pid, signal.SIGTERM)
        try:
            with _lab_lock(root).acquire(timeout=120):
                pass
        except filelock.Timeout as error:
            raise EstateError(f"The lab has not stopped within 120 s. See {root / 'lab.log'}.") from error
    shutil.rmtree(root)
    return True
