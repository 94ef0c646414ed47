"""What this minion remembers of one VM, and the lock that keeps two jobs off it."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from saltext_estate.core import hashing
from saltext_estate.core.host import file_io, locks

_VERSION = 1


class Record:
    """
    ``vmid``: the VM's id. ``cloning``: a clone to that id may have been asked for, and has not been seen
    to end. ``task``: that clone's. ``password``: a salted digest, since Proxmox does not show it.
    """

    def __init__(self, folder: Path, name: str) -> None:
        self._name, self._path = name, folder / f"{name}.json"

    def read(self) -> dict[str, Any]:
        return file_io.read_document(self._path, _VERSION)

    def write(self, **content: Any) -> None:
        file_io.write_document(self._path, _VERSION, content)

    def forget(self) -> None:
        self._path.unlink(missing_ok=True)

    def has_password(self, vmid: int, password: str) -> bool:
        salt, digest = (content := self.read()).get("password", ("", ""))
        return bool(content.get("vmid") == vmid and digest == hashing.salted_digest(salt, password))

    def keep_password(self, vmid: int, password: str) -> None:
        salt = os.urandom(16).hex()
        self.write(vmid=vmid, password=[salt, hashing.salted_digest(salt, password)])

    def locked(self, seconds: float) -> AbstractContextManager[None]:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        busy = f"Another job has been working on {self._name} for {seconds:g} s."
        return locks.file_lock(self._path.with_suffix(".lock"), seconds, busy)
