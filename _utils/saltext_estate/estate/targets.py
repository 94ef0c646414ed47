"""Checks the pillar of a runner's target on the master alone."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import salt.utils.minions

from ..core import pillars
from ..core.findings import Findings, count
from ..core.jobs import expand
from ..core.results import Report
from ..nodegrid.fleet.devices import Devices
from . import node_vms
from .census import Census
from .validate import validate


def pillar_of(opts: Mapping[str, Any], minion: str) -> pillars.Pillar:
    _, grains, _ = salt.utils.minions.get_minion_data(minion, dict(opts))
    return pillars.render({**opts, "file_client": "local"}, grains or {"id": minion}, minion)


def fleet_pillars(opts: Mapping[str, Any], target: str | list[str], kind: str) -> dict[str, pillars.Pillar]:
    """Of the Nodegrids that match. They need no key, so Salt's own matching does not know them."""
    devices = Devices(opts)
    return {device: devices.pillar(device) for device in devices.matching(target, kind)}


def _check_deletions(
    opts: Mapping[str, Any], targeted: Mapping[str, pillars.Pillar], results: Mapping[str, dict[str, Any]]
) -> None:
    """Add an error to ``results`` for each VM to delete that any minion, targeted or not, has as a node."""
    deleting = [minion for minion, pillar in targeted.items() if node_vms.deletes_any(pillar)]
    if not deleting:
        return
    all_pillars = {**Census(opts).pillars, **targeted}
    for minion in deleting:
        findings = Findings(results[minion]["errors"])
        node_vms.check_across_minions(all_pillars, minion, findings)
        results[minion]["result"] = not findings.errors


def validate_all(opts: Mapping[str, Any], target: str | list[str], kind: str) -> Report:
    found = fleet_pillars(opts, target, kind)
    found |= {minion: pillar_of(opts, minion) for minion in expand(opts, target, kind) if minion not in found}
    results = {minion: validate(found[minion], None) for minion in sorted(found)}
    _check_deletions(opts, found, results)
    failed = [minion for minion, result in results.items() if not result["result"]]
    if not results:
        return Report("failed", f"no accepted minion matches {target}", results, failed)
    if failed:
        summary = f"the pillar of {len(failed)} of {count(len(results), 'minion')} has errors"
        return Report("failed", summary, results, failed)
    idle = sum(not result["systems"] for result in results.values())
    note = f"; {idle} with no system of this pack" if idle else ""
    return Report("ok", f"the pillar of {count(len(results), 'minion')} is valid{note}", results, failed)
