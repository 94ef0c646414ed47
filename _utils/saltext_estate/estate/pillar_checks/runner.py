"""``salt-run estate.validate``: checks the pillar of a target on the master, without contacting a minion."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import salt.utils.minions

from saltext_estate.core.config.diagnostics import Diagnostics, format_count
from saltext_estate.core.output.results import Report
from saltext_estate.core.providers.discovery import all_providers
from saltext_estate.core.runtime.pillar_loader import Pillar, render_pillar
from saltext_estate.core.runtime.salt_jobs import expand_target
from saltext_estate.estate.pillar_snapshot import PillarSnapshot
from saltext_estate.nodegrid.fleet.catalog import DeviceCatalog
from saltext_estate.nodegrid.fleet.targeting import TargetMatcher

from .validate import validate_pillar


def render_minion_pillar(opts: Mapping[str, Any], minion: str) -> Pillar:
    """Render a minion's pillar on the master, with the grains that the master has cached for it."""
    _, grains, _ = salt.utils.minions.get_minion_data(minion, dict(opts))
    return render_pillar({**opts, "file_client": "local"}, grains or {"id": minion}, minion)


def _render_target(opts: Mapping[str, Any], target: str | list[str], target_type: str) -> dict[str, Pillar]:
    """Return each matching id's pillar. Nodegrids need no key, so Salt's own matching would miss them."""
    devices = DeviceCatalog(opts)
    pillars = {
        device: devices.get_pillar(device)
        for device in TargetMatcher(devices).match_target(target, target_type)
    }
    for minion in expand_target(opts, target, target_type):
        if minion not in pillars:
            pillars[minion] = render_minion_pillar(opts, minion)
    return pillars


def _check_across_hosts(
    opts: Mapping[str, Any], target_pillars: Mapping[str, Pillar], results: Mapping[str, dict[str, Any]]
) -> None:
    """Add an error to ``results`` for each named scope that conflicts with any minion's pillar."""
    checks = [
        (minion, provider)
        for minion, pillar in target_pillars.items()
        for provider in all_providers().values()
        if provider.has_named_scopes and provider.applies(pillar)
    ]
    if not checks:
        return
    snapshot = PillarSnapshot(opts)
    snapshot.pillars |= target_pillars
    for minion, provider in checks:
        diagnostics = Diagnostics(results[minion]["errors"])
        provider.validate_across_hosts(minion, snapshot, diagnostics)
        results[minion]["result"] = not diagnostics.errors


def _check_runner_settings(opts: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return a result for the master's id, whose pillar the runners read, if that has errors."""
    result = validate_pillar(render_minion_pillar(opts, opts["id"]), None)
    return {opts["id"]: result} if result["errors"] else {}


def validate_target(opts: Mapping[str, Any], target: str | list[str], target_type: str) -> Report:
    """Check the pillar of each id that matches, and return its errors, warnings and systems."""
    pillars = _render_target(opts, target, target_type)
    results = {minion: validate_pillar(pillars[minion], None) for minion in sorted(pillars)}
    _check_across_hosts(opts, pillars, results)
    if (target, target_type) == ("*", "glob") and opts["id"] not in results:
        results |= _check_runner_settings(opts)
    failed = [minion for minion, result in results.items() if not result["result"]]
    if not results:
        return Report("failed", f"no accepted minion matches {target}", results, failed)
    minion_count = format_count(len(results), "minion")
    if failed:
        return Report("failed", f"the pillar of {len(failed)} of {minion_count} has errors", results, failed)
    unmanaged_count = sum(not result["systems"] for result in results.values())
    note = f"; {unmanaged_count} with no system of this pack" if unmanaged_count else ""
    return Report("ok", f"the pillar of {minion_count} is valid{note}", results, failed)
