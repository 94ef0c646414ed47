"""Runs the agent through systemd, and reads its journal and its health."""

from __future__ import annotations

import logging
import re
from pathlib import Path
from typing import Any, NamedTuple

import salt.utils.yaml

from saltext_estate.core.errors import EstateError, InputError, log_failure
from saltext_estate.core.host import commands, systemd
from saltext_estate.core.waiting import Deadline
from saltext_estate.deployd.config import AgentSettings
from saltext_estate.deployd.package import dpkg
from saltext_estate.deployd.pillar import PORT_HINT

from .bootstrap_grant import mask_agent_output

log = logging.getLogger(__name__)

# What the agent prints when OpenZiti does not intercept the port that it connects to.
_NO_INTERCEPT = re.compile(r"service not available|TypeError|TransportError")


class StatusCommandResult(NamedTuple):
    """The status command's output, with secrets masked, and why it counts as a failure, if it does."""

    output: str
    problem: str


def read_journal(agent: AgentSettings, lines: Any = 50, since: Any = None, unit: str | None = None) -> str:
    """Return the last ``lines`` of the journal of ``unit``, or of the tick and proxy, with secrets masked."""
    if type(lines) is not int or not 0 < lines <= 10_000:
        raise InputError("lines: need a whole number from 1 to 10000.")
    units = [unit] if unit else [agent.tick_unit, agent.proxy_unit]
    argv = ["journalctl", "--quiet", "--no-pager", "--no-hostname", "--output=short-iso", f"--lines={lines}"]
    argv += [f"--unit={name}" for name in units]
    if since:
        argv.append(f"--since={since}")
    # Without --reverse, journalctl returns the first lines after --since instead of the last.
    newest_first = commands.run([*argv, "--reverse"]).stdout.rstrip()
    entries = re.split(r"\n(?=\S)", newest_first)
    return mask_agent_output(agent, "\n".join(reversed(entries)))


def last_tick_output(agent: AgentSettings) -> str:
    """Return the end of the latest tick's output, with a hint if it points to the wrong tenancy port."""
    commands.run(["journalctl", "--sync"], check=False)
    invocation = systemd.systemctl("show", "--property=InvocationID", "--value", "--", agent.tick_unit)
    invocation_id = invocation.stdout.strip()
    argv = ["journalctl", "--quiet", "--output=cat", "--lines=10", f"_SYSTEMD_INVOCATION_ID={invocation_id}"]
    output = commands.run(argv, check=False).stdout.strip() if invocation_id else ""
    # The journal cannot always match a process that has already ended to its invocation.
    return _add_port_hint(mask_agent_output(agent, output) or read_journal(agent, 10, unit=agent.tick_unit))


def _add_port_hint(output: str) -> str:
    if _NO_INTERCEPT.search(output):
        return (
            f"{output}\nNothing may be intercepting tenancy's port. Check deployd:tenancy:port: {PORT_HINT}"
        )
    return output


def run_tick(agent: AgentSettings) -> None:
    """Run the agent once, after any tick that is already running. Raise EstateError if it fails."""
    failure = systemd.run_once(agent.tick_unit, Deadline(agent.timeouts.tick))
    if failure:
        raise EstateError(f"{failure}\n{last_tick_output(agent)}".strip())


def run_status_command(agent: AgentSettings) -> StatusCommandResult:
    """Run ``status_command``, and check its exit status and ``status_pattern``."""
    try:
        result = commands.run(agent.status_command, agent.timeouts.status, check=False, log_arguments=False)
    except EstateError as error:
        log_failure(error)
        return StatusCommandResult("", str(error))
    output = mask_agent_output(agent, result.output_tail(40))
    problem = ""
    if result.status:
        problem = _add_port_hint(f"The status command exited {result.status}: {output}")
    elif agent.status_pattern and not re.search(agent.status_pattern, result.stdout, re.MULTILINE):
        problem = f"The status does not match deployd:status_pattern: {output}"
    return StatusCommandResult(output, problem)


def read_config_file(agent: AgentSettings) -> Any:
    """Return the data in the agent's ``config.yaml``, or None if the file is missing or is not YAML."""
    try:
        return salt.utils.yaml.safe_load(Path(agent.config_file).read_text())
    except (OSError, ValueError, salt.utils.yaml.YAMLError) as error:
        log_failure(error)
        return None


def needs_proxy(agent: AgentSettings) -> bool:
    """
    Return whether the agent's transport needs the proxy unit.

    ``config.yaml`` decides before pillar does, since they differ on a host that is held or was rolled back.
    """
    config_data = read_config_file(agent)
    transport = config_data.get("transport") if isinstance(config_data, dict) else None
    if transport not in ("sdk", "proxy"):
        transport = agent.transport
    return transport == "proxy"


def get_status(agent: AgentSettings) -> dict[str, Any]:
    """Return the agent's version and health. ``result`` is false if there are any ``problems``."""
    version, is_installed = dpkg.query_installed(agent.package)
    timer, tick, proxy = systemd.unit_properties(agent.timer_unit, agent.tick_unit, agent.proxy_unit)
    problems = []
    output = ""
    if is_installed:
        output, status_problem = run_status_command(agent)
        if timer["ActiveState"] != "active":
            problems.append(f"{agent.timer_unit} is off.")
        if proxy["ActiveState"] != "active" and needs_proxy(agent):
            problems.append(f"{agent.proxy_unit} is off.")
        if tick["ActiveState"] == "failed":
            problems.append("The last tick failed.")
        if status_problem:
            problems.append(status_problem)
    else:
        problems.append(f"{agent.package} is {'only half installed' if version else 'not installed'}.")
    log.debug("%s %s has %d health problems", agent.package, version, len(problems))
    return {
        "result": not problems,
        "version": version,
        "problems": problems,
        "timer": timer["ActiveState"],
        "last_tick": tick["ExecMainExitTimestamp"] or None,
        "has_token": agent.has_token,
        "output": output,
    }


def check_health(agent: AgentSettings) -> str:
    """Return a comment that says the agent is healthy, or raise EstateError with its problems."""
    status = get_status(agent)
    if not status["result"]:
        raise EstateError(" ".join(status["problems"]))
    return f"{agent.package} {status['version']} is healthy."
