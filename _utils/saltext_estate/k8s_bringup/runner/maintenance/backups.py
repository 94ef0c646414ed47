"""``salt-run k8s_bringup.snapshot`` and ``k8s_bringup.restore``."""

from __future__ import annotations

from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import did_you_mean, format_names
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.output.results import Report
from saltext_estate.core.plan.changes import Action, describe_change
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.plan.result import Result
from saltext_estate.k8s_bringup import snapshot_names
from saltext_estate.k8s_bringup.pillar import KEY

from .operation import Operation


def snapshot(operation: Operation) -> Report:
    """Take a snapshot on every controller that has the cluster. One that cannot be asked is a failure."""

    def work() -> str:
        operation.inspect(needs_all=False)
        name = snapshot_names.make_name("manual")
        arguments = {"name": name, "reason": "manual", "dry_run": operation.dry_run}
        responses = operation.controllers | operation.call_all(operation.members, "snapshot", **arguments)
        for host, response in responses.items():
            result = Result.from_wire(response)
            operation.add(
                host, Result(changes=result.changes, warnings=result.warnings) if result.ok else result
            )
        hosts = [host for host, result in operation.results.items() if result.ok and result.changes]
        if operation.dry_run:
            return f"a snapshot would be taken on {format_names(hosts)}"
        return f"the snapshot {name} is on {format_names(hosts)}" if hosts else "no snapshot was taken"

    return operation.report(work)


def restore(operation: Operation, snapshot_argument: Any, confirm: Any) -> Report:
    """Check the snapshot and every controller, and then bring them all back from it."""
    name = validation.parse_argument("snapshot", validation.parse_text, snapshot_argument)
    if not operation.dry_run and (confirm is None or str(confirm) != name):
        raise InputError(
            "confirm: a restore stops the cluster's API, and loses what has changed since the snapshot. "
            f"Check it with test=True, and then give confirm={name}."
        )
    return operation.report(lambda: _restore(operation, name))


def _find_source(operation: Operation, name: str) -> tuple[str, dict[str, Any]]:
    """Return the first controller that can restore the snapshot, and the snapshot's description."""
    hosts = [host for host in operation.members if name in operation.controllers[host]["snapshots"]]
    if not hosts:
        names = {other for response in operation.controllers.values() for other in response["snapshots"]}
        hint = did_you_mean(name, names) or " See k8s_bringup.snapshots on a controller."
        raise InputError(f"snapshot: no controller has {name}.{hint}")
    responses = operation.call_all(hosts, "check_snapshot", name=name)
    usable = {host: response["snapshot"] for host, response in responses.items() if response["result"]}
    if usable:  # a member that was cut off from the others may have had old data
        source = max(usable, key=lambda host: usable[host]["had_leader"])
        return source, usable[source]
    raise EstateError("\n".join(f"{host}: {response['comment']}" for host, response in responses.items()))


def _restore(operation: Operation, name: str) -> str:
    operation.inspect(needs_all=True, allows_restore=True)
    nodes = [response["node"] for response in operation.controllers.values()]
    members = operation.require_all(operation.members, "describe_member", nodes=nodes)
    source, description = _find_source(operation, name)
    comments = dict.fromkeys(members, "")
    if not operation.dry_run:
        try:
            comments = _restore_all(operation, name, source, members)
        except EstateError as error:
            raise EstateError(f"{error}\nThe restore is unfinished. Run the same command again.") from error
    attributes = {"etcd": describe_change("its present data", f"that of {description['created']}")}
    for host, comment in comments.items():
        recorder = Recorder(KEY, host, operation.dry_run)
        change = recorder.describe(Action.REPLACE, "etcd", "data", attributes, disruptive=True)
        operation.add(host, Result(comment, [change]))
    return f"{name} {'can be' if operation.dry_run else 'was'} restored from {source}"


def _restore_all(operation: Operation, name: str, source: str, members: dict[str, Any]) -> dict[str, str]:
    """Stop all controllers, start the source on the snapshot, and join the others. Return their comments."""
    operation.show(format_names(list(members)), "stopping the control plane")
    operation.require_all(members, "stop_control_plane")
    operation.show(source, f"restoring {name}")
    operation.call(source, "start_from_snapshot", name=name)
    for host, member in members.items():
        if host != source:
            operation.show(host, "joining the restored etcd")
            peer_urls = operation.call(source, "add_learner", peer_url=member["peer_url"])["peer_urls"]
            operation.call(host, "start_learner", peer_urls=peer_urls)
            operation.call(source, "promote_learner", peer_url=member["peer_url"])
            operation.call(host, "start_control_plane")
    comments = {}
    for host in members:
        operation.show(host, "waiting until it is Ready")
        folders = operation.call(host, "finish_restore", is_source=host == source)["former_data"]
        comments[host] = f"Its former data is in {format_names(folders)}." if folders else ""
    return comments
