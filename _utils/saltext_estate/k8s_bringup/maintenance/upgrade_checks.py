"""Check from a controller that the cluster can be upgraded, and that an upgraded node has come back."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from saltext_estate.core.config.safe_yaml import get_nested
from saltext_estate.core.errors import EstateError
from saltext_estate.core.net import kube
from saltext_estate.core.waiting import Deadline
from saltext_estate.k8s_bringup.cluster import health, nodes, pod_status
from saltext_estate.k8s_bringup.config import Selector
from saltext_estate.k8s_bringup.host.context import Host
from saltext_estate.k8s_bringup.kubeadm.kubeadm_cli import major_minor, parse_version
from saltext_estate.k8s_bringup.kubeadm.version_skew import MAX_KUBELET_LAG

from . import draining, etcd

OPERATION = "upgrade"

_FIRST_WITH_ETCD_3_6 = (1, 34)


def _kubelet_version(node: kube.KubeObject) -> str:
    return str(node["status"]["nodeInfo"]["kubeletVersion"])


def find_skew_problems(
    version: str, api_servers: Mapping[str, str], kubelets: Mapping[str, str]
) -> list[str]:
    """Return why a cluster with these versions, by node, cannot go to ``version``."""
    minor = major_minor(version)[1]
    problems = []
    for component, versions, allowed_lag in (
        ("API server", api_servers, 1),
        ("kubelet", kubelets, MAX_KUBELET_LAG),
    ):
        for name, running in sorted(versions.items()):
            if parse_version(running) > parse_version(version):
                problems.append(f"The {component} of {name} is {running}, and cannot go back to {version}.")
            elif minor - major_minor(running)[1] > allowed_lag:
                problems.append(
                    f"The {component} of {name} is {running}, which is too far behind {version}. "
                    "Upgrade by one minor version at a time."
                )
    return problems


def find_etcd_problem(version: str, pinned_tag: str | None, members: Mapping[str, str]) -> str:
    """Return why members with these versions, by name, cannot take the etcd that kubeadm would install."""
    if pinned_tag or major_minor(version) < _FIRST_WITH_ETCD_3_6:
        return ""
    problem = etcd.find_upgrade_problem("3.6", members)
    return problem and f"{version} brings etcd 3.6. {problem}"


def check_cluster(host: Host, version: str, api_servers: Mapping[str, str | None]) -> dict[str, Any]:
    """
    Return how each node of the run stands. Raises EstateError with every reason not to upgrade.

    ``api_servers`` has those nodes: each controller with its API server's version, and each worker with None.
    """
    with host.connect_api() as api:
        listed = host.retry_transient(partial(api.list_objects, "/api/v1/nodes"))
        existing = {node["metadata"]["name"]: node for node in listed}
        unfinished = {name for name, node in existing.items() if draining.read_operation(node) == OPERATION}
        kubelets = {name: _kubelet_version(node) for name, node in existing.items()}
        controllers = {name: running for name, running in api_servers.items() if running}
        problems = [f"The cluster has no node {name}." for name in api_servers if name not in existing]
        problems += [
            f"{name} is a controller, but is not in k8s_bringup:run."
            for name in sorted(health.find_controllers(host) - set(controllers))
        ]
        problems += find_skew_problems(version, controllers, kubelets)
        reasons = {name: pod_status.node_not_ready_reason(node) for name, node in existing.items()}
        problems += [
            f"The node {name} is not Ready: {reason}"
            for name, reason in reasons.items()
            if reason and name not in unfinished
        ]
        problems += _find_etcd_problems(host, version, unfinished)
        if problems:
            raise EstateError("\n".join(problems))
        statuses = {}
        for name, api_server in api_servers.items():
            has_work = name in unfinished or {kubelets[name], api_server or version} != {version}
            needs_drain = has_work and len(existing) > 1
            statuses[name] = {
                "old_version": kubelets[name] if has_work else None,
                "needs_drain": needs_drain,
                "warnings": draining.check_drainable(host, api, name) if needs_drain else [],
            }
    left_out = [name for name in existing if name not in api_servers and kubelets[name] != version]
    return {"nodes": statuses, "left_out": left_out}


def _find_etcd_problems(host: Host, version: str, unfinished: set[str]) -> list[str]:
    members = etcd.read_health(host)
    down = [name for name, member in members.items() if not member.is_ready]
    if down or not members:
        return [f"etcd is not healthy on {name}." for name in down if name not in unfinished]
    applied = host.record.get("kubeadm")
    pinned_tag = get_nested(applied, "ClusterConfiguration", "etcd", "local", "imageTag")
    return list(filter(None, [find_etcd_problem(version, pinned_tag, etcd.read_versions(host))]))


def return_to_service(host: Host, name: str, version: str, is_controller: bool) -> None:
    """Wait until the node is Ready with this version, and any control plane on it too. Then uncordon it."""
    selectors = [Selector(selector="tier=control-plane")] if is_controller else []

    def list_faults() -> list[str]:
        running = _kubelet_version(api.request("GET", nodes.path_of(name)))
        if running != version:
            return [f"The kubelet of {name} still reports {running}."]
        member = etcd.read_health(host).get(name) if is_controller else None
        faults = [f"etcd is not healthy on {name}."] if member and not member.is_ready else []
        return [*faults, *pod_status.find_faults(api, name, selectors)]

    with host.connect_api() as api:
        pod_status.wait_until_no_faults(list_faults, Deadline(host.config.timeouts.control_plane))
        draining.uncordon(host, api, name)
        draining.set_operation(host, api, name, None)
