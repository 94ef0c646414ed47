"""
Set the labels of any node and the taints of a worker's, as the cluster's administrator.

The controller keeps the record of every node, since a kubelet may edit its own node's annotations. An entry's
details are the ``worker``'s minion id, the node's ``uid``, and the ``taints`` that pillar last declared.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.net import kube
from saltext_estate.core.plan import removals
from saltext_estate.core.plan.changes import Action, Change, describe_change
from saltext_estate.core.plan.ownership import Entry, OwnershipRecord
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup.config import kubelet_labels
from saltext_estate.k8s_bringup.host.context import Host

KIND = "node"

_TAINT_PREFIX = "taint "  # of a recorded field. The other fields are labels.


class DeclaredNode(NamedTuple):
    """What pillar declares for a node."""

    name: str
    labels: kubelet_labels.Labels
    taints: Mapping[str, str] = {}  # the values, by KEY:EFFECT
    worker: str | None = None  # the minion's id, or None for the controller


def path_of(name: str) -> str:
    """Return a node's path in the API."""
    return f"/api/v1/nodes/{name}"


def build_taints_patch(node: kube.KubeObject, taints: list[dict[str, str]]) -> dict[str, Any]:
    """Return a patch that sets a node's taints. The server refuses it if the node changed after reading."""
    return {"metadata": {"resourceVersion": node["metadata"]["resourceVersion"]}, "spec": {"taints": taints}}


def describe_labels(
    recorder: Recorder, name: str, current: Mapping[str, Any], declared: kubelet_labels.Labels
) -> list[Change]:
    """Return the change to a node's labels, if it needs one. ``current`` is from ``read_from_node``."""
    attributes = kubelet_labels.differences(current, declared)
    if not attributes:
        return []
    return [recorder.describe(Action.UPDATE, KIND, name, attributes, path=[f"labels of {name}"])]


def _to_fields(taints: Mapping[str, str]) -> dict[str, str]:
    return {_TAINT_PREFIX + name: value for name, value in taints.items()}


def preview_join(recorder: Recorder, declared: DeclaredNode) -> None:
    """List the labels that a worker gets once it has joined."""
    recorder.apply_all(describe_labels(recorder, declared.name, kubelet_labels.NEW_NODE, declared.labels))


def track_join(record: OwnershipRecord, declared: DeclaredNode) -> None:
    """Record that a worker is about to join, so that the taints which it registers with are the pack's."""
    taints = _to_fields(declared.taints)
    record.drop(KIND, declared.name)
    record.track(
        KIND, declared.name, "fields", dict.fromkeys(taints), worker=declared.worker, uid=None, taints=taints
    )
    record.save()


def converge(
    host: Host, recorder: Recorder, api: kube.KubeClient, record: OwnershipRecord, declared: DeclaredNode
) -> None:
    """Give a registered node its labels and taints, and deal with those that have left pillar."""
    node = host.retry_transient(lambda: api.request("GET", path_of(declared.name)))
    editor = _NodeEditor(host, recorder, api, record, node)
    editor.track(declared)
    editor.set_labels(declared.labels)
    editor.set_taints(_to_fields(declared.taints))
    editor.remove_taints(_to_fields(declared.taints))


def _field_of(taint: Mapping[str, str]) -> str:
    return f"{_TAINT_PREFIX}{taint['key']}:{taint['effect']}"


