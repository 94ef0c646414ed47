"""The Kubernetes cluster that Rancher has built: its hosts, its Node objects and etcd's quorum."""

from __future__ import annotations

import copy
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from estate_lab.rancher.clock import Clock, wait
from estate_lab.rancher.wire import JsonObject, StatusError, namespaced_name, timestamp

from .workloads import NODE_BOUND_OWNERS, Workloads, controller_kind, is_ready

_GRACE_STEPS = 4  # until a silent node is marked as not ready
_BOOT_STEPS = 2  # for each of: the services start, the kubelet reports, the node is ready
_READY_REASONS = {
    "True": ("KubeletReady", "kubelet is posting ready status"),
    "False": ("KubeletNotReady", "container runtime network not ready"),
    "Unknown": ("NodeStatusUnknown", "Kubelet stopped posting node status."),
}


@dataclass
class Host:
    """The computer behind a node. ``roles`` holds keys of ``ROLE_LABELS``."""

    name: str
    roles: set[str]
    node_id: str  # in /v3
    machine_id: str | None  # in /v1; an RKE1 node has none
    is_up: bool = True
    is_restarting: bool = False  # its Kubernetes services are, for an upgrade or a restore
    is_on: bool = True  # it is up only once it has booted
    power_changes: int = 0

    @property
    def display_name(self) -> str:
        """Return what Rancher calls the host in status messages: its machine's name, if it has one."""
        return (self.machine_id or self.name).rpartition("/")[2]


@dataclass
class EtcdContents:
    """What a snapshot holds."""

    pods: dict[str, JsonObject]
    budgets: dict[str, JsonObject]
    cordoned_nodes: set[str]


