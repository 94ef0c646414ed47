"""Plans or applies a stage of clusters. A cluster, with its nodes and its kubeconfig, is one unit."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from saltext_estate.core.errors import EstateError
from saltext_estate.core.output import progress
from saltext_estate.core.plan import enforcement
from saltext_estate.core.plan.changes import Action
from saltext_estate.core.plan.context import Allowed
from saltext_estate.core.plan.recorder import result_of
from saltext_estate.core.plan.result import Result
from saltext_estate.core.providers.discovery import find_provider
from saltext_estate.core.providers.stage_run import StageRun
from saltext_estate.core.runtime.rpc import Response
from saltext_estate.core.runtime.salt_jobs import JobClient
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves import claims
from saltext_estate.rancher.manager import VM_SYSTEM
from saltext_estate.rancher.pillar import KEY, load

from . import cluster_deletion
from .cluster_run import ClusterRun
from .manager_client import ManagerClient
from .prefetch import Request, list_requests
from .steps import RUNNER_NAME, format_claim, format_row_id

_BATCH_SECONDS_PER_CLUSTER = 600
_RANCHER_IS_UNTOUCHED = "No node has been added, and the cluster's settings are as they were."


class _StageClient(ManagerClient):
    """Sends every job under the stage's terms, with the manager's share of any saved plan."""

    def __init__(self, run: StageRun, manager: str) -> None:
        super().__init__(JobClient(run.opts), manager)
        self._run = run
        self._prefetched_responses: dict[str, Response] = {}  # by ``Request.key``
        self._unchanged_vms: dict[str, Result] = {}

    def prefetch(self, cluster_names: list[str]) -> None:
        """Make a dry run's requests for these clusters in one job, and plan all their VMs in another."""
        manager_pillar = self._run.snapshot.pillars[self.minion]
        config = load(manager_pillar, None)
        clusters = {name: config.clusters[name] for name in cluster_names}
        excluded_vms = self.find_excluded_vms()
        requests = {name: list_requests(name, cluster, excluded_vms) for name, cluster in clusters.items()}
        batch = self.run_handler("batch", _BATCH_SECONDS_PER_CLUSTER * len(clusters), requests=requests)
        for name, responses in batch.get("responses", {}).items():
            for request, response in zip(requests[name], responses, strict=False):  # it may have stopped
                self._prefetched_responses[request.key] = response
        if batch["result"] and len(clusters) > 1:
            node_names = [node for cluster in clusters.values() for node in cluster.nodes]
            for name, result in self.converge_vms(node_names, dry_run=True).items():
                # A change may depend on the other VMs of a job, as a new VM's address does.
                if result.ok and not result.changes:
                    self._unchanged_vms[name] = result

    def run_handler(self, handler: str, seconds: float = 600, **arguments: Any) -> Response:
        prefetched = self._prefetched_responses.pop(Request(handler, arguments).key, None)
        return prefetched or super().run_handler(handler, seconds, **arguments)

    def run_handler_on(
        self, minions: list[str], handler: str, seconds: float, **arguments: Any
    ) -> dict[str, Response]:
        if not minions:
            return {}
        return self._run.call(minions, handler, Deadline(seconds), arguments, on_behalf_of=self.minion)

    @cached_property
    def _declared_vms(self) -> list[str]:
        return find_provider(VM_SYSTEM).scopes(self.minion, self._run.snapshot.pillars[self.minion])

    def is_vm_targeted(self, name: str) -> bool:
        return self._run.is_targeted(VM_SYSTEM, name)

    def find_excluded_vms(self) -> list[str]:
        return [name for name in self._declared_vms if not self.is_vm_targeted(name)]

    def converge_vms(self, names: list[str], dry_run: bool) -> dict[str, Result]:
        return self._converge([name for name in names if name in self._declared_vms], dry_run)

    def delete_vm(self, name: str, dry_run: bool) -> Result:
        return self._converge([name], dry_run).get(name, Result())

    def _converge(self, names: list[str], dry_run: bool) -> dict[str, Result]:
        """Leave out the VMs that targets exclude, and those for which a saved plan has no work."""
        run = self._run
        selected = list(filter(self.is_vm_targeted, names))
        if run.allowed is not None:
            planned_units = run.planned_units.get(self.minion, ())
            selected = [name for name in selected if f"{VM_SYSTEM}:{name}" in planned_units]
        if not selected:
            return {}
        if self._unchanged_vms.keys() >= set(selected):
            return {name: self._unchanged_vms[name] for name in selected}
        return find_provider(VM_SYSTEM).converge_for_cluster(run, self.minion, selected, dry_run)

    def on_master(self) -> AbstractContextManager[None]:
        return self._run.on_master(self.minion)


