"""``salt-run deployd.fleet``: collects the version and health of each host."""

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

from .runner import ROLLOUT_KEY

_STATUS_TIMEOUT = 180  # seconds


def _default_hosts(opts: Mapping[str, Any], pillar_id: str | None) -> list[str]:
    """Return the hosts of the waves in their order, and then any other minion with pillar ``deployd``."""
    settings = pillar_loader.load_runner_settings(opts, str(pillar_id or opts["id"]), ROLLOUT_KEY, Rollout)
    waves = settings.assign_hosts(salt_jobs.expand_target(opts, "*", "glob"), ROLLOUT_KEY) if settings else {}
    wave_hosts = [host for hosts in waves.values() for host in hosts]
    return list(dict.fromkeys([*wave_hosts, *salt_jobs.expand_target(opts, "deployd:env_id:*", "pillar")]))


def _describe_version(status: Mapping[str, Any]) -> str:
    if status.get("version"):
        return f"on {status['version']}"
    return "not installed" if status else "unknown"


def report_fleet(opts: Mapping[str, Any], target: Any, target_type: str, pillar_id: str | None) -> Report:
    """Run ``deployd.status`` on the targeted hosts, or on all, and return a row for each."""
    if target is None:
        hosts = _default_hosts(opts, pillar_id)
    else:
        hosts = salt_jobs.expand_target(opts, target, target_type)
    if not hosts:
        raise InputError(f"No minion matches {target}." if target else "No minion has pillar deployd.")
    replies = salt_jobs.JobClient(opts).run(hosts, "deployd.status", Deadline(_STATUS_TIMEOUT))
    results: dict[str, dict[str, Any]] = {}
    version_counts: Counter[str] = Counter()
    for host, (status, error) in replies.items():
        is_healthy = status.get("result") is True
        results[host] = {
            "result": is_healthy,
            "status": "healthy" if is_healthy else "unhealthy" if status else "unknown",
            **{key: status.get(key) for key in ("version", "pinned", "held", "last_tick")},
            "problems": status.get("problems", [error]),
        }
        version_counts[_describe_version(status)] += 1
    failed = [host for host, result in results.items() if not result["result"]]
    versions = ", ".join(f"{count} {version}" for version, count in version_counts.items())
    summary = f"{len(hosts) - len(failed)} of {format_count(len(hosts), 'host')} healthy; {versions}"
    return Report("failed" if failed else "ok", summary, results, failed)