class KubeCluster:
    """``hosts`` and ``nodes`` are by node name. ``on_change`` gets each host whose state has changed."""

    def __init__(
        self, clock: Clock, record_event: Callable[[str, str], None], on_change: Callable[[Host], None]
    ) -> None:
        self.hosts: dict[str, Host] = {}
        self.nodes: dict[str, JsonObject] = {}
        self.workloads = Workloads(self.nodes, self._is_host_up, clock.schedule, record_event)
        self.record_event = record_event
        self._clock = clock
        self._on_change = on_change

    def _is_host_up(self, name: str) -> bool:
        return name in self.hosts and self.hosts[name].is_up

    def hosts_with(self, role: str) -> list[Host]:
        """Return the hosts that have a role."""
        return [host for host in self.hosts.values() if role in host.roles]

    @property
    def has_quorum(self) -> bool:
        """Return whether more than half of etcd's members are up."""
        members = self.hosts_with("etcd")
        return 2 * sum(member.is_up for member in members) > len(members)

    @property
    def is_available(self) -> bool:
        """Return whether an API server answers."""
        servers = self.hosts_with("controlPlane")
        return self.has_quorum and any(server.is_up and not server.is_restarting for server in servers)

    def version_of(self, host: Host) -> str:
        """Return the version that a host's kubelet runs."""
        return str(self.nodes[host.name]["status"]["nodeInfo"]["kubeletVersion"])

    def add_node(self, host: Host, version: str, labels: JsonObject, taints: list[JsonObject]) -> None:
        """Add a host, and its node as a ready one."""
        self.hosts[host.name] = host
        self.nodes[host.name] = {
            "metadata": {
                "name": host.name,
                "uid": str(uuid.uuid4()),
                "creationTimestamp": timestamp(),
                "labels": labels,
                "annotations": {},
            },
            "spec": {"taints": taints} if taints else {},
            "status": {"nodeInfo": {"kubeletVersion": version, "bootID": str(uuid.uuid4())}},
        }
        self._set_ready(host, "True")

    def remove_node(self, host: Host) -> None:
        """Remove a node, with its etcd member and its pods."""
        had_quorum = self.has_quorum
        del self.hosts[host.name]
        del self.nodes[host.name]
        self.record_event("removed", host.name)
        if had_quorum and not self.has_quorum:
            self.record_event("lost quorum", host.name)
        self.workloads.settle()

    def mark_changed(self, host: Host) -> None:
        """Give a node a new resource version, and let the controllers that watch it react."""
        if self.hosts.get(host.name) is host:
            self.nodes[host.name]["metadata"]["resourceVersion"] = str(self._clock.next_serial_number())
            self.workloads.settle()
            self._on_change(host)

    def set_version(self, host: Host, version: str) -> None:
        """Have a host's kubelet report another version."""
        self.nodes[host.name]["status"]["nodeInfo"]["kubeletVersion"] = version
        self.mark_changed(host)

    def set_unschedulable(self, host: Host, is_unschedulable: bool) -> None:
        """Cordon or uncordon a node. As in Kubernetes, the field is left out when it is false."""
        spec = self.nodes[host.name]["spec"]
        if spec.get("unschedulable", False) == is_unschedulable:
            return
        if is_unschedulable:
            spec["unschedulable"] = True
        else:
            del spec["unschedulable"]
        self.record_event("cordoned" if is_unschedulable else "uncordoned", host.name)
        self.mark_changed(host)

    def try_drain(self, host: Host, *, force: bool, ignore_budgets: bool = False) -> str | None:
        """Cordon a node and evict its pods, as one round of a drain. Return what is in the way, or None."""
        if not self.is_available:
            return "the server is currently unable to handle the request"
        self.set_unschedulable(host, True)
        pods = [
            pod for pod in self.workloads.pods_on(host.name) if controller_kind(pod) not in NODE_BOUND_OWNERS
        ]
        bare_pods = [namespaced_name(pod) for pod in pods if not controller_kind(pod)]
        if bare_pods and not force:
            names = ", ".join(bare_pods)
            return f"cannot delete Pods that declare no controller (use --force to override): {names}"
        refusals = []
        for pod in pods:
            try:
                if ignore_budgets:
                    self.workloads.delete(pod)
                else:
                    self.workloads.evict(pod)
            except StatusError as error:
                prefix = 'error when evicting pods/"{name}" -n "{namespace}"'.format_map(pod["metadata"])
                refusals.append(f"{prefix}: {error}")
        if refusals:
            return refusals[0]
        return f'waiting for pod "{pods[0]["metadata"]["name"]}" to terminate' if pods else None

    def set_power(self, host: Host, is_on: bool) -> None:
        """Switch a host off or on. Its node shows that only later, and only while an API server answers."""
        if host.is_on == is_on:
            return
        host.is_on = is_on
        host.power_changes += 1
        if is_on:
            self._clock.spawn(self._boot(host, host.power_changes))
            return
        had_quorum = self.has_quorum
        host.is_up = False
        if had_quorum and not self.has_quorum:
            self.record_event("lost quorum", host.name)
        self._on_change(host)
        self._clock.spawn(self._notice_silence(host, host.power_changes))

    def _is_current(self, host: Host, power_change: int) -> bool:
        return self.hosts.get(host.name) is host and host.power_changes == power_change

    def _wait_for_api(self, host: Host, power_change: int, steps: int) -> Iterator[None]:
        while self._is_current(host, power_change) and not self.is_available:
            yield
        yield from wait(steps)

    def _notice_silence(self, host: Host, power_change: int) -> Iterator[None]:
        yield from self._wait_for_api(host, power_change, _GRACE_STEPS)
        if self._is_current(host, power_change):
            self._set_ready(host, "Unknown")

    def _boot(self, host: Host, power_change: int) -> Iterator[None]:
        yield from wait(_BOOT_STEPS)
        if not self._is_current(host, power_change):
            return
        host.is_up = True
        boot_id = str(uuid.uuid4())
        for status in ("False", "True"):
            yield from self._wait_for_api(host, power_change, _BOOT_STEPS)
            if not self._is_current(host, power_change):
                return
            self.nodes[host.name]["status"]["nodeInfo"]["bootID"] = boot_id
            self._set_ready(host, status)

    def _set_ready(self, host: Host, status: str) -> None:
        node = self.nodes[host.name]
        reason, message = _READY_REASONS[status]
        condition = {"type": "Ready", "status": status, "reason": reason, "message": message}
        node["status"]["conditions"] = [
            {"type": "MemoryPressure", "status": "Unknown" if status == "Unknown" else "False"},
            condition | {"lastTransitionTime": timestamp()},
        ]
        if is_ready(node):
            self.record_event("ready", host.name)
        self.mark_changed(host)

    def dump(self) -> EtcdContents:
        """Return a copy of what etcd holds now."""
        cordoned_nodes = {name for name, node in self.nodes.items() if node["spec"].get("unschedulable")}
        return copy.deepcopy(EtcdContents(self.workloads.pods, self.workloads.budgets, cordoned_nodes))

    def load(self, contents: EtcdContents, version: str) -> None:
        """Go back to what etcd once held, with every node on ``version``. The hosts stay those of now."""
        self.workloads.pods = copy.deepcopy(contents.pods)
        self.workloads.budgets = copy.deepcopy(contents.budgets)
        for host in self.hosts.values():
            self.set_unschedulable(host, host.name in contents.cordoned_nodes)
            self.set_version(host, version)
