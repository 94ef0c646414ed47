"""Show the workers that pillar has dropped. Only ``k8s_bringup.remove_node`` removes one."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

from saltext_estate.core.plan import removals
from saltext_estate.core.plan.changes import Action, describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.k8s_bringup.cluster import control_plane, nodes
from saltext_estate.k8s_bringup.host.context import Host


def list_dropped(host: Host, recorder: Recorder, workers: Collection[str]) -> None:
    """List the deletion of each recorded node whose minion is not among ``workers``, which must be all."""
    record = host.open_ownership(recorder.dry_run)
    leftovers = [
        leftover
        for leftover in record.leftovers({}, [nodes.KIND])
        if leftover.entry.details["worker"] not in (None, *workers)
    ]
    if not leftovers or host.is_unlocked or control_plane.will_be_created(host):
        return
    with host.connect_api() as api:
        for _, name, entry, _ in leftovers:
            node = host.retry_transient(partial(api.get, nodes.path_of(name)))
            if node is None or entry.details["uid"] not in (None, node["metadata"]["uid"]):
                record.drop(nodes.KIND, name)
                continue
            worker = entry.details["worker"]
            attributes = {f"node {name}": describe_change("joined", None)}
            instructions = (
                f"{worker} is no longer a worker in k8s_bringup:run. "
                f"To remove it, run salt-run k8s_bringup.remove_node {name}."
            )
            change = recorder.describe(Action.DELETE, nodes.KIND, name, attributes)
            removals.admit(recorder, change, instructions)
    record.save()
