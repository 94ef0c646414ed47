"""Checks a system's health on a minion, and asks minions for it from the master."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

from saltext_estate.core.errors import EstateError, log_failure
from saltext_estate.core.output import progress
from saltext_estate.core.plan import diff
from saltext_estate.core.runtime import salt_jobs
from saltext_estate.core.runtime.pillar_loader import Pillar, require_rendered
from saltext_estate.core.waiting import Deadline

from .base import Health
from .discovery import find_provider
from .minion import Minion

log = logging.getLogger(__name__)

_API_TIMEOUT = 2  # seconds. A status should report an outage, not wait for its end.


def with_short_api_timeout(pillar: Pillar, key: str) -> Pillar:
    """Return a copy of a rendered pillar, in which the system under ``key`` soon gives up on its API."""
    return diff.deep_merge(require_rendered(pillar), {key: {"timeouts": {"api": _API_TIMEOUT}}})


def check_health(minion: Minion, system: Any) -> Health:
    """
    Return the health of ``system`` on this minion. An error becomes one of its ``problems``.

    What the check found before the error is kept, since an expired certificate may be the cause.
    """
    provider = find_provider(system)
    health = Health()
    try:
        provider.check_health(minion, health)
    except EstateError as error:
        log_failure(error)
        health.problems.append(str(error))
    log.debug("Health of %s: reachable=%s, %d problems", system, health.reachable, len(health.problems))
    return health


def ask_minions(opts: Mapping[str, Any], system: str, hosts: list[str], seconds: float) -> dict[str, Health]:
    """Run ``estate.health`` on minions."""
    try:
        if hosts and not progress.bus_is_up(opts):
            raise EstateError("The master is not running, so no minion was asked.")
        replies = salt_jobs.JobClient(opts).run(hosts, "estate.health", Deadline(seconds), system=system)
    except EstateError as failure:
        log_failure(failure)
        return {host: Health(reachable=None, problems=[str(failure)]) for host in hosts}
    health_by_host = {}
    for host, (data, error) in replies.items():
        if data:  # a minion with a later release may return more keys
            health_by_host[host] = Health(**{key: data[key] for key in vars(Health()) if key in data})
        else:
            health_by_host[host] = Health(reachable=error != salt_jobs.NO_ANSWER, problems=[error])
    return health_by_host
