"""``salt-run estate.forget``: stops managing things, and leaves them as they are."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.errors import InputError
from saltext_estate.core.output import change_log
from saltext_estate.core.output.results import Report
from saltext_estate.core.plan import removals
from saltext_estate.core.plan.changes import Action, Address, Change, describe_change
from saltext_estate.core.plan.result import Result
from saltext_estate.core.providers.discovery import all_providers, find_provider
from saltext_estate.core.providers.stage_run import StageRun
from saltext_estate.estate.pillar_snapshot import PillarSnapshot
from saltext_estate.estate.rows import Row, build_report, build_row
from saltext_estate.estate.selection import Selection, run_checked, select
from saltext_estate.estate.stage_claims import claim_hosts, claim_stages
from saltext_estate.estate.targets import Targets

from . import former_scopes, managed_hosts


def _parse_patterns(value: Any) -> list[str]:
    """Return one pattern, or a list of them. Text is not split at commas, which a name may hold."""
    patterns = list(map(validation.parse_text, value if isinstance(value, list) else [value]))
    if not patterns or not all(":" in pattern for pattern in patterns):
        raise ValueError(
            "need SYSTEM:SCOPE:KIND:NAME as a plan shows it, or SYSTEM:SCOPE for all of a scope."
        )
    return patterns


def run_forget(opts: Mapping[str, Any], address: Any, test: Any) -> Report:
    """Drop from the records whatever ``address`` matches. It is an error if that is nothing."""
    patterns = validation.parse_argument("address", _parse_patterns, address)
    dry_run = validation.parse_argument("test", validation.parse_flag, test)
    targets = Targets(tuple(":".join(pattern.split(":")[:2]) for pattern in patterns))
    snapshot = PillarSnapshot(opts)
    errors_by_host: dict[str, str] = {}

    def make_selection() -> Selection:
        errors_by_host.update(former_scopes.discover(snapshot, [], targets))
        return select(snapshot, [], [targets])

    def forget(selection: Selection, pillar_rows: list[Row]) -> Report:
        rows = [
            *_forget_in_stages(selection, patterns, dry_run),
            *_forget_hosts(selection, patterns, dry_run),
        ]
        rows = [row for row in rows if row.status != "unchanged"]
        rows += former_scopes.build_failed_rows(errors_by_host, rows)
        if not rows:
            raise InputError(f"address: nothing on record matches {format_names(patterns)}. See estate.plan.")
        return build_report([*pillar_rows, *rows], dry_run)

    return run_checked(snapshot, make_selection, forget)


def _forget_in_stages(selection: Selection, patterns: list[str], dry_run: bool) -> list[Row]:
    rows = []
    with ExitStack() as stack:
        if not dry_run:  # a running apply would write back what it has read of a record
            stack.enter_context(claim_stages(selection.stages, selection.snapshot, "estate.forget"))
            stack.enter_context(claim_hosts(selection.stages, selection.snapshot, "estate.forget"))
        for stage in selection.stages:
            work = partial(find_provider(stage.system).forget, patterns=patterns)
            for host, results in StageRun(stage, selection.snapshot, dry_run).execute(work).items():
                rows.append(build_row(stage.system, stage.name, host, results, dry_run))
    return rows


def _forget_hosts(selection: Selection, patterns: list[str], dry_run: bool) -> list[Row]:
    """End the notes about the hosts that are no longer managed, and that a pattern matches as a whole."""
    addresses = [
        Address(system, host, "host", host) for system, host in managed_hosts.find_unmanaged(selection)
    ]
    addresses = [address for address in addresses if removals.matches(address, patterns)]
    if addresses and not dry_run:
        for address in addresses:
            if address.system in all_providers():  # its package may have been uninstalled
                find_provider(address.system).forget_host(selection.snapshot.opts, address.scope)
        managed_hosts.forget(selection.snapshot.opts, [address[:2] for address in addresses])
    rows = []
    for address in addresses:
        change = Change(address, Action.FORGET, {"": describe_change("managed", "left as it is")})
        if not dry_run:
            change_log.append(change_log.MADE, {address.unit: change_log.from_changes([change])})
        rows.append(
            build_row(address.system, "", address.scope, {address.scope: Result("", [change])}, dry_run)
        )
    return rows
