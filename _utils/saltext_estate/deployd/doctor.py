"""``deployd.doctor``: finds what is wrong with a host, and says how to fix it. It changes nothing."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from saltext_estate.core.config.diagnostics import Diagnostics
from saltext_estate.core.errors import InputError, log_failure
from saltext_estate.core.host import systemd

from . import pillar
from .agent import bootstrap_grant, identity, service
from .config import AgentSettings
from .host import Host
from .package import dpkg

_APPLY = "Run state.apply deployd."
_APPLY_OR_ROLL_OUT = "Run state.apply deployd, or the rollout if the host is in a wave."
_GET_NEW_GRANT = "Run salt-run deployd.rollout, or put a new grant in deployd:bootstrap_grant and apply."


class Problem(NamedTuple):
    """What was checked, what is wrong, and how to fix it. The field names are keys of the return."""

    check: str
    problem: str
    fix: str


def diagnose(host: Host) -> dict[str, Any]:
    """Return the problems of the host's pillar and of its agent, and pillar's warnings."""
    diagnostics = Diagnostics()
    pillar.check(host.pillar, diagnostics, host.resolve_sdb)
    problems = [Problem("pillar", message, "Correct the pillar.") for message in diagnostics.errors]
    try:
        problems += _check_agent(host.agent_settings())
    except InputError as error:
        if not problems:
            raise
        log_failure(error)
    return {
        "result": not problems,
        "problems": [problem._asdict() for problem in problems],
        "warnings": diagnostics.warnings,
    }


def _check_agent(agent: AgentSettings) -> Iterator[Problem]:
    enrolment_problem = identity.enrolment_problem(agent)
    if enrolment_problem:
        yield Problem("identity", enrolment_problem, "Enrol the host. This pack does not do that.")
    installed = dpkg.query_installed(agent.package)
    if not installed.is_complete:
        state = "only half installed" if installed.version else "not installed"
        yield Problem("package", f"{agent.package} is {state}.", _APPLY_OR_ROLL_OUT)
        return
    if not enrolment_problem and not identity.is_readable(agent):
        cause = "The tunneler drops the ACL when it replaces the file, and chmod masks it."
        yield Problem("identity", f"{agent.user} cannot read {agent.identity}. {cause}", _APPLY)
    yield from _check_config_file(agent)
    yield from _check_grant(agent)
    yield from _check_units(agent)
    status_problem = service.run_status_command(agent).problem
    if status_problem:
        yield Problem("status", status_problem, "Fix any problem above, or read deployd.logs.")


def _check_config_file(agent: AgentSettings) -> Iterator[Problem]:
    config_data = service.read_config_file(agent)
    if config_data is None:
        yield Problem("config", f"{agent.config_file} is missing, or is not YAML.", _APPLY)
    elif agent.is_wrong_tenancy_port(*pillar.transport_and_port(config_data)):
        problem = f"{agent.config_file} has the wrong tenancy port: {pillar.PORT_HINT}"
        yield Problem("port", problem, f"Set deployd:tenancy:port to 443. {_APPLY_OR_ROLL_OUT}")


def _check_grant(agent: AgentSettings) -> Iterator[Problem]:
    age = bootstrap_grant.age_in_seconds(agent)
    if age is None:
        if not agent.has_token:
            yield Problem("grant", "The host has neither a token nor a grant.", _GET_NEW_GRANT)
    elif age > agent.grant_lifetime and (agent.agent_deletes_grant or not agent.has_token):
        problem = f"The grant expired unused: it was delivered {age / 60:.0f} minutes ago."
        yield Problem("grant", problem, f"Delete {agent.grant_file}." if agent.has_token else _GET_NEW_GRANT)


def _check_units(agent: AgentSettings) -> Iterator[Problem]:
    tick, timer, proxy = systemd.unit_properties(agent.tick_unit, agent.timer_unit, agent.proxy_unit)
    required_units = {"timer": timer}
    if service.needs_proxy(agent):
        required_units["proxy"] = proxy
    for check, unit in required_units.items():
        if unit["ActiveState"] != "active":
            yield Problem(check, f"{unit['Id']} is off.", _APPLY)
        elif unit["UnitFileState"] == "disabled":
            yield Problem(check, f"{unit['Id']} will be off after a reboot.", _APPLY)
    if tick["ActiveState"] == "failed":
        problem = f"The last tick failed:\n{service.last_tick_output(agent)}"
        yield Problem("tick", problem, "Fix the cause, then run deployd.tick.")
