"""Asks minions for the VMs, clusters and other scopes that they have on record, and that pillar has lost."""

from __future__ import annotations

import glob
import logging
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase

from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.providers.discovery import find_provider
from saltext_estate.core.providers.stage import Stage
from saltext_estate.core.runtime import salt_jobs
from saltext_estate.core.waiting import Deadline
from saltext_estate.estate.pillar_snapshot import PillarSnapshot
from saltext_estate.estate.rows import Row
from saltext_estate.estate.selection import Selection, list_units, select
from saltext_estate.estate.stages import select_stages
from saltext_estate.estate.targets import Targets, Unit

log = logging.getLogger(__name__)

_TIMEOUT = 120  # seconds


def _may_select_former(targets: Targets, system: str, declared_units: Collection[Unit]) -> bool:
    """Return whether the targets could select a scope of this system that pillar does not declare."""
    for pattern in targets.exclude:
        system_pattern, _, scope_pattern = pattern.rpartition(":")
        if scope_pattern == "*" and fnmatchcase(system, system_pattern or "*"):
            return False
    for pattern in targets.target or ("*",):
        system_pattern, _, scope_pattern = pattern.rpartition(":")
        names_declared_unit = not glob.has_magic(scope_pattern) and any(
            Targets((pattern,)).selects(*unit) for unit in declared_units
        )
        if fnmatchcase(system, system_pattern or "*") and not names_declared_unit:
            return True
    return False


def add_dependent_stages(stages: list[Stage], selection: Selection) -> list[Stage]:
    """Return ``stages``, and in full those whose deletions can hold theirs back, such as of clusters."""
    systems = {stage.system for stage in stages}
    stages_by_name = {stage.name: stage for stage in stages}
    for stage in selection.all_stages:
        provider = find_provider(stage.system)
        if provider.has_named_scopes and systems.intersection(provider.after):
            stages_by_name[stage.name] = stage
    return list(stages_by_name.values())


def discover(snapshot: PillarSnapshot, stage_names: Collection[str], targets: Targets) -> dict[str, str]:
    """
    Fill in ``snapshot.former_scopes`` for these stages, and return the error of each minion that did not say.

    No minion is asked while pillar has an error, since a scope could then be missing by accident.
    """
    if snapshot.unrendered_ids or not any(
        find_provider(system).has_named_scopes for system in snapshot.hosts_by_system
    ):
        return {}
    selection = select(snapshot, stage_names, [targets])
    declared_units = list_units(selection.all_stages)
    stages = [
        stage
        for stage in select_stages(selection.all_stages, stage_names)
        if find_provider(stage.system).has_named_scopes
        and _may_select_former(targets, stage.system, declared_units)
    ]
    stages = add_dependent_stages(stages, selection)
    hosts = sorted({host for stage in stages for host in stage.hosts} & snapshot.accepted_minions)
    if not hosts or selection.has_pillar_errors():
        return {}
    try:
        replies = salt_jobs.JobClient(snapshot.opts).run(hosts, "estate.recorded_scopes", Deadline(_TIMEOUT))
    except EstateError as error:
        log_failure(error)
        return dict.fromkeys(hosts, str(error))
    for stage in stages:
        for host in set(stage.hosts) & set(replies):
            recorded_scopes = map(str, replies[host].data.get(stage.system, ()))
            former_scopes = sorted(set(recorded_scopes) - set(stage.scopes[host]))
            if former_scopes:
                log.debug("%s has left the %s pillar of %s", former_scopes, stage.system, host)
                snapshot.former_scopes.setdefault(stage.system, {})[host] = former_scopes
    if snapshot.former_scopes:  # as in the apply, any pillar that does not render must hold back a removal
        snapshot.render_skipped_devices()
    return {host: reply.error for host, reply in replies.items() if reply.error}


def build_failed_rows(errors_by_host: Mapping[str, str], rows: Iterable[Row]) -> list[Row]:
    """
    Return a failed row for each host that ``discover`` could not ask, unless it has one in ``rows``.

    Without it, a host that lacks scopes in pillar would pass although it did not answer.
    """
    failed_hosts = {row.host for row in rows if row.status == "failed"}
    return [
        Row("estate", "", host, "failed", f"What has left its pillar is not known. {error}")
        for host, error in errors_by_host.items()
        if host not in failed_hosts
    ]
