"""The dry run of a controller or a worker, with which ``salt-run k8s_bringup.run`` and a stage begin."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping
from typing import Any

from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.plan import context
from saltext_estate.core.plan.changes import Diff, describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.plan.result import Result
from saltext_estate.k8s_bringup import steps
from saltext_estate.k8s_bringup.cluster import control_plane, join_tokens, nodes
from saltext_estate.k8s_bringup.host import services
from saltext_estate.k8s_bringup.host.context import Host
from saltext_estate.k8s_bringup.kubeadm import join, version_skew
from saltext_estate.k8s_bringup.removal import workers

log = logging.getLogger(__name__)

_UNKNOWN_CLUSTER = "The controller cannot describe its cluster yet."


def _has_saved_plan() -> bool:
    return context.current_allowed() is not None


def _record_wait(recorder: Recorder, kind: str, name: str, attribute: str, diff: Diff) -> None:
    """
    Record that the run will wait for something to become ready, which is work but no write.

    A saved plan cannot foresee what a killed run leaves unready. So under one, this is not a change.
    """
    if _has_saved_plan():
        recorder.defer("The run waits until it is ready.", kind, name)
    else:
        recorder.update(kind, name, {attribute: diff})


def _result(recorder: Recorder) -> Result:
    return Result(changes=recorder.changes, warnings=recorder.warnings, deferred=recorder.deferred)


def _run_steps(host: Host, recorder: Recorder) -> None:
    result = steps.run_all(host, dry_run=True)
    recorder.changes += result.changes
    recorder.warnings += result.warnings
    recorder.deferred += result.deferred


def survey_controller(
    host: Host, is_plan: bool, worker_ids: Collection[str] | None = None
) -> tuple[Result, dict[str, Any] | None]:
    """
    Return what would change, and the description of the cluster, or None if it cannot be asked.

    ``worker_ids`` has every worker that pillar declares, selected or not. None if that is not known.
    """
    recorder = host.new_recorder(dry_run=True)
    try:
        _run_steps(host, recorder)
        cluster = join_tokens.describe_cluster(host)
    except InputError:
        raise
    except EstateError as error:  # such as an API server that is down, which the real steps may repair
        if (is_plan or _has_saved_plan()) and host.is_api_ready():  # then the cluster itself refuses
            raise
        log_failure(error)
        recorder.changes += error.changes
        repair = describe_change(str(error), "brought up")
        _record_wait(recorder, control_plane.KIND, control_plane.NAME, "state", repair)
        recorder.defer("The later steps cannot be compared until the API server answers.")
        return _result(recorder), None
    if not recorder.changes and not host.is_unlocked:
        faults = steps.run(host, "pods_ready", dry_run=True).warnings
        if faults:
            diff = describe_change(faults, "Ready")
            _record_wait(recorder, control_plane.KIND, control_plane.NAME, "pods_ready", diff)
    if worker_ids is not None:
        workers.list_dropped(host, recorder, worker_ids)
    return _result(recorder), cluster


def survey_joining_controller(host: Host, cluster: Mapping[str, Any] | None) -> Result:
    """Return what would change on a controller up to its join."""
    recorder = host.new_recorder(dry_run=True)
    _run_steps(host, recorder)
    if cluster:
        version_skew.check_worker(cluster)
        join.preview(host, recorder, cluster)
    else:
        _record_wait(recorder, nodes.KIND, join.node_name(host), "node", describe_change(None, "joined"))
    recorder.defer("The later steps cannot be compared until this controller has joined.")
    return _result(recorder)


def survey_worker(host: Host, cluster: Mapping[str, Any] | None) -> tuple[Result, bool]:
    """Return what would change apart from the node's labels and taints, and whether it has joined."""
    recorder = host.new_recorder(dry_run=True)
    _run_steps(host, recorder)
    name = join.node_name(host)
    if cluster is None:
        _record_wait(recorder, nodes.KIND, name, "node", describe_change("not known yet", "joined"))
        recorder.defer(_UNKNOWN_CLUSTER, nodes.KIND, name)
        recorder.defer(_UNKNOWN_CLUSTER, services.KIND, "kubelet")
        return _result(recorder), False
    membership = join.membership(host, cluster)
    log.debug("Membership of node %s: %s", name, membership)
    if membership != "member":
        version_skew.check_worker(cluster)
        join.preview(host, recorder, cluster)
    elif cluster["nodes"][name]:  # the reason why it is not Ready
        diff = describe_change(cluster["nodes"][name], "Ready")
        _record_wait(recorder, nodes.KIND, name, f"node {name}", diff)
    return _result(recorder), membership == "member"
