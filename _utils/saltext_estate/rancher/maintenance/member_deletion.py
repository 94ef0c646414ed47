"""Takes one node out of its cluster: drains it, deletes it in Rancher, and waits until it has left etcd."""

from __future__ import annotations

from collections.abc import Callable

from saltext_estate.core.errors import EstateError, TransientError
from saltext_estate.core.net import quorum
from saltext_estate.core.net.rest_api import ApiError, UnknownOutcomeError
from saltext_estate.core.plan import diff
from saltext_estate.rancher.client import RancherClient, poll
from saltext_estate.rancher.lookup import LiveCluster
from saltext_estate.rancher.members import MACHINES_PATH, Member, fetch_all_members, fetch_kubernetes_nodes

from .cluster_handle import ClusterHandle

# Without these, Cluster API waits for ever for a dead node's pods and volumes.
_DEAD_MACHINE_ANNOTATIONS = {
    "machine.cluster.x-k8s.io/exclude-node-draining": "true",
    "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach": "true",
}


def delete_member(
    handle: ClusterHandle, name: str, before_deletion: Callable[[], object] = lambda: None
) -> None:
    """Remove the node, if the cluster still has it. ``before_deletion`` is called once it is drained."""
    member = handle.members.get(name)
    if member and not member.is_being_removed:
        quorum.require_removable(handle.health, name)
        if handle.needs_drain(name):
            handle.drain(name)
            quorum.require_removable(handle.kube.read_health(handle.members), name)  # a drain takes minutes
    before_deletion()
    if handle.cluster:
        _delete_and_wait(handle.client, handle.cluster, name, member.uid if member else None)


def _delete_and_wait(client: RancherClient, cluster: LiveCluster, name: str, uid: str | None) -> None:
    def check_gone() -> None:
        member = fetch_all_members(client, cluster).get(name)
        if member and member.uid != uid:
            raise EstateError(f"Another node has registered as {name} during this run, so it stays.")
        if member:
            _send_deletion(client, member)
            state = member.machine["metadata"].get("state", {}) if member.machine else {}
            message = state.get("message") or member.resource.get("transitioningMessage")
            raise TransientError(
                f"{name} is still being removed. {client.mask_message(cluster.name, message)}"
            )
        if name in fetch_kubernetes_nodes(client, cluster.id):
            raise TransientError(f"Kubernetes still has the node {name}.")

    poll(check_gone, client.access.timeouts.active, also_on=(UnknownOutcomeError,))


def _send_deletion(client: RancherClient, member: Member) -> None:
    """Send what the node's deletion still lacks. Rancher's own hook then takes it out of etcd."""
    machine = member.machine
    path = (
        f"{MACHINES_PATH}/{machine['metadata']['name']}" if machine else f"/v3/nodes/{member.resource['id']}"
    )
    try:
        if machine and not member.is_ready:
            annotated = diff.deep_merge(machine, {"metadata": {"annotations": _DEAD_MACHINE_ANNOTATIONS}})
            if annotated != machine:
                client.request("PUT", path, json=annotated)
        if not member.is_being_removed:
            client.request("DELETE", path)
    except ApiError as error:
        if error.status not in (404, 409):
            raise
