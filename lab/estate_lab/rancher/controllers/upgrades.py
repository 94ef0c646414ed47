"""Moves a cluster's nodes to another version: etcd first, then the control plane, then the workers."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from estate_lab.rancher.downstream.kube import Host, KubeCluster
from estate_lab.rancher.rke import RKE_CONFIG
from estate_lab.rancher.store import Store
from estate_lab.rancher.wire import JsonObject

# A node belongs to the first tier whose role it has.
TIERS = {"etcd": "etcd", "controlPlane": "control plane", "worker": "worker"}
_RESTART_STEPS = 2
_DRAIN_TIMEOUT_STEPS = 10  # stands for a drain's timeout, after which Rancher shows why it failed


@dataclass
class _Policy:
    concurrency: str
    drains: bool
    force: bool
    ignore_budgets: bool = False


def _tier_of(host: Host) -> str:
    return next((role for role in TIERS if role in host.roles), "worker")


class Upgrade:
    """The progress of one cluster. It reads the spec at each step, so a change of that takes effect."""

    def __init__(self, store: Store, cluster: JsonObject, kube: KubeCluster) -> None:
        self._store = store
        self._cluster = cluster
        self._kube = kube
        self._running: dict[str, tuple[Host, Iterator[str]]] = {}

    def advance(self) -> str | None:
        """Do one step. Return the cluster's status message, or None once every node has the version."""
        self._start_due_nodes()
        messages = []
        for name, (host, steps) in list(self._running.items()):
            message = next(steps, None) if self._kube.hosts.get(name) is host else None
            if message is None:
                del self._running[name]
            messages.append(message or f"configuring {TIERS[_tier_of(host)]} node(s) {host.display_name}")
        return messages[0] if messages else None

    def abandon(self) -> None:
        """Forget the nodes that are under way, because a restore takes over."""
        self._running.clear()

    def _start_due_nodes(self) -> None:
        version = self._store.desired_version(self._cluster)
        for role in TIERS:
            tier = [host for host in self._kube.hosts.values() if _tier_of(host) == role]
            unfinished = [
                host for host in tier if host.name in self._running or self._kube.version_of(host) != version
            ]
            if not unfinished:
                continue
            limit = self._concurrency(role, len(tier))
            for host in unfinished:
                if host.name not in self._running and len(self._running) < limit:
                    self._running[host.name] = (host, self._upgrade_node(host))
            return

    def _concurrency(self, role: str, node_count: int) -> int:
        text = "1" if role == "etcd" else self._policy(role).concurrency
        if text.endswith("%"):
            share = node_count * float(text[:-1]) / 100
            return max(int(share) if RKE_CONFIG in self._cluster else math.ceil(share), 1)
        return int(text) or node_count

    def _policy(self, role: str) -> _Policy:
        if RKE_CONFIG in self._cluster:
            strategy = self._cluster[RKE_CONFIG]["upgradeStrategy"]
            key = "maxUnavailableWorker" if role == "worker" else "maxUnavailableControlplane"
            force = (strategy.get("nodeDrainInput") or {}).get("force", False)
            return _Policy(str(strategy[key]), strategy["drain"], force)
        strategy = self._store.spec_of(self._cluster["id"])["rkeConfig"].get("upgradeStrategy", {})
        prefix = "worker" if role == "worker" else "controlPlane"
        options = strategy.get(f"{prefix}DrainOptions", {})
        return _Policy(
            strategy.get(f"{prefix}Concurrency") or "1",
            options.get("enabled", False) and len(self._kube.hosts) > 1,  # a lone node is never drained
            options.get("force", False),
            options.get("disableEviction", False),
        )

    def _upgrade_node(self, host: Host) -> Iterator[str]:
        role = _tier_of(host)
        subject = f"{TIERS[role]} node(s) {host.display_name}"
        drain_rounds = 0
        while self._policy(role).drains:
            policy = self._policy(role)
            obstacle = self._kube.try_drain(host, force=policy.force, ignore_budgets=policy.ignore_budgets)
            drain_rounds += 1
            if obstacle and drain_rounds > _DRAIN_TIMEOUT_STEPS:
                yield f"draining {subject}: error draining machine {host.display_name}: {obstacle}"
            else:
                yield f"draining {subject}: draining node"
            if not obstacle:
                break
        while not host.is_up:
            yield f"configuring {subject}: waiting for plan to be applied"
        version = self._store.desired_version(self._cluster)
        host.is_restarting = True
        for _ in range(_RESTART_STEPS):
            yield f"configuring {subject}: waiting for probes: kubelet"
        host.is_restarting = False
        if self._kube.version_of(host) != version:
            self._kube.set_version(host, version)
            self._kube.record_event("upgraded", host.name)
        if drain_rounds:
            yield f"uncordoning {subject}: waiting for uncordon to finish"
            self._kube.set_unschedulable(host, False)
