"""``salt-run rancher.provision``: provisions each cluster, and gives it and each of its nodes a row."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.errors import InputError
from saltext_estate.core.output import change_log, progress
from saltext_estate.core.output.results import Report, Status
from saltext_estate.core.plan.changes import to_salt_changes
from saltext_estate.core.plan.result import Result
from saltext_estate.core.runtime import salt_jobs
from saltext_estate.core.runtime.rpc import Response
from saltext_estate.core.waves import claims
from saltext_estate.rancher.pillar import KEY

from .cluster_run import ClusterRun
from .manager_client import ManagerClient
from .minions import minion_keys
from .steps import RUNNER_NAME, format_claim

log = logging.getLogger(__name__)


def provision(opts: Mapping[str, Any], manager: Any, clusters: Any, accept_keys: Any, test: Any) -> Report:
    """Run ``rancher.provision`` with its arguments as Salt parsed them. Each cluster and node gets a row."""
    dry_run = validation.parse_argument("test", validation.parse_flag, test)
    may_accept_keys = validation.parse_argument("accept_keys", validation.parse_flag, accept_keys)
    client = ManagerClient(salt_jobs.JobClient(opts), find_manager(opts, manager))
    requested_names = validation.parse_argument("clusters", validation.parse_names, clusters)
    description = client.run_handler("describe", clusters=requested_names)
    if not description["result"]:
        is_unknown = manager and not requested_names and not minion_keys.read(opts, client.minion)
        hint = f" If that is a cluster's name, give clusters={client.minion}." if is_unknown else ""
        raise InputError(f"{client.minion}: {description['comment']}{hint}")
    cluster_names = list(description["clusters"])
    log.debug("Provisioning %s through the manager %s (test=%s)", cluster_names, client.minion, dry_run)
    results: dict[str, Response] = {}
    claimed = [] if dry_run else [format_claim(client.minion, name) for name in cluster_names]
    with (
        progress.progress_reporter(opts, RUNNER_NAME) as emit,
        claims.claim(Path(opts["cachedir"], "estate", "claims"), claimed, RUNNER_NAME),
    ):
        for name in cluster_names:
            cluster_run = ClusterRun(opts, client, name, description, dry_run, may_accept_keys, emit)
            change_log.append(change_log.UNCONFIRMED, {name: [change_log.LoggedChange(f"{KEY}:{name}")]})
            cluster_results = cluster_run.run()
            change_log.append_results({name: Result.combine(cluster_results.values())})
            results |= build_rows(cluster_results, dry_run)
    failed = [row_id for row_id, row in results.items() if row["status"] == "failed"]
    changed_count = sum(bool(row["changes"]) for row in results.values())
    status: Status = "failed" if failed else "changes" if dry_run and changed_count else "ok"
    verb = "would change" if dry_run else "changed"
    summary = f"{format_count(len(cluster_names), 'cluster')}; {changed_count} of {len(results)} rows {verb}"
    if failed:
        summary += f", {len(failed)} failed"
    return Report(status, "\n".join([summary, *description["warnings"]]), results, failed)


def find_manager(opts: Mapping[str, Any], manager_argument: Any) -> str:
    """Return the minion that was named, or else the only one that has pillar ``rancher``."""
    if manager_argument:
        return str(manager_argument)
    candidates = salt_jobs.expand_target(opts, "rancher:url:*", "pillar")
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        problem = f"{', '.join(candidates)} have pillar rancher."
    else:
        problem = "No minion had pillar rancher at its last pillar refresh."
    raise InputError(f"{problem} Name the minion to use: manager=MINION.")


def build_rows(results: Mapping[str, Result], dry_run: bool) -> dict[str, Response]:
    """Return the rows of one cluster. If any has failed, those without changes are waiting."""
    has_failed = not all(result.ok for result in results.values())
    rows = {}
    for row_id, result in results.items():
        vm_changes = to_salt_changes(change for change in result.changes if change.address.system != KEY)
        changes = {f"VM {label}": values for label, values in vm_changes.items()}
        changes |= to_salt_changes(change for change in result.changes if change.address.system == KEY)
        comment = "\n".join(filter(None, [result.comment, *result.warnings]))
        row = {"result": result.ok, "status": "unchanged", "comment": comment, "changes": changes}
        if not result.ok:
            row["status"] = "failed"
        elif changes:
            row["status"] = "would change" if dry_run else "changed"
        elif has_failed:
            row.update(status="waiting", result=None)
        rows[row_id] = row
    return rows