def run_stage(run: StageRun) -> None:
    """Provision each selected cluster, then delete those that are absent or dropped, and report each."""
    with progress.progress_reporter(run.opts, RUNNER_NAME) as emit:
        for manager, names in run.stage.scopes.items():
            client = _StageClient(run, manager)
            provider = find_provider(KEY)
            pillar = run.snapshot.pillars[manager]
            deleting_handlers = {
                **dict.fromkeys(provider.absent_scopes(pillar), "absent"),
                **dict.fromkeys(set(names) - set(provider.scopes(manager, pillar)), "dropped"),
            }
            present_names = [name for name in names if name not in deleting_handlers]
            if run.dry_run and present_names:
                client.prefetch(present_names)
            for name in sorted(names, key=deleting_handlers.__contains__):
                work = partial(_converge, run, client, name, deleting_handlers.get(name), emit)
                run.report({manager: {name: result_of(work)}})


def _converge(
    run: StageRun,
    client: _StageClient,
    name: str,
    deleting_handler: str | None,
    emit: progress.ProgressCallback,
) -> Result:
    claimed = [] if run.dry_run else [format_claim(client.minion, name)]
    with claims.claim(Path(run.opts["cachedir"], "estate", "claims"), claimed, f"the stage {run.stage.name}"):
        if deleting_handler:
            result = _delete(run, client, name, deleting_handler, emit)
        else:
            result = _provision(run, client, name, emit)
    units_of_other_stages = {
        f"{stage.system}:{scope}"
        for stage in run.other_stages
        if stage.system == VM_SYSTEM
        for scope in stage.scopes.get(client.minion, ())
    }
    result.changes = [
        change
        for change in result.changes
        if change.address.unit not in units_of_other_stages or change.action is Action.REPLACE
    ]
    return result


def _delete(
    run: StageRun, client: _StageClient, name: str, handler: str, emit: progress.ProgressCallback
) -> Result:
    """Delete a cluster, and then its nodes' VMs and keys. A saved plan must allow a dry run of all that."""
    if run.allowed is not None and not run.dry_run:
        preview = _combine(name, cluster_deletion.run(run.opts, client, name, handler, True, emit))
        _require_planned(preview, run.allowed.get(client.minion, Allowed()), enforcement.UNTOUCHED)
    return _combine(name, cluster_deletion.run(run.opts, client, name, handler, run.dry_run, emit))


def _provision(run: StageRun, client: _StageClient, name: str, emit: progress.ProgressCallback) -> Result:
    """
    Provision one cluster. Under a saved plan, a dry run of all of it is checked first.

    If that had to do without some nodes' minions, it is repeated once they answer.
    """
    description = client.run_handler("describe", clusters=[name])
    if not description["result"]:
        return Result.from_wire(description)
    cluster_run = ClusterRun(run.opts, client, name, description, run.dry_run, run.stage.accept_keys, emit)
    if run.allowed is not None and not run.dry_run:
        allowed = run.allowed.get(client.minion, Allowed())
        if _preview(cluster_run, allowed, enforcement.UNTOUCHED).has_late_minions:
            cluster_run.on_minions_ready = partial(_preview, cluster_run, allowed, _RANCHER_IS_UNTOUCHED)
    return _combine(name, cluster_run.run())


def _preview(cluster_run: ClusterRun, allowed: Allowed, state_now: str) -> ClusterRun:
    """Make and return a dry run like ``cluster_run``. Raises EstateError if it fails or exceeds the plan."""
    preview = dataclasses.replace(
        cluster_run, dry_run=True, expects_late_minions=True, on_minions_ready=lambda: None
    )
    _require_planned(_combine(preview.name, preview.run()), allowed, state_now)
    return preview


def _require_planned(preview: Result, allowed: Allowed, state_now: str) -> None:
    if not preview.ok:
        raise EstateError(preview.comment)
    enforcement.check(preview.changes, allowed, state_now)


def _combine(cluster_name: str, results: Mapping[str, Result]) -> Result:
    """Return one result for a cluster. A node's changes and problems are labelled with its minion's id."""
    labelled_results = []
    for row_id, result in results.items():
        if row_id == format_row_id(cluster_name):
            labelled_results.append(result.under(cluster_name))
            continue
        changes = [
            change.under(row_id) if change.address.system == KEY else change  # a VM's has its name already
            for change in result.changes
        ]
        comment = result.comment and f"{row_id}: {result.comment}"
        labelled_results.append(dataclasses.replace(result, changes=changes, comment=comment))
    return Result.combine(labelled_results)
