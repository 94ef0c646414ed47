"""Deletes a cluster that is declared absent, or that has left pillar."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from saltext_estate.core.errors import InputError, TransientError
from saltext_estate.core.net.rest_api import UnknownOutcomeError
from saltext_estate.core.plan import ownership, removals
from saltext_estate.core.plan.changes import Action, describe_change
from saltext_estate.core.plan.ownership import OwnershipRecord
from saltext_estate.core.plan.recorder import Recorder, result_of
from saltext_estate.rancher import kubeconfig, pillar
from saltext_estate.rancher.client import FORBIDDEN_OR_NOT_FOUND, RancherClient, poll
from saltext_estate.rancher.config import RancherConfig
from saltext_estate.rancher.lookup import LiveCluster, find_cluster, get_uid
from saltext_estate.rancher.maintenance import node_removal
from saltext_estate.rancher.maintenance.node_removal import LeavingNode
from saltext_estate.rancher.manager import Manager
from saltext_estate.rancher.members import fetch_all_members

from . import tracking
from .leftovers import Leftovers
from .tracking import CLUSTER, KUBECONFIG, NODE, find_vm_addresses


def ensure_absent(manager: Manager, name: str, recorder: Recorder) -> None:
    """Delete the custom cluster ``name`` and its kubeconfig, if ``allow_delete`` names it."""
    cluster = find_cluster(manager.client, name)
    record = manager.open_ownership(name, recorder.dry_run)
    if cluster:
        _delete_absent(manager, cluster, record, recorder)
    declared = None
    with suppress(InputError):  # a user's own state may name a cluster that pillar does not declare
        declared = manager.declared_cluster(name)
    if declared and declared.kubeconfig:
        kubeconfig.delete_with_cluster(manager, name, Path(declared.kubeconfig), recorder)
        if not recorder.dry_run:
            record.drop(KUBECONFIG, str(Path(declared.kubeconfig)))
    if declared:
        Leftovers(manager, record, recorder).remove_kubeconfigs(declared.kubeconfig)
    if not (cluster and recorder.dry_run):
        _clear_unless_something_stays(manager, record)


def _delete_absent(
    manager: Manager, cluster: LiveCluster, record: OwnershipRecord, recorder: Recorder
) -> None:
    client = manager.client
    name = cluster.name
    if name not in client.access.allow_delete:
        raise InputError(f"To delete the cluster {name}, name it in pillar rancher:allow_delete.")
    if _is_custom(cluster):
        minions = _find_nodes(manager, cluster, record)
        recorder.delete(
            CLUSTER,
            name,
            {"": describe_change(cluster.kind, None)},
            partial(_delete_with_nodes, manager, cluster, record, minions),
            identity=get_uid(cluster.resource),
            depends_on=find_vm_addresses([*minions, *minions.values()]),
            path=[CLUSTER],
        )
    elif not cluster.is_being_removed:
        raise InputError(f"{name} is not a custom cluster, so this pack does not delete it.")
    elif not recorder.dry_run:  # an interrupted deletion has left /v1, which alone shows the cluster's kind
        _delete_and_wait(client, cluster)
    if not recorder.dry_run:
        manager.sdb_record(name).delete()


def _clear_unless_something_stays(manager: Manager, record: OwnershipRecord) -> None:
    """End the record of a cluster that is gone, unless a plan has yet to delete a kubeconfig, VM or key."""
    has_vms = any(node.vm for node in node_removal.find_leaving(manager, record, ()))
    if has_vms or record.leftovers({}, [KUBECONFIG]):
        record.save()
    else:
        record.clear()


def remove_dropped(manager: Manager, name: str, recorder: Recorder) -> None:
    """
    Deal with a cluster that is on record, and that pillar no longer declares.

    It is deleted if the pack created it. Any other only gets its earlier settings back.
    """
    record = manager.open_ownership(name, recorder.dry_run)
    entry = record.entries.get((CLUSTER, name))
    if not entry:
        record.clear()
        return
    leftovers = Leftovers(manager, record, recorder)
    cluster = find_cluster(manager.client, name)
    if not cluster or tracking.is_of_another_cluster(record, cluster):
        leftovers.remove_kubeconfigs(None)
        _clear_unless_something_stays(manager, record)
    elif entry.origin == "created" and entry.details["uid"] and _is_custom(cluster):
        _delete_dropped(leftovers, cluster)
    else:
        entry.origin = "found"
        leftovers.remove_kubeconfigs(None)
        leftovers.undo_nodes(cluster, None)
        leftovers.undo_fields(cluster, None)


def _delete_dropped(leftovers: Leftovers, cluster: LiveCluster) -> None:
    manager = leftovers.manager
    record = leftovers.record
    recorder = leftovers.recorder
    needs_consent = f"To delete the cluster {cluster.name}, add it to pillar rancher:allow_delete."
    if cluster.name in manager.client.access.allow_delete:
        needs_consent = ""
        leftovers.remove_kubeconfigs(None)
    minions = _find_nodes(manager, cluster, record)
    deletion = recorder.describe(
        Action.DELETE,
        CLUSTER,
        cluster.name,
        {"": describe_change(cluster.kind, None)},
        identity=get_uid(cluster.resource),
        depends_on=find_vm_addresses([*minions, *minions.values()]),
        path=[CLUSTER],
    )

    def delete() -> None:
        _delete_with_nodes(manager, cluster, record, minions)
        manager.sdb_record(cluster.name).delete()
        _clear_unless_something_stays(manager, record)

    admitted = removals.admit(recorder, deletion, needs_consent)
    if admitted:
        recorder.apply(admitted, delete)


def find_leaving_nodes(manager: Manager, name: str, recorder: Recorder) -> list[LeavingNode]:
    """Return the nodes whose VMs go with a cluster that is gone, or that ``recorder`` has the deletion of."""
    cluster = find_cluster(manager.client, name)
    record = manager.open_ownership(name, dry_run=True)
    if cluster:
        deletions = [change for change in recorder.changes if change.address.kind == CLUSTER]
        if not any(change.action is Action.DELETE and not change.needs_consent for change in deletions):
            return []
        for node, minion in _find_nodes(manager, cluster, record).items():
            record.track(NODE, node, "fields", minion=minion)
    leaving = []
    for leaving_node in node_removal.find_leaving(manager, record, ()):
        if not leaving_node.temporary_for:
            leaving += [leaving_node] if leaving_node.vm else []
            continue
        deletion = node_removal.admit_temporary(leaving_node, recorder)
        if deletion:
            leaving.append(leaving_node)
        if deletion and recorder.dry_run:  # a real run makes it later
            recorder.apply(deletion.under(leaving_node.name))
    return leaving


def note_dropped(manager: Manager, config: RancherConfig, dry_run: bool) -> list[str]:
    """Return a warning for each cluster that has left pillar and may still exist. This never fails."""
    warnings = []
    for name in ownership.scopes_with_files(manager.opts, pillar.KEY):
        if name not in config.clusters:
            recorder = Recorder(pillar.KEY, name, dry_run)
            result = result_of(partial(recorder.run, partial(remove_dropped, manager, name)))
            warnings += result.warnings if result.ok else [f"{name} has left pillar. {result.comment}"]
    return warnings


def _is_custom(cluster: LiveCluster) -> bool:
    is_local = cluster.id == "local" or cluster.resource.get("internal")
    return not is_local and cluster.kind in ("rke1", "rke2", "k3s")


def _find_nodes(manager: Manager, cluster: LiveCluster, record: OwnershipRecord) -> dict[str, str]:
    """Return the minion id of each node that a cluster has in Rancher, on record or in pillar."""
    minions = {name: name for name in fetch_all_members(manager.client, cluster)}
    minions |= {
        name: entry.details["minion"] for (kind, name), entry in record.entries.items() if kind == NODE
    }
    with suppress(InputError):  # pillar need not declare the cluster
        minions |= {
            name: node.minion or name for name, node in manager.declared_cluster(cluster.name).nodes.items()
        }
    return minions


def _delete_with_nodes(
    manager: Manager, cluster: LiveCluster, record: OwnershipRecord, minions: Mapping[str, str]
) -> None:
    """Put the nodes on record, so that their VMs and keys can still be found, and delete the cluster."""
    for name, minion in minions.items():
        record.track(NODE, name, "fields", minion=minion)
    record.save()
    _delete_and_wait(manager.client, cluster)


def _delete_and_wait(client: RancherClient, cluster: LiveCluster) -> None:
    """
    Delete a cluster, and wait until neither API shows it.

    A 403 counts as "gone" only once the deletion has begun. Before that, it means a missing permission.
    """
    deletion_began = cluster.is_being_removed
    paths = [cluster.path, f"/v3/clusters/{cluster.id}"] if cluster.id else [cluster.path]

    def check_gone() -> None:
        nonlocal deletion_began
        for path in paths:
            resource = client.get(path, FORBIDDEN_OR_NOT_FOUND if deletion_began else (404,))
            if not resource or (path == cluster.path and get_uid(resource) != get_uid(cluster.resource)):
                continue  # it is gone, although a new cluster may have its name
            deletion_began = True
            is_being_removed = resource.get("removed") or resource.get("metadata", {}).get(
                "deletionTimestamp"
            )
            if path == cluster.path and not is_being_removed:
                with suppress(UnknownOutcomeError):  # the next attempt shows whether it arrived
                    client.request("DELETE", path)
            message = client.mask_message(cluster.name, resource.get("transitioningMessage"))
            raise TransientError(f"{cluster.name} is still being removed. {message}".strip())

    poll(check_gone, client.access.timeouts.active)