class _NodeEditor:
    """Compares one node with pillar and with its record, and changes it."""

    def __init__(
        self,
        host: Host,
        recorder: Recorder,
        api: kube.KubeClient,
        record: OwnershipRecord,
        node: kube.KubeObject,
    ) -> None:
        self._host = host
        self._recorder = recorder
        self._api = api
        self._record = record
        self._node = node
        self._name = node["metadata"]["name"]
        self._taints = {_field_of(taint): taint.get("value", "") for taint in node["spec"].get("taints", ())}

    @property
    def _entry(self) -> Entry:
        return self._record.entries[KIND, self._name]

    def track(self, declared: DeclaredNode) -> None:
        """Record the node. Without an entry, nothing shows where its taints came from, or why one is gone."""
        uid = self._node["metadata"]["uid"]
        entry = self._record.entries.get((KIND, self._name))
        if entry is None or entry.details["uid"] not in (None, uid):
            taints = _to_fields(declared.taints)
            missing = [field for field, value in taints.items() if self._taints.get(field) != value]
            if missing:
                self._recorder.warnings.append(
                    f"Node {self._name} lacks the {format_names(missing)} of pillar, from before its record "
                    "began. Only a change of pillar sets a taint, so use kubectl taint if it is needed."
                )
            self._record.drop(KIND, self._name)
            earlier = {field: self._taints.get(field) for field in missing}
            self._record.track(KIND, self._name, "fields", earlier, set(taints) - set(missing), taints=taints)
        self._record.track(KIND, self._name, "fields", worker=declared.worker, uid=uid)

    def set_labels(self, declared: kubelet_labels.Labels) -> None:
        """Set the declared labels. One that has left pillar gets the value it replaced, or is removed."""
        current = kubelet_labels.read_from_node(self._node)
        label_keys = {field for field in self._entry.earlier if not field.startswith(_TAINT_PREFIX)}
        self._record.drop(KIND, self._name, label_keys - set(current["managed"]))
        replaced = {
            key: value
            for key, value in current["labels"].items()
            if declared.get(key, value) != value and key not in current["managed"]
        }
        self._record.track(KIND, self._name, "fields", replaced)
        self._record.save()
        current["earlier"] = self._entry.earlier
        patch = kubelet_labels.build_patch(current, declared)
        if patch:
            write = partial(self._host.retry_transient, partial(self._api.patch, path_of(self._name), patch))
            self._recorder.apply_all(describe_labels(self._recorder, self._name, current, declared), write)

    def set_taints(self, declared: Mapping[str, str]) -> None:
        """
        Set the taints that are new or changed in pillar.

        The others are not put back, since a node often registers with a taint that its CNI then removes.
        """
        recorded_fields = {*self._entry.earlier, *self._entry.secrets}
        last_declared = {
            field: value for field, value in self._entry.details["taints"].items() if field in recorded_fields
        }
        earlier = {field: self._taints.get(field) for field in declared if field not in recorded_fields}
        values = {
            field: value
            for field, value in declared.items()
            if value not in (last_declared.get(field), self._taints.get(field))
        }
        self._record.track(KIND, self._name, "fields", earlier, taints=last_declared)
        self._record.save()

        def save_declared() -> None:
            self._record.track(KIND, self._name, "fields", taints={**last_declared, **declared})
            self._record.save()

        def write() -> None:
            self._write_taints(values)
            save_declared()

        if values:
            attributes = {field: describe_change(self._taints.get(field), values[field]) for field in values}
            self._recorder.update(KIND, self._name, attributes, write, disruptive=_evicts_pods(values))
        else:
            save_declared()

    def remove_taints(self, declared: Mapping[str, str]) -> None:
        """Undo the taints that have left pillar, if this run may."""
        label_keys = [field for field in self._entry.earlier if not field.startswith(_TAINT_PREFIX)]
        gone = [field for field in self._entry.secrets if field not in {*declared, *self._taints}]
        self._record.drop(KIND, self._name, gone)
        for leftover in self._record.leftovers({(KIND, self._name): [*label_keys, *declared]}, [KIND]):
            if leftover.name == self._name:
                removal = removals.plan_removal(self._recorder, self._record, leftover, self._taints)
                if removal:
                    removal.apply(partial(self._write_taints, removal.values))

    def _write_taints(self, values: Mapping[str, str | None]) -> None:
        """Set these taints, and remove those whose value is None. Other taints stay."""
        new_taints = []
        for field, value in values.items():
            key, _, effect = field.removeprefix(_TAINT_PREFIX).rpartition(":")
            if value is not None:
                new_taints.append({"key": key, "value": value, "effect": effect})

        def write() -> None:
            node = self._api.request("GET", path_of(self._name))
            taints = [taint for taint in node["spec"].get("taints", ()) if _field_of(taint) not in values]
            self._api.patch(path_of(self._name), build_taints_patch(node, [*taints, *new_taints]))

        self._host.retry_transient(write)


def _evicts_pods(taints: Mapping[str, str]) -> bool:
    return any(field.endswith(":NoExecute") for field in taints)
