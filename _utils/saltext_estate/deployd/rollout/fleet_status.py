"""Each host's version and health as the master's table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from saltext_estate.core.config.diagnostics import format_count
from saltext_estate.core.errors import InputError
from saltext_estate.core.output.results import Report
from saltext_estate.core.runtime import pillar_loader, salt_jobs
from saltext_estate.core.waiting import Deadline
from saltext_estate.deployd.config import Rollout

from .runner import KEY


def _known(opts: Mapping[str, Any], pillar_id: str | None) -> list[str]:
    """Those in a wave, in its order, and then any other with the pillar."""
    settings = pillar_loader.load_runner_settings(opts, str(pillar_id or opts["id"]), KEY, Rollout)
    waves = settings.assign_hosts(salt_jobs.expand_target(opts, "*", "glob"), KEY) if settings else {}
    named = [host for hosts in waves.values() for host in hosts]
    return list(dict.fromkeys([*named, *salt_jobs.expand_target(opts, "deployd:env_id:*", "pillar")]))


def fleet(opts: Mapping[str, Any], target: Any, kind: str, pillar_id: str | None) -> Report:
    hosts = _known(opts, pillar_id) if target is None else salt_jobs.expand_target(opts, target, kind)
    if not hosts:
        raise InputError(f"No minion matches {target}." if target else "No minion has pillar deployd.")
    results: dict[str, dict[str, Any]] = {}
    versions: Counter[str] = Counter()
    for host, (data, error) in salt_jobs.JobClient(opts).run(hosts, "deployd.status", Deadline(180)).items():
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
    summary = f"{len(hosts) - len(failed)} of {format_count(len(hosts), 'host')} healthy; {spread}"
    return Report("failed" if failed else "ok", summary, results, failed)
