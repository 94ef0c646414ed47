"""
The minion's side of ``salt-run k8s_bringup.run`` and of a stage: a handler for each request.

The handlers' names and the keys of their arguments and responses go over the wire. ``pillar_stamp`` is a
keyed digest of the host's pillar, and ``cluster`` is the controller's ``join_tokens.describe_cluster``.
"""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.plan import context, enforcement, fingerprints
from saltext_estate.core.plan.recorder import Recorder, result_of
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime import rpc
from saltext_estate.core.runtime.rpc import Arguments, Response
from saltext_estate.core.runtime.sealing import SealedReceiver
from saltext_estate.core.waiting import Deadline
from saltext_estate.k8s_bringup import pillar, steps
from saltext_estate.k8s_bringup.cluster import control_plane, join_tokens, nodes, pod_status
from saltext_estate.k8s_bringup.config import extra_args
from saltext_estate.k8s_bringup.host.context import Host
from saltext_estate.k8s_bringup.kubeadm import join, version_skew
from saltext_estate.k8s_bringup.maintenance import etcd, membership
from saltext_estate.k8s_bringup.maintenance import handlers as maintenance_handlers
from saltext_estate.k8s_bringup.removal import forget

from . import survey

log = logging.getLogger(__name__)


def handle(host: Host, name: str, arguments: Arguments) -> Response:
    """Run the named handler. It fails if the host's pillar has changed since the runner surveyed it."""
    if name not in _HANDLERS:
        raise InputError(f"duty: need one of {', '.join(_HANDLERS)}.")
    log.debug("Handling the runner's request %s", name)
    if _is_for_worker(arguments):
        host = dataclasses.replace(host, pillar=pillar.as_worker(host.pillar))
    host = dataclasses.replace(host, is_rolling=True, may_create=arguments.get("may_create", host.may_create))

    def run() -> Response:
        pillar.require_key(host.pillar)
        if "pillar_stamp" in arguments and arguments["pillar_stamp"] != _pillar_stamp(host):
            raise EstateError("This host's pillar has changed since the run began. Run again.")
        return _HANDLERS[name](host, arguments)

    if context.current() is None and arguments.get("test") is False:  # a real run of k8s_bringup.run
        with context.activate(context.PlanContext(is_applying=True)):
            return rpc.run_handler(run)
    return rpc.run_handler(run)


def handle_for_display(host: Host, name: str) -> Response:
    """Run a handler that takes no arguments, and return its ``changes`` as a state would show them."""
    response = handle(host, name, {})
    result = Result.from_wire(response)
    handler_keys = {key: value for key, value in response.items() if key not in vars(result)}
    return handler_keys | result.to_salt()


def _is_for_worker(arguments: Arguments) -> bool:
    """Return whether a request is for a worker. Its ``cluster`` is None if the controller could not tell."""
    return "cluster" in arguments


def _pillar_stamp(host: Host) -> str:
    key = fingerprints.load_or_create_key(host.opts["cachedir"])
    return fingerprints.keyed_digest(key, pillar.digest(host.pillar))


def _survey(host: Host, arguments: Arguments) -> Response:
    """Report what a run would change. The controller is asked first, and the workers get its ``cluster``."""
    step_names = steps.names_for(host)
    needs_worker = _is_for_worker(arguments)
    if step_names != ["checked"] and host.is_worker != needs_worker:
        needed_role = "worker" if needs_worker else "controller"
        actual_role = "controller" if needs_worker else "worker"
        raise InputError(
            f"pillar {pillar.KEY}:role: the run needs a {needed_role}, and this host is a {actual_role}."
        )
    if needs_worker:
        result, is_member = survey.survey_worker(host, arguments["cluster"])
        return result.to_wire() | _describe_worker(host) | {"is_member": is_member}
    is_valid = step_names != ["checked"]
    if is_valid and arguments.get("controllers", host.controller_ids) != host.controller_ids:
        raise InputError(f"pillar {pillar.KEY}:run:controllers: this host needs the same list as the master.")
    response = {"pillar_stamp": _pillar_stamp(host), "steps": step_names}
    if is_valid and control_plane.needs_join(host):
        result = survey.survey_joining_controller(host, arguments.get("cluster_to_join"))
        return result.to_wire() | response | {"must_join": True}
    result, cluster = survey.survey_controller(host, bool(arguments.get("test")), arguments.get("worker_ids"))
    return result.to_wire() | response | {"cluster": cluster}


def _find_cluster(host: Host, arguments: Arguments) -> Response:
    """Say whether this controller has a cluster, or has begun to build one."""
    stage = control_plane.interrupted_stage(host)
    has_cluster = stage == "init" or (control_plane.exists(host) and not stage)
    return {
        "has_cluster": has_cluster or bool(host.record.get("restore")),
        "is_api_ready": has_cluster and etcd.has_leader() and host.is_api_ready(),
        "id": control_plane.cluster_id(control_plane.observed_identity(host)) if has_cluster else None,
    }


def _prepare_controller(host: Host, arguments: Arguments) -> Response:
    cluster = arguments["cluster_to_join"]
    version_skew.check_worker(cluster)
    return {
        "node": join.node_name(host),
        "address": control_plane.declared_identity(host)["advertise_address"],
        "is_stale": join.membership(host, cluster) == "stale",
        "public_key": SealedReceiver(host.opts["cachedir"]).new_public_key(),
    }


