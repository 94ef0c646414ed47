"""What a host remembers of its bring-up, so that the next run can finish or undo it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ..core import files

_VERSION = 1


class Record:
    """
    ``stage``: ``init``, ``join`` or ``reset`` while kubeadm is at it, and ``under_way``: what that needs.
    ``kubeadm``: the documents in force. ``reconfiguring``: the parts that may be between two of them.
    ``former_clusters``: those since rebuilt.
    ``loopback``, ``nameservers``, ``insecure``, ``images``, ``charts``: what was really applied.
    ``owed``: restarts and the like that have not been seen to end.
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
