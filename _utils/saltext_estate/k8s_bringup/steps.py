"""The steps of a bring-up, in order. The formula and the runner both follow this list."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

from saltext_estate.core.errors import EstateError, InputError, PlanExceededError, log_failure
from saltext_estate.core.host import locks
from saltext_estate.core.plan.recorder import Recorder
from saltext_estate.core.plan.result import Result

from . import completion, pillar, preflight
from .addons import manifests
from .addons.helm import releases
from .cluster import control_plane, readiness, rebuild, scheduling
from .host import images, kernel, load_balancer, loopback, names, registry_certificate, runtime
from .host.context import Host
from .kubeadm import init
from .maintenance import due, snapshots
from .removal import step as removal
from .starlingx import cgroup, charts, flock, inventory, kubelet

log = logging.getLogger(__name__)

_UNLOCKED_COMMENT = "This host is unlocked, and is left alone."


class Step(NamedTuple):
    """One state of the formula: the function that does it, and the hosts that it runs on."""

    converge: Callable[[Host, Recorder], str | None]  # may return the state's comment
    on_workers: bool = False
    only_if: str | None = None  # an attribute of the config
    after_rebuild: bool = False  # refused while a rebuild is due, since it assumes the new cluster
    before_join: bool = False  # it also runs on a controller that has not joined, as those of workers do
    first_only: bool = False  # of several controllers, only the first runs it


def _run_load_balancer(host: Host, recorder: Recorder) -> None:
    load_balancer.converge(host, recorder, control_plane.declared_identity(host)["port"])


STEPS = {
    "checked": Step(preflight.check, on_workers=True),
    "begun": Step(completion.clear_completed_flag),
    "runtime_configured": Step(runtime.converge, on_workers=True),
    "images_loaded": Step(images.load, on_workers=True),
    "sysctls_set": Step(kernel.sysctls, on_workers=True),
    "rebuilt": Step(rebuild.converge),
    "inventory_filled": Step(inventory.converge, only_if="is_starlingx"),
    "loopback_addressed": Step(loopback.converge, only_if="manages_loopback", after_rebuild=True),
    "hosts_named": Step(names.hosts, after_rebuild=True, before_join=True),
    "load_balancer_running": Step(
        _run_load_balancer, only_if="load_balancer", after_rebuild=True, before_join=True
    ),
    "cgroup_present": Step(cgroup.converge, only_if="is_starlingx"),
    "initialized": Step(init.converge, after_rebuild=True),
    "kubelet_configured": Step(kubelet.converge, only_if="is_starlingx", after_rebuild=True),
    "labels_set": Step(scheduling.label_controller),
    "manifests_applied": Step(manifests.apply, after_rebuild=True, first_only=True),
    "coredns_placed": Step(scheduling.place_coredns, first_only=True),
    "taint_managed": Step(scheduling.manage_taint),
    "charts_served": Step(charts.serve, only_if="is_starlingx"),
    "helm_deployed": Step(releases.converge, first_only=True),
    "registry_certified": Step(registry_certificate.converge),
    "flock_running": Step(flock.ensure_running, only_if="is_starlingx"),
    "leases_present": Step(flock.ensure_leases_file, only_if="is_starlingx"),
    "resolver_configured": Step(names.resolver, only_if="manages_resolver"),
    "online": Step(inventory.wait_until_online, only_if="is_starlingx"),
    "snapshots_scheduled": Step(snapshots.schedule, only_if="snapshots"),
    "leftovers_removed": Step(removal.converge, on_workers=True, after_rebuild=True),
    "maintenance_noted": Step(due.note, before_join=True),
    "pods_ready": Step(readiness.check),
    "recorded": Step(completion.save_last_config, after_rebuild=True),
    "completed": Step(completion.set_completed_flag, after_rebuild=True),
}


def names_for(host: Host) -> list[str]:
    """Return the steps that this host runs. With an invalid pillar that is only ``checked``, to report it."""
    try:
        pillar.require_key(host.pillar)
        if host.is_unlocked:
            return ["checked"]
        needs_join = control_plane.needs_join(host)
        return [
            name
            for name, step in STEPS.items()
            if (step.on_workers or not (host.is_worker or (needs_join and not step.before_join)))
            and (host.is_first_controller or not step.first_only)
            and (not step.only_if or getattr(host.config, step.only_if))
        ]
    except InputError as error:
        log_failure(error)
        return ["checked"]


def lock_host(host: Host, wait_seconds: float = 0) -> AbstractContextManager[None]:
    """Return the lock that a step holds. Salt's own check misses a highstate that overlaps the runner."""
    busy_message = "Another job is bringing this host up. Run again when it has ended."
    return locks.file_lock(host.scratch_dir / "step.lock", wait_seconds, busy_message)


def run(host: Host, name: str, dry_run: bool) -> Result:
    """Run one step, or in a dry run report what it would change. A step that does not apply does nothing."""
    if host.is_unlocked:
        log.debug("Skipping step %s: the host is unlocked", name)
        return Result(_UNLOCKED_COMMENT)
    step = STEPS[name]
    if name != "checked":
        pillar.load(pillar.require_key(host.pillar), None)
        if name not in names_for(host):
            log.debug("Skipping step %s: this host's pillar does not ask for it", name)
            return Result("This host's pillar does not ask for this step.")

    def converge(recorder: Recorder) -> str | None:
        if dry_run:
            return step.converge(host, recorder)
        with lock_host(host):
            if step.after_rebuild:
                rebuild.require_no_pending_rebuild(host)
            return step.converge(host, recorder)

    log.debug("Running step %s (test=%s)", name, dry_run)
    return host.new_recorder(dry_run).run(converge)


def run_all(host: Host, dry_run: bool) -> Result:
    """
    Run every step of this host, and return the changes under their steps' names.

    Of the warnings, it returns only the notes about what has left pillar, and about due maintenance.
    An error carries the changes before it. It is an InputError only if it is from the step ``checked``.
    """
    total = Result()
    for name in names_for(host):
        try:
            result = run(host, name, dry_run).under(name)
        except EstateError as error:
            error.changes = [*total.changes, *(change.under(name) for change in error.changes)]
            if isinstance(error, PlanExceededError):
                raise
            error_class = InputError if name == "checked" else EstateError
            raise error_class(str(error), changes=error.changes) from error
        total.changes += result.changes
        total.warnings += result.warnings if name in ("leftovers_removed", "maintenance_noted") else []
        total.deferred += [entry for entry in result.deferred if entry not in total.deferred]
    return total
