"""Each host's version and health as the master's table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from ..core import jobs, pillars
from ..core.errors import InputError
from ..core.findings import count
from ..core.results import Report
from ..core.waiting import Deadline
from .config import Rollout
from .rollout import KEY


def _known(opts: Mapping[str, Any], pillar_id: str | None) -> list[str]:
    """Those in a wave, in its order, and then any other with the pillar."""
    settings = pillars.settings(opts, str(pillar_id or opts["id"]), KEY, Rollout)
    waves = settings.assign(jobs.expand(opts, "*", "glob"), KEY) if settings else {}
    named = [host for hosts in waves.values() for host in hosts]
    return list(dict.fromkeys([*named, *jobs.expand(opts, "deployd:env_id:*", "pillar")]))


def fleet(opts: Mapping[str, Any], target: Any, kind: str, pillar_id: str | None) -> Report:
    hosts = _known(opts, pillar_id) if target is None else jobs.expand(opts, target, kind)
    if not hosts:
        raise InputError(f"No minion matches {target}." if target else "No minion has pillar deployd.")
    results: dict[str, dict[str, Any]] = {}
    versions: Counter[str] = Counter()
    for host, (data, error) in jobs.Jobs(opts).run(hosts, "deployd.status", Deadline(180)).items():
        healthy = data.get("result") is True
        results[host] = {
            "result": healthy,
            "status": "healthy" if healthy else "unhealthy" if data else "unknown",
            **{key: data.get(key) for key in ("version", "pinned", "held", "last_tick")},
            "problems": data.get("problems", [error]),
        }
        version = f"on {data['version']}" if data.get("version") else "not installed" if data else "unknown"
        versions[version] += 1
    failed = [host for host, result in results.items() if not result["result"]]
    spread = ", ".join(f"{number} {version}" for version, number in versions.items())
    summary = f"{len(hosts) - len(failed)} of {count(len(hosts), 'host')} healthy; {spread}"
    return Report("failed" if failed else "ok", summary, results, failed)
