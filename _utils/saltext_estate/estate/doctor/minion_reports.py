"""Asks the minions' doctors. Unlike the rest of this package, it needs the pack's dependencies."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import saltext_estate
from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.output import progress
from saltext_estate.core.runtime import salt_jobs
from saltext_estate.core.waiting import Deadline
from saltext_estate.estate.pillar_snapshot import PillarSnapshot
from saltext_estate.rancher import pillar as rancher

from . import findings, requirements
from .findings import Finding

_WAIT = 120  # seconds


class Estate:
    """Who needs what, by pillar."""

    def __init__(self, opts: Mapping[str, Any]) -> None:
        census = PillarSnapshot(opts)
        declared = {one: requirements.systems(pillar) for one, pillar in census.pillars.items()}
        self.systems = sorted({system for systems in declared.values() for system in systems})
        self.users = {one for one, systems in declared.items() if systems}
        self.unrendered = [one for one, pillar in census.pillars.items() if pillar.get("_errors")]
        self.logs_in = False  # the master itself, to a Nodegrid
        for one, pillar in census.pillars.items():
            if "nodegrid" in declared[one]:
                gateway = requirements.mapping(pillar, "nodegrid").get("gateway")
                self.users |= {str(gateway)} if gateway else set()
                self.logs_in |= not gateway and one not in census.accepted_minions
            with suppress(InputError):
                for cluster in rancher.load(pillar, None).clusters.values():
                    self.users |= {node.minion or name for name, node in cluster.nodes.items()}


def _lacks_pack(reply: salt_jobs.Reply) -> bool:
    """Salt says so only in words."""
    return "is not available" in reply.error or "__virtual__" in reply.error


def _judged(reply: salt_jobs.Reply) -> dict[str, Any]:
    if "findings" not in reply.data:
        if _lacks_pack(reply):
            problem = "The pack is missing here, or its library cannot be imported."
            advice = "Install it with salt-pip and restart the daemon, or run saltutil.sync_all."
            finding = Finding("error", "installed", problem, advice)
        else:
            last_line = reply.error.rpartition("\n")[2]  # of a traceback
            finding = Finding("error", "answer", last_line, "Check its daemon, its key and its log.")
        return findings.result([finding]) | {"version": None}
    found, version = [Finding(**one) for one in reply.data["findings"]], reply.data["version"]
    if version != saltext_estate.__version__:
        problem = f"It has saltext-estate {version}, and the master {saltext_estate.__version__}."
        found.append(Finding("error", "version", problem, "Give both the same release, and restart them."))
    return findings.result(found) | {"version": version}


def ask(opts: Mapping[str, Any], target: Any, kind: str, users: set[str] | None) -> dict[str, dict[str, Any]]:
    """``users`` must have the pack, and are asked by default. If they are not known, all minions count."""
    accepted = salt_jobs.expand_target(opts, "*", "glob")
    if target is None:
        minions = [one for one in accepted if users is None or one in users]
    elif not (minions := salt_jobs.expand_target(opts, target, kind)):
        raise InputError(f"No accepted minion matches {target}.")
    if minions and not progress.bus_is_up(opts):
        raise EstateError("The master is not running.")
    replies = salt_jobs.JobClient(opts).run(minions, "estate.doctor", Deadline(_WAIT))
    return {
        minion: _judged(reply)
        for minion, reply in replies.items()
        if users is None or minion in users or not _lacks_pack(reply)
    }
