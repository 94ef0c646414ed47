"""
Finds out from pillar what the master and the minions need, and runs ``estate.doctor`` on the minions.

Unlike the rest of this package, this module needs the pack's dependencies.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

import saltext_estate
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.notifications import notifier
from saltext_estate.core.output import progress
from saltext_estate.core.providers.base import get_mapping
from saltext_estate.core.providers.discovery import all_providers
from saltext_estate.core.runtime import salt_jobs
from saltext_estate.core.waiting import Deadline
from saltext_estate.estate.pillar_snapshot import PillarSnapshot

from . import requirements
from .findings import Finding, build_host_result

log = logging.getLogger(__name__)

_DOCTOR_TIMEOUT = 120  # seconds


class PackUsage:
    """Which systems the estate's pillar declares, and which hosts therefore need the pack."""

    def __init__(self, opts: Mapping[str, Any]) -> None:
        snapshot = PillarSnapshot(opts)
        pillars = snapshot.pillars
        systems_by_host = {host: requirements.systems_in_pillar(pillar) for host, pillar in pillars.items()}
        self.systems = sorted({system for systems in systems_by_host.values() for system in systems})
        self.hosts_needing_pack = {host for host, systems in systems_by_host.items() if systems}
        self.hosts_with_broken_pillar = [host for host, pillar in pillars.items() if pillar.get("_errors")]
        self.master_needs_ssh = False  # true if the master itself logs in to any Nodegrid
        for host, pillar in pillars.items():
            for system, provider in all_providers().items():
                if system in systems_by_host[host]:
                    self.hosts_needing_pack.update(provider.other_minions(pillar))
            is_reached_by_master = host not in snapshot.accepted_minions and not get_mapping(
                pillar, "nodegrid"
            ).get("gateway")
            self.master_needs_ssh |= "nodegrid" in systems_by_host[host] and is_reached_by_master


def check_notifications(opts: Mapping[str, Any]) -> list[Finding]:
    """Check that the master can send what ``estate:notify`` asks for. Nothing is sent."""
    pillar = notifier.render_master_pillar(opts)
    if not notifier.is_configured(pillar):
        return []
    return list(requirements.check_extra("notify")) or [
        Finding("error", "notify", problem, "Until that is corrected, its messages are lost.")
        for problem in notifier.send(opts, pillar, None)
    ]


def _lacks_pack(reply: salt_jobs.Reply) -> bool:
    """Salt reports a missing function only in the text of its error."""
    return "is not available" in reply.error or "__virtual__" in reply.error


def result_from_reply(reply: salt_jobs.Reply) -> dict[str, Any]:
    """Return a minion's result, with an error added if it gave no findings or has another release."""
    if "findings" not in reply.data:
        if _lacks_pack(reply):
            problem = "The pack is missing here, or its library cannot be imported."
            advice = "Install it with salt-pip and restart the daemon, or run saltutil.sync_all."
            finding = Finding("error", "installed", problem, advice)
        else:
            last_line = reply.error.rpartition("\n")[2]  # the error may be a traceback
            finding = Finding("error", "answer", last_line, "Check its daemon, its key and its log.")
        return build_host_result([finding]) | {"version": None}
    findings = [Finding(**fields) for fields in reply.data["findings"]]
    version = reply.data["version"]
    if version != saltext_estate.__version__:
        problem = f"It has saltext-estate {version}, and the master {saltext_estate.__version__}."
        findings.append(Finding("error", "version", problem, "Give both the same release, and restart them."))
    return build_host_result(findings) | {"version": version}


def collect_results(
    opts: Mapping[str, Any], target: Any, target_type: str, hosts_needing_pack: set[str] | None
) -> dict[str, dict[str, Any]]:
    """
    Run the doctor on the targeted minions, or else on those that need the pack, and return their results.

    A targeted minion that neither has nor needs the pack is left out. If ``hosts_needing_pack`` is None,
    because pillar could not be read, every minion counts as needing it.
    """

    def needs_pack(minion: str) -> bool:
        return hosts_needing_pack is None or minion in hosts_needing_pack

    if target is None:
        minions = list(filter(needs_pack, salt_jobs.expand_target(opts, "*", "glob")))
    else:
        minions = salt_jobs.expand_target(opts, target, target_type)
        if not minions:
            raise InputError(f"No accepted minion matches {target}.")
    if minions and not progress.bus_is_up(opts):
        raise EstateError("The master is not running.")
    log.debug("Running the doctor on %s", minions)
    replies = salt_jobs.JobClient(opts).run(minions, "estate.doctor", Deadline(_DOCTOR_TIMEOUT))
    return {
        minion: result_from_reply(reply)
        for minion, reply in replies.items()
        if needs_pack(minion) or not _lacks_pack(reply)
    }
