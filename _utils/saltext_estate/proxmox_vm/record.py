"""The file in which this minion remembers one VM, and the lock that keeps two jobs from changing it."""

from __future__ import annotations

import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from saltext_estate.core import hashing
from saltext_estate.core.host import file_io, locks

_FORMAT_VERSION = 1


class VmRecord:
    """
    A JSON file in the minion's cache, with these keys:

    - ``vmid``: the VM's id.
    - ``cloning``: a clone to that id may have been requested, and no run has seen it end.
    - ``task``: the id of that clone's task.
    - ``password``: a salt and the digest of the cloud-init password, which Proxmox does not return.
    """

    def __init__(self, folder: Path, name: str) -> None:
        self._name = name
        self._path = folder / f"{name}.json"

    def read(self) -> dict[str, Any]:
        """Return the stored keys, or an empty mapping if there is no record."""
        return file_io.read_document(self._path, _FORMAT_VERSION)

    def write(self, **content: Any) -> None:
        """Replace the whole record."""
        file_io.write_document(self._path, _FORMAT_VERSION, content)

    def delete(self) -> None:
        """Delete the record, if there is one."""
        self._path.unlink(missing_ok=True)

    def has_password(self, vmid: int, password: str) -> bool:
        """Return whether ``password`` is the one that was last set on the VM with this id."""
        content = self.read()
        salt, digest = content.get("password", ("", ""))
        return bool(content.get("vmid") == vmid and digest == hashing.salted_digest(salt, password))

    def store_password_digest(self, vmid: int, password: str) -> None:
        """Record that the VM with this id now has ``password``."""
        salt = os.urandom(16).hex()
        self.write(vmid=vmid, password=[salt, hashing.salted_digest(salt, password)])

    def lock(self, seconds: float) -> AbstractContextManager[None]:
        """Return a context that holds this VM's lock, after waiting up to ``seconds`` for another job."""
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        busy_message = f"Another job has been working on {self._name} for {seconds:g} s."
        return locks.file_lock(self._path.with_suffix(".lock"), seconds, busy_message)
