"""
The handlers behind the runners that keep a cluster. ``runner/handlers.py`` dispatches to them.

Each one that changes the host first waits for the job of any killed runner, which goes on to its end.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.runtime.rpc import Arguments, Response
from saltext_estate.k8s_bringup import steps
from saltext_estate.k8s_bringup.cluster import control_plane
from saltext_estate.k8s_bringup.host.context import Host

from . import certificates, draining, etcd, membership, restore, snapshots, upgrade, upgrade_checks

Handler = Callable[[Host, Arguments], Response | None]


def _inspect(host: Host, arguments: Arguments) -> Response:
    """Describe a controller. Raises InputError if it is not one that these runners may work on."""
    if host.is_worker:
        raise InputError("pillar k8s_bringup:role: the run needs a controller, and this host is a worker.")
    if arguments["controllers"] != host.controller_ids:
        raise InputError("pillar k8s_bringup:run:controllers: this host needs the same list as the master.")
    is_restoring = bool(host.record.get("restore"))
    has_cluster = is_restoring or (control_plane.exists(host) and not control_plane.interrupted_stage(host))
    if has_cluster and not host.record.get("kubeadm"):
        raise InputError("The pack did not build this cluster. Adopt it first, with k8s_bringup:adopt.")
    return {
        "has_cluster": has_cluster,
        "is_restoring": is_restoring,
        "is_api_ready": has_cluster and etcd.has_leader() and host.is_api_ready(),
        "is_renewing": certificates.is_unfinished(host),
        "has_expired": certificates.has_expired(host),
        "declared_version": upgrade.declared_version(host),
        "unfinished_upgrade": host.record.get("upgrade"),
        "snapshots": list(snapshots.read_all(host)),
        **membership.describe_local_node(host),
    }


def _take_snapshot(host: Host, arguments: Arguments) -> Response:
    take = partial(snapshots.take, host, name=arguments["name"], reason=arguments["reason"])
    return host.new_recorder(arguments["dry_run"]).run(take).to_wire()


def _renew_certificates(host: Host, arguments: Arguments) -> Response:
    renew = partial(
        certificates.renew, host, force=arguments["force"], checks_quorum=arguments["checks_quorum"]
    )
    return host.new_recorder(arguments["dry_run"]).run(renew).to_wire()


def _survey_upgrade(host: Host, arguments: Arguments) -> Response:
    version = arguments["version"]
    if not host.is_worker and upgrade.declared_version(host) != version:
        raise InputError(f"pillar k8s_bringup:kubernetes_version: another controller has {version}.")
    local_node = membership.describe_local_node(host)
    if not local_node["node"]:
        raise EstateError("This host has not joined. Join it, or take it out of k8s_bringup:run for now.")
    return {
        **local_node,
        "api_server": control_plane.running_version(),
        "warnings": upgrade.check_programs(host, version, arguments["dry_run"]),
    }


def _begin_node_upgrade(host: Host, arguments: Arguments) -> None:
    with host.connect_api() as api:
        draining.set_operation(host, api, arguments["node"], upgrade_checks.OPERATION)


def _drain(host: Host, arguments: Arguments) -> None:
    with host.connect_api() as api:
        draining.drain(host, api, arguments["node"])


def _run(handler: Handler, host: Host, arguments: Arguments) -> Response:
    if host.is_unlocked or host.config.is_starlingx:
        raise InputError("This is a StarlingX host, which has its own tools for this. Use those.")
    with steps.lock_host(host, upgrade.kubeadm_timeout(host) + host.config.timeouts.drain):
        return handler(host, arguments) or {}


_HANDLERS: dict[str, Handler] = {
    "inspect": _inspect,
    "snapshot": _take_snapshot,
    "renew": _renew_certificates,
    "finish_renewal": lambda host, arguments: certificates.finish(host),
    # A restore
    "describe_member": lambda host, arguments: restore.check_member(host, arguments["nodes"]),
    "check_snapshot": lambda host, arguments: {"snapshot": restore.check(host, arguments["name"])},
    "stop_control_plane": lambda host, arguments: restore.stop(host),
    "start_from_snapshot": lambda host, arguments: restore.start_from_snapshot(host, arguments["name"]),
    "add_learner": lambda host, arguments: {"peer_urls": etcd.add_learner(host, arguments["peer_url"])},
    "start_learner": lambda host, arguments: restore.start_learner(host, arguments["peer_urls"]),
    "promote_learner": lambda host, arguments: etcd.promote(host, arguments["peer_url"]),
    "start_control_plane": lambda host, arguments: restore.start_pods(host),
    "finish_restore": lambda host, arguments: {"former_data": restore.finish(host, arguments["is_source"])},
    # A node's removal
    "describe_local_node": lambda host, arguments: membership.describe_local_node(host),
    "check_removal": lambda host, arguments: membership.check_removal(host, arguments["node"]),
    "drain_and_leave_etcd": lambda host, arguments: membership.drain_and_leave_etcd(host, arguments["node"]),
    "reset_host": lambda host, arguments: membership.reset_host(host),
    "delete_node": lambda host, arguments: membership.delete_node(host, arguments["node"]),
    # An upgrade
    "survey_upgrade": _survey_upgrade,
    "check_upgrade": lambda host, arguments: upgrade_checks.check_cluster(
        host, arguments["version"], arguments["nodes"]
    ),
    "mark_upgrade": lambda host, arguments: host.record.put(upgrade=arguments["upgrade"]),
    "begin_node_upgrade": _begin_node_upgrade,
    "upgrade_with_kubeadm": lambda host, arguments: {
        "warnings": upgrade.run_kubeadm(host, arguments["version"])
    },
    "drain": _drain,
    "upgrade_kubelet": lambda host, arguments: upgrade.restart_kubelet(host, arguments["version"]),
    "return_to_service": lambda host, arguments: upgrade_checks.return_to_service(
        host, arguments["node"], arguments["version"], arguments["is_controller"]
    ),
}
HANDLERS = {name: partial(_run, handler) for name, handler in _HANDLERS.items()}
