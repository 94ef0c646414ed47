"""Checks the pillar of a runner's target on the master alone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import salt.utils.minions

from saltext_estate.core.config.diagnostics import Diagnostics, format_count
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime import pillar_loader
from saltext_estate.core.runtime.salt_jobs import expand_target
from saltext_estate.estate.pillar_snapshot import PillarSnapshot
from saltext_estate.nodegrid.fleet.targeting import DeviceCatalog

from . import node_vms
from .validate import validate_pillar


def render_minion_pillar(opts: Mapping[str, Any], minion: str) -> pillar_loader.Pillar:
    _, grains, _ = salt.utils.minions.get_minion_data(minion, dict(opts))
    return pillar_loader.render_pillar({**opts, "file_client": "local"}, grains or {"id": minion}, minion)


def fleet_pillars(
    opts: Mapping[str, Any], target: str | list[str], kind: str
) -> dict[str, pillar_loader.Pillar]:
    """Of the Nodegrids that match. They need no key, so Salt's own matching does not know them."""
    devices = DeviceCatalog(opts)
    return {device: devices.get_pillar(device) for device in devices.match_target(target, kind)}


def _check_deletions(
    opts: Mapping[str, Any],
    targeted: Mapping[str, pillar_loader.Pillar],
    results: Mapping[str, dict[str, Any]],
) -> None:
    """Add an error to ``results`` for each VM to delete that any minion, targeted or not, has as a node."""
    deleting = [minion for minion, pillar in targeted.items() if node_vms.deletes_any(pillar)]
    if not deleting:
        return
    all_pillars = {**PillarSnapshot(opts).pillars, **targeted}
    for minion in deleting:
        findings = Diagnostics(results[minion]["errors"])
        node_vms.check_across_minions(all_pillars, minion, findings)
        results[minion]["result"] = not findings.errors


def validate_target(opts: Mapping[str, Any], target: str | list[str], kind: str) -> Report:
    found = fleet_pillars(opts, target, kind)
    found |= {
        minion: render_minion_pillar(opts, minion)
        for minion in expand_target(opts, target, kind)
        if minion not in found
    }
    results = {minion: validate_pillar(found[minion], None) for minion in sorted(found)}
    _check_deletions(opts, found, results)
    failed = [minion for minion, result in results.items() if not result["result"]]
    if not results:
        return Report("failed", f"no accepted minion matches {target}", results, failed)
    if failed:
        summary = f"the pillar of {len(failed)} of {format_count(len(results), 'minion')} has errors"
        return Report("failed", summary, results, failed)
    idle = sum(not result["systems"] for result in results.values())
    note = f"; {idle} with no system of this pack" if idle else ""
    return Report(
        "ok", f"the pillar of {format_count(len(results), 'minion')} is valid{note}", results, failed
    )
