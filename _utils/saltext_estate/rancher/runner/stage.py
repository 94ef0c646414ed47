"""Plans or applies a stage of clusters. A cluster, with its nodes and its kubeconfig, is one unit."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

from saltext_estate.core.errors import EstateError
from saltext_estate.core.output import progress
from saltext_estate.core.plan import enforcement
from saltext_estate.core.plan.context import Allowed
from saltext_estate.core.plan.recorder import result_of
from saltext_estate.core.plan.result import Result
from saltext_estate.core.providers.discovery import find_provider
from saltext_estate.core.providers.stage_run import StageRun
from saltext_estate.core.runtime.rpc import Response
from saltext_estate.core.runtime.salt_jobs import JobClient
from saltext_estate.core.waiting import Deadline
from saltext_estate.core.waves import claims
from saltext_estate.rancher.pillar import KEY

from .cluster_run import RUNNER_NAME, ClusterRun, format_claim
from .manager_client import VM_TIMEOUT_SECONDS, ManagerClient

_VM_SYSTEM = "proxmox_vm"
_DELETION_TIMEOUT_SECONDS = 3600
_RANCHER_IS_UNTOUCHED = "Nothing was changed in Rancher."


class _StageClient(ManagerClient):
    """Sends every job under the stage's terms, with the manager's share of any saved plan."""

    def __init__(self, run: StageRun, manager: str) -> None:
        super().__init__(JobClient(run.opts), manager)
        self._run = run

    def run_handler_on(
        self, minions: list[str], handler: str, seconds: float, **arguments: Any
    ) -> dict[str, Response]:
        if not minions:
            return {}
        return self._run.call(minions, handler, Deadline(seconds), arguments, on_behalf_of=self.minion)

    def converge_vms(self, names: list[str], dry_run: bool) -> dict[str, Result]:
        """Leave out the VMs that targets exclude, and those for which a saved plan has no work."""
        run = self._run
        declared = find_provider(_VM_SYSTEM).scopes(self.minion, run.snapshot.pillars[self.minion])
        selected = [name for name in names if name in declared and run.is_targeted(_VM_SYSTEM, name)]
        if run.allowed is not None:
            planned_units = run.planned_units.get(self.minion, ())
            selected = [name for name in selected if f"{_VM_SYSTEM}:{name}" in planned_units]
        if not selected:
            return {}
        deadline = Deadline(VM_TIMEOUT_SECONDS)
        return run.converge({self.minion: selected}, deadline, dry_run, _VM_SYSTEM)[self.minion]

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
        if not deleting_handler:
            return _provision(run, client, name, emit)
        # This is one job, so the manager itself checks it against a saved plan.
        response = client.run_handler(
            deleting_handler, _DELETION_TIMEOUT_SECONDS, cluster=name, test=run.dry_run
        )
        return Result.from_wire(response).under(name)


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
        preview = _require_planned(cluster_run, allowed, enforcement.UNTOUCHED)
        if preview.late_minions:
            cluster_run.on_minions_ready = partial(
                _require_planned, cluster_run, allowed, _RANCHER_IS_UNTOUCHED
            )
    result = _combine(cluster_run, cluster_run.run())
    units_of_other_stages = {
        f"{stage.system}:{scope}"
        for stage in run.other_stages
        if stage.system == _VM_SYSTEM
        for scope in stage.scopes.get(client.minion, ())
    }
    result.changes = [change for change in result.changes if change.address.unit not in units_of_other_stages]
    return result


def _require_planned(cluster_run: ClusterRun, allowed: Allowed, state_now: str) -> ClusterRun:
    """Make and return a dry run like ``cluster_run``. Raises EstateError if it fails or exceeds the plan."""
    preview = dataclasses.replace(
        cluster_run, dry_run=True, expects_late_minions=True, on_minions_ready=lambda: None
    )
    result = _combine(preview, preview.run())
    if not result.ok:
        raise EstateError(result.comment)
    enforcement.check(result.changes, allowed, state_now)
    return preview


def _combine(cluster_run: ClusterRun, results: Mapping[str, Result]) -> Result:
    """Return one result for a cluster. A node's changes and problems are labelled with its minion's id."""
    labelled_results = []
    for row_id, result in results.items():
        if row_id == cluster_run.cluster_row_id:
            labelled_results.append(result.under(cluster_run.name))
            continue
        changes = [
            change.under(row_id) if change.address.system == KEY else change  # a VM's has its name already
            for change in result.changes
        ]
        comment = result.comment and f"{row_id}: {result.comment}"
        labelled_results.append(dataclasses.replace(result, changes=changes, comment=comment))
    return Result.combine(labelled_results)
