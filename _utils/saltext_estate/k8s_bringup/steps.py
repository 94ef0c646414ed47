"""The steps in their order. The formula and the runner both follow this list."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Literal, NamedTuple

from saltext_estate.core.errors import InputError
from saltext_estate.core.host import locks
from saltext_estate.core.output.results import Outcome, build_outcome
from saltext_estate.core.plan import edits
from saltext_estate.k8s_bringup.addons.helm import releases
from saltext_estate.k8s_bringup.host.context import Host

from . import completion, pillar, preflight
from .addons import manifests
from .cluster import readiness, rebuild, scheduling
from .host import images, kernel, loopback, names, registry_certificate, runtime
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
    "begun": Step(completion.clear_completed_flag),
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
    "labels_set": Step(scheduling.label_controller),
    "manifests_applied": Step(manifests.apply, after_rebuild=True),
    "coredns_placed": Step(scheduling.place_coredns),
    "taint_managed": Step(scheduling.manage_taint),
    "charts_served": Step(charts.serve, only_with="starlingx"),
    "helm_deployed": Step(releases.converge),
    "registry_certified": Step(registry_certificate.converge),
    "flock_running": Step(flock.ensure_running, only_with="starlingx"),
    "leases_present": Step(flock.ensure_leases_file, only_with="starlingx"),
    "resolver_configured": Step(names.resolver, only_with="resolver"),
    "online": Step(inventory.wait_until_online, only_with="starlingx"),
    "pods_ready": Step(readiness.check),
    "recorded": Step(completion.save_last_config, after_rebuild=True),
    "completed": Step(completion.set_completed_flag, after_rebuild=True),
}


def names_for(host: Host) -> list[str]:
    """With a bad pillar, only the step that will say so."""
    try:
        pillar.require_key(host.pillar)
        if host.is_unlocked:
            return ["checked"]
        return [
            name
            for name, step in STEPS.items()
            if (step.workers_too or not host.is_worker)
            and (not step.only_with or getattr(host.config, step.only_with))
        ]
    except InputError:
        return ["checked"]


def lock_host(host: Host) -> AbstractContextManager[None]:
    """Salt keeps two highstates apart, but not a highstate and the runner."""
    busy = "Another job is bringing this host up. Run again when it has ended."
    return locks.file_lock(host.scratch_dir / "step.lock", 0, busy)


def run(host: Host, name: str, test: bool) -> Outcome:
    if host.is_unlocked:
        return build_outcome(UNLOCKED)
    step = STEPS[name]
    if name != "checked":
        pillar.load(pillar.require_key(host.pillar), None)
        if name not in names_for(host):
            return build_outcome("This host's pillar does not ask for this step.")

    def converge(made: edits.Edits) -> str | None:
        if test:
            return step.converge(host, made)
        with lock_host(host):
            if step.after_rebuild:
                rebuild.require_no_pending_rebuild(host)
            return step.converge(host, made)

    return edits.converge(converge, test)