def _invite_controller(host: Host, arguments: Arguments) -> Response:
    return membership.invite_controller(
        host, arguments["minion"], arguments["joining_node"], arguments["seconds"]
    )


def _describe_worker(host: Host) -> Response:
    labels = extra_args.declared_node_labels(host.config.kubeadm_config, "JoinConfiguration")
    taints = extra_args.declared_worker_taints(host.config.kubeadm_config)
    return {"node": join.node_name(host), "labels": labels, "taints": taints}


def _run_step(host: Host, arguments: Arguments) -> Response:
    return steps.run(host, arguments["name"], dry_run=False).to_wire()


def _describe_cluster(host: Host, arguments: Arguments) -> Response:
    return {"cluster": join_tokens.describe_cluster(host)}


def _prepare_worker(host: Host, arguments: Arguments) -> Response:
    """
    Run a worker's steps. If it still has to join, also return a public key for its token.

    A killed join counts as finished if the node is registered and its kubelet has a certificate.
    """
    cluster = arguments["cluster"]
    if context.current_allowed() is not None:  # the first survey may not have known the cluster
        enforcement.require_planned(_preview_worker(host, cluster).changes)
    is_member = join.membership(host, cluster) == "member"
    if not is_member:
        version_skew.check_worker(cluster)
    response = steps.run_all(host, dry_run=False).to_wire() | _describe_worker(host)
    if is_member:
        host.record.put(stage=None, under_way=None)
        return response
    return response | {"public_key": SealedReceiver(host.opts["cachedir"]).new_public_key()}


def _preview_worker(host: Host, cluster: Arguments) -> Result:
    try:
        return survey.survey_worker(host, cluster)[0]
    except EstateError as error:
        error.changes = []  # none of them was made
        raise


def _declared_node(worker: str, node: Arguments) -> nodes.DeclaredNode:
    return nodes.DeclaredNode(node["node"], node["labels"], node["taints"], worker)


def _issue_tokens(host: Host, arguments: Arguments) -> Response:
    record = host.open_ownership(dry_run=False)
    for worker, node in arguments["workers"].items():
        nodes.track_join(record, _declared_node(worker, node))
    return join_tokens.issue(host, arguments["public_keys"], arguments["seconds"])


def _join(host: Host, arguments: Arguments) -> Response:
    sealed_token = arguments["sealed"][host.opts["id"]]
    cluster = arguments.get("cluster") or arguments["cluster_to_join"]
    run_join = partial(join.run, host, cluster=cluster, sealed_token=sealed_token)
    with steps.lock_host(host):
        return host.new_recorder(dry_run=False).run(run_join).to_wire()


def _revoke_tokens(host: Host, arguments: Arguments) -> Response:
    join_tokens.revoke(host, arguments["ids"])
    if arguments.get("has_shared_keys"):
        membership.delete_shared_keys(host)
    return {}


def _converge_nodes(host: Host, arguments: Arguments, dry_run: bool) -> Response:
    """
    Set or preview the labels and taints of workers. The controller sets them, so it fingerprints them.

    Each worker has a result of its own, so that one failure does not hide the others.
    """
    record = host.open_ownership(dry_run)
    results = {}
    with ExitStack() as stack:
        api = None
        for worker, node in arguments["workers"].items():
            declared = _declared_node(worker, node)
            work = partial(nodes.preview_join, declared=declared)
            if node["is_member"]:
                api = api or stack.enter_context(host.connect_api())
                work = partial(nodes.converge, host, api=api, record=record, declared=declared)
            recorder = Recorder(pillar.KEY, worker, dry_run)
            results[worker] = result_of(partial(recorder.run, work)).to_wire()
    return {"workers": results}


def _forget_nodes(host: Host, arguments: Arguments) -> Response:
    work = partial(forget.forget_node, host, patterns=arguments["patterns"])
    results = {
        worker: Recorder(pillar.KEY, worker, arguments["dry_run"]).run(work).to_wire()
        for worker in arguments["workers"]
    }
    return {"workers": results}


def _await_nodes(host: Host, arguments: Arguments) -> Response:
    """Wait for the nodes to be Ready, and return the reason for each that is not."""
    deadline = Deadline(host.config.pods_wait_time)
    faults = {}
    with host.connect_api() as api:
        for name in arguments["nodes"]:
            try:
                pod_status.wait_until_ready(api, name, [], deadline)
            except EstateError as error:
                log_failure(error)
                faults[name] = " ".join(str(error).splitlines())
    return {"faults": faults}


_HANDLERS: dict[str, Callable[[Host, Arguments], Response]] = {
    "survey": _survey,
    "step": _run_step,
    "describe": _describe_cluster,
    "prepare": _prepare_worker,
    "invite": _issue_tokens,
    "join": _join,
    "revoke": _revoke_tokens,
    "preview_labels": partial(_converge_nodes, dry_run=True),
    "label_nodes": partial(_converge_nodes, dry_run=False),
    "forget_nodes": _forget_nodes,
    "await_nodes": _await_nodes,
    "find_cluster": _find_cluster,
    "prepare_controller": _prepare_controller,
    "invite_controller": _invite_controller,
    **maintenance_handlers.HANDLERS,
}
