"""Keeps a lab running between commands."""

from __future__ import annotations

import os
import shutil
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import filelock

from saltext_estate.core.errors import EstateError

_READY = "ready"
_STOP = {signal.SIGTERM, signal.SIGINT}


def _lock(root: Path) -> filelock.BaseFileLock:
    """Held for as long as the lab runs, so a stale process id is never signalled."""
    return filelock.FileLock(root / "lab.lock")


def is_up(root: Path) -> bool:
    if not (root / "lab.pid").is_file():
        return False
    try:
        with _lock(root).acquire(timeout=0):
            return False
    except filelock.Timeout:
        return True


def up(root: Path, start: Callable[[Callable[[str], None]], AbstractContextManager[object]]) -> None:
    """Run ``start`` in a detached process, and return once it is ready."""
    if is_up(root):
        raise EstateError(f"A lab is already running in {root}. Stop it with: estate-lab down")
    if (root / "lab.pid").is_file():
        shutil.rmtree(root)
    if root.exists() and any(root.iterdir()):
        raise EstateError(f"{root} holds other files. Name an empty folder with --dir.")
    root.mkdir(parents=True, exist_ok=True)
    root.chmod(0o700)
    reading, writing = os.pipe()
    if os.fork() == 0:
        os.close(reading)
        os._exit(_serve(root, start, writing))
    os.close(writing)
    with os.fdopen(reading) as progress:
        for line in progress:
            if line.strip() == _READY:
                return
            print(line, end="", flush=True)
    raise EstateError("The lab did not start.")


def _serve(
    root: Path, start: Callable[[Callable[[str], None]], AbstractContextManager[object]], pipe: int
) -> int:
    os.setsid()
    (root / "lab.pid").write_text(str(os.getpid()))
    log = os.open(root / "lab.log", os.O_RDWR | os.O_CREAT | os.O_APPEND)
    for stream in (0, 1, 2):
        os.dup2(log, stream)
    for number in _STOP:
        signal.signal(number, lambda *_: sys.exit(0))
    with os.fdopen(pipe, "w", buffering=1) as progress:
        try:
            with _lock(root), start(lambda text: print(text, file=progress)):
                print(_READY, file=progress)
                while True:
                    signal.pause()
        except (SystemExit, BrokenPipeError):
            return 0
        except EstateError as err:
            print(err, file=progress)
        except Exception:  # noqa: BLE001 - nobody else can report it
            traceback.print_exc(file=progress)
    return 1


def down(root: Path) -> bool:
    """Stop the lab and delete its folder. Returns whether there was one."""
    if not (root / "lab.pid").is_file():
        return False
    if is_up(root):
        os.kill(int((root / "lab.pid").read_text()), signal.SIGTERM)
        try:
            with _lock(root).acquire(timeout=120):
                pass
        except filelock.Timeout:
            raise EstateError(f"The lab has not stopped within 120 s. See {root / 'lab.log'}.") from None
    shutil.rmtree(root)
    return True
