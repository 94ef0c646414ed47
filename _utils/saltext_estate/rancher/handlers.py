"""
The handlers behind ``rancher.duty``: the work that minions do for ``rancher.provision`` or a stage.

The handler names, and the keys of their arguments and responses, are sent between master and minions.
"""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable
from functools import partial

from salt.exceptions import CommandExecutionError

from saltext_estate.core.config.diagnostics import did_you_mean
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.plan import context
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.plan.result import TYPED_KEY
from saltext_estate.core.runtime import pillar_loader, rpc
from saltext_estate.core.runtime.rpc import Arguments, Response

from . import clusters, kubeconfig, pillar
from .join import handlers as join_handlers
from .lookup import LiveCluster, require_cluster
from .maintenance import handlers as maintenance_handlers
from .manager import Manager
from .members import fetch_kubernetes_nodes
from .removal import deletion
from .rollout import readiness, restore, snapshots
from .settings import mark

log = logging.getLogger(__name__)


def dispatch(manager: Manager, name: str, arguments: Arguments) -> Response:
    """Run the handler ``name``. If it fails, the response says so."""
    if name not in _HANDLERS:
        raise InputError(f"name: need one of {', '.join(_HANDLERS)}.")
    log.debug("Running the Rancher handler %s", name)
    return rpc.run_handler(partial(_HANDLERS[name], manager, arguments))


def _record(arguments: Arguments, dry_run: bool, step: Callable[[Recorder], str | None]) -> Response:
    """Run ``step`` on the cluster in ``arguments``, and respond with its result."""
    return Recorder(pillar.KEY, arguments["cluster"], dry_run).run(step).to_wire()


def _record_deletion(manager: Manager, arguments: Arguments, step: Callable[[Recorder], None]) -> Response:
    """Like ``_record``, for a step that may delete the cluster. ``leaving`` has the nodes whose VMs go."""
    recorder = Recorder(pillar.KEY, arguments["cluster"], arguments["test"])
    recorder.run(step)
    leaving = deletion.find_leaving_nodes(manager, recorder.scope, recorder)
    return {**recorder.result().to_wire(), "leaving": leaving}


def _describe_clusters(manager: Manager, arguments: Arguments) -> Response:
    """
    Describe the requested clusters, or all that are declared present.

    Each gets a dry run, so that anything Rancher would refuse is known before a VM is made.
    """
    config = pillar.load(manager.pillar, manager.resolve_sdb)
    present = {name: cluster for name, cluster in config.clusters.items() if cluster.ensure == "present"}
    for name in arguments["clusters"]:
        if name not in present:
            hint = did_you_mean(name, present)
            raise InputError(f"clusters: pillar does not declare {name} as present.{hint}")
    descriptions = {}
    for name in arguments["clusters"] or present:
        dry_run = _ensure_cluster_present(manager, {"cluster": name, "test": True})
        cluster = present[name]
        descriptions[name] = {
            "dry_run": dry_run,
            "nodes": {node.minion or node_name: node_name for node_name, node in cluster.nodes.items()},
            "kind": cluster.kind,
            "kubeconfig": bool(cluster.kubeconfig),
            "install_docker": cluster.install_docker,
            "restricted_labels": cluster.has_restricted_labels,
        }
    has_vms = "proxmox_vm" in pillar_loader.require_rendered(manager.pillar)
    return {
        "clusters": descriptions,
        "has_vms": has_vms,
        "timeouts": config.timeouts.model_dump(),
        "warnings": [] if arguments["clusters"] else deletion.note_dropped(manager, config, dry_run=True),
    }


def _converge_vms(manager: Manager, arguments: Arguments) -> Response:
    """Call ``proxmox_vm.converge``, and respond with each VM's typed result, by name."""
    try:
        with context.activate(context.current_or_default()):
            report = manager.functions["proxmox_vm.converge"](arguments["names"], arguments["test"])
    except CommandExecutionError as error:
        raise EstateError(error.error) from error
    return {"vms": {name: vm[TYPED_KEY] for name, vm in report["vms"].items()}}


