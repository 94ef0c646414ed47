"""Shares the hosts out among the stages, and puts those in order. Pure."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from graphlib import TopologicalSorter
from typing import NamedTuple

from saltext_estate.core.config.diagnostics import Diagnostics, did_you_mean
from saltext_estate.core.errors import InputError

from .config import DEFAULT_ORDER, KEY, StageConfig


class Stage(NamedTuple):
    name: str
    system: str
    hosts: list[str]
    after: list[str]
    settings: StageConfig = StageConfig()


def _share(
    own: Mapping[str, StageConfig], hosts: list[str], system: str, findings: Diagnostics
) -> dict[str, str]:
    """The stage of each host that ``own``, the stages of one system, take."""
    place: dict[str, str] = {}
    for name, stage in own.items():
        where = f"pillar {KEY}:stages:{name}:hosts"
        for pattern in stage.hosts or ():
            if not (matching := [host for host in hosts if fnmatchcase(host, pattern)]):
                findings.error(where, f"no host of {system} matches {pattern}.{did_you_mean(pattern, hosts)}")
            for host in matching:
                if place.setdefault(host, name) != name:
                    findings.error(where, f"{host} is in the stage {place[host]} too.")
    rest = [name for name, stage in own.items() if not stage.hosts]
    if len(rest) > 1:
        findings.error(f"pillar {KEY}:stages:{rest[1]}:hosts", f"needed, as {rest[0]} takes all of {system}.")
    return dict.fromkeys(hosts, rest[0]) | place if rest else place


def arrange_stages(declared: Mapping[str, StageConfig], hosts: Mapping[str, list[str]]) -> list[Stage]:
    """``hosts`` are by system. Each stage stands after all that it waits for."""
    findings, stages = Diagnostics(), dict[str, Stage]()
    leftovers: dict[str, str] = {}  # the name of the stage that takes them, by system
    for system, usual in DEFAULT_ORDER.items():
        own = {name: stage for name, stage in declared.items() if (stage.system or name) == system}
        place = _share(own, hosts.get(system, []), system, findings)
        for name, stage in own.items():
            taken = sorted(host for host in place if place[host] == name)
            stages[name] = Stage(name, system, taken, stage.after, stage)
        if left := [host for host in hosts.get(system, ()) if host not in place]:
            name = leftovers[system] = system if system not in declared else f"{system}+others"
            after = [*declared, *(leftovers[other] for other in usual if other in leftovers)]
            stages[name] = Stage(name, system, left, after)
    findings.raise_errors()
    order = TopologicalSorter({name: stages[name].after for name in (*declared, *leftovers.values())})
    return [stages[name] for name in order.static_order()]


def _instead(name: str, stages: list[Stage]) -> str:
    """Other runners take a target first, so a host is often given where a stage belongs."""
    known = [stage.name for stage in stages]
    if own := [stage.name for stage in stages if any(fnmatchcase(host, name) for host in stage.hosts)]:
        return f" This takes stages, not hosts. {name} is in stages={','.join(own)}"
    if name.endswith(".json"):
        return f" For a file, use estate.plan save={name} or estate.apply plan={name}"
    return did_you_mean(name, known) or f" There are {', '.join(known)}."


def select_stages(stages: list[Stage], names: Collection[str]) -> list[Stage]:
    """With no names, all. Those that are chosen keep their order, also through a stage that is not."""
    known = [stage.name for stage in stages]
    for name in (name for name in names if name not in known):
        raise InputError(f"stages: there is no stage {name}.{_instead(name, stages)}")
    if not names:
        return stages
    before: dict[str, list[str]] = {}
    for stage in stages:
        waits = [one for other in stage.after for one in ([other] if other in names else before[other])]
        before[stage.name] = list(dict.fromkeys(waits))
    return [stage._replace(after=before[stage.name]) for stage in stages if stage.name in names]
