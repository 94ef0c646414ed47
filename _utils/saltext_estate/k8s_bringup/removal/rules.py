"""The rules that the kinds of leftovers share: consent for what holds data, and what is only forgotten."""

from __future__ import annotations

from saltext_estate.core.net import kube
from saltext_estate.core.plan import removals
from saltext_estate.core.plan.changes import Action, describe_change
from saltext_estate.core.plan.ownership import Leftover, OwnershipRecord
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup.addons import object_record
from saltext_estate.k8s_bringup.host.context import Host

_KINDS_WITH_DATA = (
    "Namespace",
    "CustomResourceDefinition",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "StatefulSet",
    "Node",
    "VolumeSnapshot",
    "VolumeSnapshotContent",
)


def holds_data(content: kube.KubeObject) -> bool:
    """Return whether an object's kind may hold data. Any custom kind may."""
    return content["kind"] in _KINDS_WITH_DATA or object_record.is_custom(content)


def describe_missing_consent(host: Host, name: str) -> str:
    """Return what to add to pillar before something that holds data is deleted, or "" if it is there."""
    if name in host.config.allow_delete:
        return ""
    return f'It may hold data. To delete it, add "{name}" to k8s_bringup:allow_delete, and plan again.'


def forget_leftover(recorder: Recorder, record: OwnershipRecord, leftover: Leftover, reason: str) -> None:
    """List a leftover that stays as it is, and take it off the record when that plan is applied."""
    attributes = {"": describe_change("managed", f"left as it is: {reason}")}
    change = recorder.describe(
        Action.FORGET, leftover.kind, leftover.name, attributes, path=[f"{leftover.kind} {leftover.name}"]
    )

    def drop() -> None:
        record.drop(leftover.kind, leftover.name)
        record.save()

    admitted_change = removals.admit(recorder, change)
    if admitted_change:
        recorder.apply(admitted_change, drop)