def _ensure_cluster_present(manager: Manager, arguments: Arguments) -> Response:
    step = partial(clusters.ensure_present, manager, arguments["cluster"], list_fields=True)
    return _record(arguments, arguments["test"], step)


def _ensure_cluster_absent(manager: Manager, arguments: Arguments) -> Response:
    return _record_deletion(
        manager, arguments, partial(deletion.ensure_absent, manager, arguments["cluster"])
    )


def _remove_dropped_cluster(manager: Manager, arguments: Arguments) -> Response:
    name = arguments["cluster"]
    if name in pillar.load(manager.pillar, None).clusters:
        raise InputError(f"This minion's pillar still declares {name}, unlike the master's.")
    return _record_deletion(manager, arguments, partial(deletion.remove_dropped, manager, name))


def _wait_until_active(manager: Manager, arguments: Arguments) -> Response:
    step = partial(
        readiness.wait_until_active,
        manager,
        arguments["cluster"],
        recently_changed=arguments["is_moving"],
        dead_nodes=arguments["dead_nodes"],
    )
    return _record(arguments, arguments["test"], step)


def _watch_upgrade(manager: Manager, arguments: Arguments) -> Response:
    states, problem = readiness.watch_upgrade(manager.client, arguments["cluster"], arguments["known"])
    return {"nodes": states, "problem": problem}


def _require_managed(manager: Manager, name: str) -> LiveCluster:
    manager.declared_cluster(name)
    cluster = require_cluster(manager.client, name)
    mark.require_marked(name, cluster.resource)
    return cluster


def _take_snapshot(manager: Manager, arguments: Arguments) -> Response:
    def take(recorder: Recorder) -> str:
        cluster = _require_managed(manager, recorder.scope)
        members = fetch_kubernetes_nodes(manager.client, cluster.id)
        names = snapshots.take(manager.client, cluster, members, recorder)
        return f"Took {', '.join(names)}." if names else "Would take a snapshot on each etcd node."

    return _record(arguments, arguments["test"], take)


def _restore_snapshot(manager: Manager, arguments: Arguments) -> Response:
    cluster = _require_managed(manager, arguments["cluster"])
    return _record(
        arguments, arguments["test"], partial(restore.restore, manager, cluster, arguments["snapshot"])
    )


def _read_timeouts(manager: Manager, arguments: Arguments) -> Response:
    return {"timeouts": manager.client.access.timeouts.model_dump()}


def _ensure_kubeconfig(manager: Manager, arguments: Arguments) -> Response:
    step = partial(kubeconfig.ensure_kubeconfig, manager, arguments["cluster"], None)
    return _record(arguments, arguments["test"], step)


def _run_batch(manager: Manager, arguments: Arguments) -> Response:
    """Run each cluster's requests until one fails, and respond with each one's responses."""
    responses: dict[str, list[Response]] = {}
    for cluster_name, requests in arguments["requests"].items():
        responses[cluster_name] = []
        for handler, handler_arguments in requests:
            # A copy keeps the connection to Rancher, but not what an earlier dry run did with the VMs.
            response = dispatch(dataclasses.replace(manager), handler, handler_arguments)
            responses[cluster_name].append(response)
            if not response["result"]:
                break
    return {"responses": responses}


_HANDLERS: dict[str, Callable[[Manager, Arguments], Response]] = {
    "batch": _run_batch,
    "describe": _describe_clusters,
    "vms": _converge_vms,
    "cluster": _ensure_cluster_present,
    "absent": _ensure_cluster_absent,
    "dropped": _remove_dropped_cluster,
    "active": _wait_until_active,
    "upgrade": _watch_upgrade,
    "kubeconfig": _ensure_kubeconfig,
    "timeouts": _read_timeouts,
    "snapshot": _take_snapshot,
    "restore": _restore_snapshot,
    **join_handlers.HANDLERS,
    **maintenance_handlers.HANDLERS,
}
