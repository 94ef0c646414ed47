"""Assigns each host to a stage, and puts the stages in order. It does no I/O."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from graphlib import TopologicalSorter

from saltext_estate.core.config.diagnostics import Diagnostics, did_you_mean
from saltext_estate.core.errors import InputError
from saltext_estate.core.providers.discovery import all_providers
from saltext_estate.core.providers.stage import Stage

from .config import KEY, StageConfig


def _assign_hosts(
    system_stages: Mapping[str, StageConfig],
    hosts: list[str],
    unrendered_ids: Collection[str],
    system: str,
    diagnostics: Diagnostics,
) -> dict[str, str]:
    """Return the stage name of each host that one of this system's stages takes."""
    stage_by_host: dict[str, str] = {}
    for name, stage in system_stages.items():
        location = f"pillar {KEY}:stages:{name}:hosts"
        for pattern in stage.hosts or ():
            matching_hosts = [host for host in hosts if fnmatchcase(host, pattern)]
            if not matching_hosts and not any(fnmatchcase(host, pattern) for host in unrendered_ids):
                hint = did_you_mean(pattern, hosts)
                diagnostics.error(location, f"no host of {system} matches {pattern}.{hint}")
            for host in matching_hosts:
                if stage_by_host.setdefault(host, name) != name:
                    diagnostics.error(location, f"{host} is in the stage {stage_by_host[host]} too.")
    catch_all_stages = [name for name, stage in system_stages.items() if not stage.hosts]
    if not catch_all_stages:
        return stage_by_host
    if len(catch_all_stages) > 1:
        diagnostics.error(
            f"pillar {KEY}:stages:{catch_all_stages[1]}:hosts",
            f"needed, as {catch_all_stages[0]} takes all of {system}.",
        )
    return dict.fromkeys(hosts, catch_all_stages[0]) | stage_by_host


def arrange_stages(
    declared_stages: Mapping[str, StageConfig],
    hosts_by_system: Mapping[str, list[str]],
    unrendered_ids: Collection[str] = (),
) -> list[Stage]:
    """
    Return all stages with their hosts, each after the stages that it waits for.

    The hosts of a system that no declared stage takes get a default stage, after all the declared ones.
    A stage may name ``unrendered_ids``, whose systems are not known.
    """
    diagnostics = Diagnostics()
    stages: dict[str, Stage] = {}
    default_stage_names: dict[str, str] = {}  # by system
    for system in all_providers():
        hosts = hosts_by_system.get(system, [])
        system_stages = {
            name: stage for name, stage in declared_stages.items() if (stage.system or name) == system
        }
        stage_by_host = _assign_hosts(system_stages, hosts, unrendered_ids, system, diagnostics)
        for name, stage in system_stages.items():
            stage_hosts = sorted(host for host in stage_by_host if stage_by_host[host] == name)
            stages[name] = Stage(name, system, stage_hosts, stage.after, stage.pillar_id, stage.accept_keys)
        unassigned_hosts = [host for host in hosts if host not in stage_by_host]
        if unassigned_hosts:
            name = f"{system}+others" if system in declared_stages else system
            default_stage_names[system] = name
            stages[name] = Stage(name, system, unassigned_hosts, list(declared_stages))
    for system, name in default_stage_names.items():
        earlier_systems = all_providers()[system].after
        stages[name].after += [
            default_stage_names[other] for other in earlier_systems if other in default_stage_names
        ]
    diagnostics.raise_errors()
    dependencies = {name: stages[name].after for name in (*declared_stages, *default_stage_names.values())}
    return [stages[name] for name in TopologicalSorter(dependencies).static_order()]


def _hint_for_unknown_stage(name: str, stages: list[Stage]) -> str:
    """Return what to type instead. Other runners take a target first, so ``name`` is often a host."""
    stages_of_host = [stage.name for stage in stages if any(fnmatchcase(host, name) for host in stage.hosts)]
    if stages_of_host:
        return f" This takes stages, not hosts. Give target={name}, or stages={','.join(stages_of_host)}"
    if name.endswith(".json"):
        return f" For a file, use estate.plan save={name} or estate.apply plan={name}"
    stage_names = [stage.name for stage in stages]
    return did_you_mean(name, stage_names) or f" There are {', '.join(stage_names)}."


def select_stages(stages: list[Stage], names: Collection[str]) -> list[Stage]:
    """
    Return copies of the named stages, or of all if ``names`` is empty.

    They keep their order: if C is after B and B after A, and only A and C are selected, C is after A.
    """
    stage_names = [stage.name for stage in stages]
    for name in names:
        if name not in stage_names:
            raise InputError(f"stages: there is no stage {name}.{_hint_for_unknown_stage(name, stages)}")
    if not names:
        return [dataclasses.replace(stage) for stage in stages]
    selected_predecessors: dict[str, list[str]] = {}
    for stage in stages:
        predecessors = []
        for earlier in stage.after:
            predecessors += [earlier] if earlier in names else selected_predecessors[earlier]
        selected_predecessors[stage.name] = list(dict.fromkeys(predecessors))
    return [
        dataclasses.replace(stage, after=selected_predecessors[stage.name])
        for stage in stages
        if stage.name in names
    ]
