"""What a host remembers of its bring-up, so that the next run can finish or undo it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..core import files

_VERSION = 1


class Record:
    """
    ``stage``: ``init``, ``join`` or ``reset`` while kubeadm is at it. ``kubeadm``: the documents in force.
    ``loopback``, ``nameservers``, ``insecure``: what was really applied. ``images``, ``charts``: what was loaded.
    ``owed``: restarts and the like that have not been seen to end. ``former_cas``: of clusters since rebuilt.
    ``start_index``, ``settings``: what the last-config file has no key for.
    """

    def __init__(self, folder: str) -> None:
        self._path = Path(folder, "record.json")

    def get(self, key: str, default: Any = None) -> Any:
        value = files.read_document(self._path, _VERSION).get(key)
        return default if value is None else value

    def put(self, **values: Any) -> None:
        before = files.read_document(self._path, _VERSION)
        if any(before.get(key) != value for key, value in values.items()):
            files.write_document(self._path, _VERSION, before | values)

    def owes(self, what: str) -> bool:
        return what in self.get("owed", [])

    def owe(self, what: str, owed: bool = True) -> None:
        others = [one for one in self.get("owed", []) if one != what]
        self.put(owed=others + [what] * owed)
