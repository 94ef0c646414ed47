"""The node's ``record.json``, which lets the next run finish or undo what this one started."""

from __future__ import annotations

from pathlib import Path

from saltext_estate.core.host import file_io

_VERSION = 1


class NodeRecord(file_io.StoredRecord):
    """
    What a node remembers between runs. Its keys are:

    - ``stage``: ``init``, ``join``, ``reset`` or ``leave``, while that kubeadm command runs.
    - ``under_way``: what is needed to finish that stage, within the plan that began it.
    - ``kubeadm``: the kubeadm documents in force.
    - ``reconfiguring``: the components whose update to new kubeadm settings has not been seen to finish.
    - ``former_clusters``: the ids of the clusters that rebuilds replaced.
    - ``loopback``, ``nameservers``, ``insecure``, ``images``, ``charts``: what was really applied.
    - ``owed``: the pending actions, such as restarts, that have not been seen to finish.
    - ``start_index``, ``settings``: the inputs that the last-config file has no key for.
    - ``upgrade``: while an upgrade is unfinished, its ``version`` and the ``snapshot`` from before it.
    - ``snapshots_since``: when the snapshots were scheduled.
    - ``restore``: while a restore is unfinished, the time at which it began.
    """

    def __init__(self, folder: str) -> None:
        super().__init__(Path(folder, "record.json"), _VERSION)

    def is_pending(self, action: str) -> bool:
        """Return whether an action was marked as needed, and has not been seen to finish."""
        return action in self.get("owed", [])

    def set_pending(self, action: str, is_pending: bool = True) -> None:
        """Mark an action as needed or as finished. Its name is stored, so it must not change."""
        other_actions = [name for name in self.get("owed", []) if name != action]
        self.put(owed=[*other_actions, action] if is_pending else other_actions)
