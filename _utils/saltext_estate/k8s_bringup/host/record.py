"""What a host remembers of its bring-up, so that the next run can finish or undo it."""

from __future__ import annotations

from pathlib import Path

from saltext_estate.core.host import file_io

_VERSION = 1


class NodeRecord(file_io.StoredRecord):
    """
    ``stage``: ``init``, ``join`` or ``reset`` while kubeadm is at it, and ``under_way``: what that needs.
    ``kubeadm``: the documents in force. ``reconfiguring``: the parts that may be between two of them.
    ``former_clusters``: those since rebuilt.
    ``loopback``, ``nameservers``, ``insecure``, ``images``, ``charts``: what was really applied.
    ``owed``: restarts and the like that have not been seen to end.
    ``start_index``, ``settings``: what the last-config file has no key for.
    """

    def __init__(self, folder: str) -> None:
        super().__init__(Path(folder, "record.json"), _VERSION)

    def is_pending(self, what: str) -> bool:
        return what in self.get("owed", [])

    def set_pending(self, what: str, owed: bool = True) -> None:
        others = [one for one in self.get("owed", []) if one != what]
        self.put(owed=[*others, what] if owed else others)
