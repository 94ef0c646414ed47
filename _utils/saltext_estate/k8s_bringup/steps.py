"""The steps in their order. The formula and the runner both follow this list."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Literal, NamedTuple

from ..core import edits, locks
from ..core.errors import InputError
from ..core.results import Outcome, outcome
from . import (
    completion,
    images,
    kernel,
    loopback,
    manifests,
    names,
    pillar,
    preflight,
    readiness,
    rebuild,
    registry,
    runtime,
    scheduling,
)
from .helm import releases
from .host import Host
from .kubeadm import init
from .starlingx import cgroup, charts, flock, inventory, kubelet

UNLOCKED = "This host is unlocked, and is left alone."


class Step(NamedTuple):
    converge: Callable[[Host, edits.Edits], str | None]
    workers_too: bool = False
    only_with: Literal["starlingx", "loopback", "resolver"] | None = None
    after_rebuild: bool = False  # on the old cluster it would do harm, or record what is not so


STEPS = {
    "checked": Step(preflight.check, workers_too=True),
    "begun": Step(completion.begin),
    "runtime_configured": Step(runtime.converge, workers_too=True),
    "images_loaded": Step(images.load, workers_too=True),
    "sysctls_set": Step(kernel.sysctls, workers_too=True),
    "rebuilt": Step(rebuild.converge),
    "inventory_filled": Step(inventory.converge, only_with="starlingx"),
    "loopback_addressed": Step(loopback.converge, only_with="loopback", after_rebuild=True),
    "hosts_named": Step(names.hosts, after_rebuild=True),
    "cgroup_present": Step(cgroup.converge, only_with="starlingx"),
    "initialized": Step(init.converge, after_rebuild=True),
    "kubelet_configured": Step(kubelet.converge, only_with="starlingx", after_rebuild=True),
    "labels_set": Step(scheduling.controller_labels),
    "manifests_applied": Step(manifests.apply, after_rebuild=True),
    "coredns_placed": Step(scheduling.coredns),
    "taint_managed": Step(scheduling.taint),
    "charts_served": Step(charts.server, only_with="starlingx"),
    "helm_deployed": Step(releases.converge),
    "registry_certified": Step(registry.converge),
    "flock_running": Step(flock.services, only_with="starlingx"),
    "leases_present": Step(flock.leases, only_with="starlingx"),
    "resolver_configured": Step(names.resolver, only_with="resolver"),
    "online": Step(inventory.online, only_with="starlingx"),
    "pods_ready": Step(readiness.check),
    "recorded": Step(completion.record, after_rebuild=True),
    "completed": Step(completion.complete, after_rebuild=True),
}


def of(host: Host) -> list[str]:
    """With a bad pillar, only the step that will say so."""
    try:
        pillar.need(host.pillar)
        if host.is_unlocked:
            return ["checked"]
        return [
            name
            for name, step in STEPS.items()
            if (step.workers_too or not host.is_worker)
            and (not step.only_with or getattr(host.wanted, step.only_with))
        ]
    except InputError:
        return ["checked"]


def alone(host: Host) -> AbstractContextManager[None]:
    """Salt keeps two highstates apart, but not a highstate and the runner."""
    busy = "Another job is bringing this host up. Run again when it has ended."
    return locks.held(host.scratch / "step.lock", 0, busy)


def run(host: Host, name: str, test: bool) -> Outcome:
    if host.is_unlocked:
        return outcome(UNLOCKED)
    step = STEPS[name]
    if name != "checked":
        pillar.load(pillar.need(host.pillar), None)
        if name not in of(host):
            return outcome("This host's pillar does not ask for this step.")

    def converge(made: edits.Edits) -> str | None:
        if test:
            return step.converge(host, made)
        with alone(host):
            if step.after_rebuild:
                rebuild.must_be_over(host)
            return step.converge(host, made)

    return edits.converge(converge, test)
