"""Which minions a runner's target means, and their pillar, worked out on the master alone."""

from __future__ import annotations

import glob
from collections.abc import Mapping
from typing import Any

import salt.utils.minions

from ..core.findings import count
from ..core.results import Status
from .validate import Pillar, compile_pillar, validate


def expand(opts: Mapping[str, Any], target: str | list[str], kind: str) -> list[str]:
    """Ids that are spelt out count even without an accepted key, so pillar can be checked first."""
    if kind == "list" or isinstance(target, list):
        return sorted(map(str, target if isinstance(target, list) else str(target).split(",")))
    if kind == "glob" and not glob.has_magic(str(target)):
        return [str(target)]
    found = salt.utils.minions.CkMinions(dict(opts)).check_minions(target, kind, greedy=False)
    return sorted(found["minions"])


def pillar_of(opts: Mapping[str, Any], minion: str) -> Pillar:
    _, grains, _ = salt.utils.minions.get_minion_data(minion, dict(opts))
    return compile_pillar({**opts, "file_client": "local"}, grains or {"id": minion}, minion)


def validate_all(
    opts: Mapping[str, Any], target: str | list[str], kind: str
) -> tuple[Status, str, dict[str, Any], list[str]]:
    results = {minion: validate(pillar_of(opts, minion), None) for minion in expand(opts, target, kind)}
    failed = [minion for minion, result in results.items() if not result["result"]]
    if not results:
        return "failed", f"no accepted minion matches {target}", results, failed
    if failed:
        return (
            "failed",
            f"the pillar of {len(failed)} of {count(len(results), 'minion')} has errors",
            results,
            failed,
        )
    idle = sum(not result["systems"] for result in results.values())
    note = f"; {idle} with no system of this pack" if idle else ""
    return "ok", f"the pillar of {count(len(results), 'minion')} is valid{note}", results, failed
