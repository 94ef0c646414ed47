"""
Records what pillar drives in one cluster: the cluster with its fields, its nodes and its kubeconfig.

The cluster's entry has these details: its ``uid``, the ``keys`` of each field, the fields to which pillar
gave a secret, which stay ``masked``, and the declared ``version`` that it last had. A node's entry has its
``minion``, its ``vm`` or None, ``is_cordoned`` while the pack has cordoned it, and during a restart its
earlier ``boot_id``.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path

from saltext_estate.core.plan.changes import Address, describe_change
from saltext_estate.core.plan.ownership import Entry, OwnershipRecord
from saltext_estate.core.providers.machines import possible_vm_names
from saltext_estate.rancher.client import JsonObject
from saltext_estate.rancher.config import Node
from saltext_estate.rancher.lookup import LiveCluster, get_uid
from saltext_estate.rancher.manager import VM_SYSTEM
from saltext_estate.rancher.settings import fields, labels, specs

# The kinds in an address
CLUSTER = "cluster"
NODE = "node"
KUBECONFIG = "kubeconfig"

Mask = Callable[[JsonObject], JsonObject]  # masks the secrets in the old and new values, by path


def find_vm_addresses(hosts: Iterable[str]) -> list[Address]:
    """Return the addresses that the VMs of these hosts can have."""
    return [Address(VM_SYSTEM, name, "vm", name) for name in sorted(possible_vm_names(hosts))]


def is_of_another_cluster(record: OwnershipRecord, cluster: LiveCluster) -> bool:
    """Return whether the record is that of an earlier cluster with this name."""
    entry = record.entries.get((CLUSTER, cluster.name))
    return entry is not None and entry.details["uid"] not in (None, get_uid(cluster.resource))


def drop_cluster(record: OwnershipRecord) -> None:
    """Forget the cluster and its nodes. Its kubeconfig is a file, which outlives it."""
    record.entries = {key: entry for key, entry in record.entries.items() if key[0] == KUBECONFIG}
    record.save()


def track_creation(record: OwnershipRecord, name: str, desired: JsonObject) -> None:
    """Start the record of a cluster that is about to be created."""
    drop_cluster(record)
    keys_by_path = fields.find_keys(desired)
    unknown_paths = [
        path
        for path, keys in keys_by_path.items()
        if fields.may_have_default(keys, fields.read(desired, keys))
    ]
    values = {path: None for path in keys_by_path if path not in unknown_paths}
    record.track(CLUSTER, name, "created", values, unknown_paths, uid=None, keys=keys_by_path, masked=[])
    record.save()


def track_cluster(record: OwnershipRecord, cluster: LiveCluster, desired: JsonObject, mask: Mask) -> None:
    """Record an existing cluster, with the values that its declared fields have now."""
    if is_of_another_cluster(record, cluster):
        drop_cluster(record)
    entry = record.entries.get((CLUSTER, cluster.name), Entry("found", details={"keys": {}, "masked": []}))
    keys_by_path = fields.find_keys(desired)
    # Only a new field's value is read, since checking one for a former secret is slow.
    live_values = {
        path: fields.read(cluster.resource, keys)
        for path, keys in keys_by_path.items()
        if path not in entry.earlier and path not in entry.secrets
    }
    differences = {
        path: describe_change(live_values.get(path), fields.read(desired, keys))
        for path, keys in keys_by_path.items()
    }
    masked = mask(differences)
    secret_paths = [
        path
        for path, value in live_values.items()
        if masked[path]["old"] != value or specs.may_hide_a_password(path, value)
    ]
    values = {path: value for path, value in live_values.items() if path not in secret_paths}
    masked_paths = set(entry.details["masked"]) - set(keys_by_path)
    masked_paths |= {path for path in keys_by_path if masked[path]["new"] != differences[path]["new"]}
    record.track(
        CLUSTER,
        cluster.name,
        "found",
        values,
        secret_paths,
        uid=get_uid(cluster.resource),
        keys=entry.details["keys"] | keys_by_path,
        masked=sorted(masked_paths),
    )
    record.save()


def track_version(record: OwnershipRecord, cluster: LiveCluster, version: str) -> None:
    """Record that the cluster has had this declared version, so that going back from it is noticed."""
    if (CLUSTER, cluster.name) not in record.entries:
        record.track(CLUSTER, cluster.name, "found", uid=get_uid(cluster.resource), keys={}, masked=[])
    record.track(CLUSTER, cluster.name, "found", version=version)
    record.save()


def track_node(record: OwnershipRecord, name: str, declared: Node, resource: JsonObject) -> None:
    """Record a node, with the labels and taints in ``resource``. That is empty until Kubernetes has it."""
    current = labels.read_values(resource)
    values = {field: current.get(field) for field in labels.declared_values(declared)}
    record.track(NODE, name, "fields", values, minion=declared.minion or name)
    record.save()


def track_kubeconfig(record: OwnershipRecord, path: Path, exists: bool) -> None:
    """Record that pillar declares a kubeconfig, before it is written."""
    record.track(KUBECONFIG, str(path), "found" if exists else "created")
    record.save()
