"""Names what is wrong with a host, and how to mend it. Changes nothing."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import InputError
from saltext_estate.core.host import systemd

from . import pillar
from .agent import bootstrap_grant, identity
from .agent import service as running
from .config import Agent
from .host import Host
from .package import dpkg

# What was checked, what is wrong, and the remedy.
Problem = tuple[str, str, str]

_APPLY = "Run state.apply deployd"
_APPLY_OR_ROLL_OUT = f"{_APPLY}, or the rollout if the host is in a wave."
_NEW_GRANT = "Run salt-run deployd.rollout, or put a new grant in deployd:bootstrap_grant and apply."


def examine(host: Host) -> dict[str, Any]:
    findings = Diagnostics()
    pillar.check(host.pillar, findings, host.resolve)
    problems = [("pillar", error, "Correct the pillar.") for error in findings.errors]
    try:
        problems += _host(host.running_agent())
    except InputError:
        if not problems:
            raise
    return {
        "result": not problems,
        "problems": [dict(zip(("check", "problem", "fix"), problem, strict=True)) for problem in problems],
        "warnings": findings.warnings,
    }


def _host(agent: Agent) -> Iterator[Problem]:
    if reason := identity.why_not_enrolled(agent):
        yield "identity", reason, "Enrol the host. This pack does not."
    version, whole = dpkg.installed(agent.package)
    if not whole:
        state = "only half installed" if version else "not installed"
        yield "package", f"{agent.package} is {state}.", _APPLY_OR_ROLL_OUT
        return
    if not reason and not identity.is_readable(agent):
        cause = "The tunneler drops the ACL when it replaces the file, and chmod masks it."
        yield "identity", f"{agent.user} cannot read {agent.identity}. {cause}", f"{_APPLY}."
    yield from _port(agent)
    yield from _grant(agent)
    yield from _units(agent)
    if complaint := running.ask(agent)[1]:
        yield "status", complaint, "Mend anything above, or read deployd.logs."


def _port(agent: Agent) -> Iterator[Problem]:
    if (content := running.written_config(agent)) is None:
        yield "config", f"{agent.config_file} is missing, or is not YAML.", f"{_APPLY}."
        return
    if agent.misses_intercept(*pillar.transport_and_port(content)):
        problem = f"{agent.config_file} has the wrong tenancy port: {pillar.PORT_HINT}"
        yield "port", problem, f"Set deployd:tenancy:port to 443. {_APPLY_OR_ROLL_OUT}"


def _grant(agent: Agent) -> Iterator[Problem]:
    age = bootstrap_grant.age(agent)
    if age is None and not agent.has_token:
        yield "grant", "The host has neither a token nor a grant.", _NEW_GRANT
    elif (
        age is not None and age > agent.grant_lifetime and (agent.agent_deletes_grant or not agent.has_token)
    ):
        problem = f"The grant expired unused: it was delivered {age / 60:.0f} minutes ago."
        yield "grant", problem, f"Delete {agent.grant_file}." if agent.has_token else _NEW_GRANT


def _units(agent: Agent) -> Iterator[Problem]:
    tick, timer, proxy = systemd.unit_properties(agent.tick_unit, agent.timer_unit, agent.proxy_unit)
    for check, unit in {"timer": timer, **({"proxy": proxy} if running.needs_proxy(agent) else {})}.items():
        if unit["ActiveState"] != "active":
            yield check, f"{unit['Id']} is off.", f"{_APPLY}."
        elif unit["UnitFileState"] == "disabled":
            yield check, f"{unit['Id']} will be off after a reboot.", f"{_APPLY}."
    if tick["ActiveState"] == "failed":
        yield (
            "tick",
            f"The last tick failed:\n{running.last_words(agent)}",
            "Mend that, then run deployd.tick.",
        )
