"""Runs the agent, and asks how it is."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import salt.utils.yaml

from saltext_estate.core.errors import EstateError, InputError
from saltext_estate.core.host import commands, systemd
from saltext_estate.core.waiting import Deadline
from saltext_estate.deployd.config import Agent
from saltext_estate.deployd.package import dpkg
from saltext_estate.deployd.pillar import PORT_HINT

from . import bootstrap_grant

_NO_INTERCEPT = re.compile(r"service not available|TypeError|TransportError")


def logs(agent: Agent, lines: Any = 50, since: Any = None, unit: str | None = None) -> str:
    if type(lines) is not int or not 0 < lines <= 10_000:
        raise InputError("lines: need a whole number from 1 to 10000.")
    argv = ["journalctl", "--quiet", "--no-pager", "--no-hostname", "--output=short-iso", f"--lines={lines}"]
    argv += [f"--unit={one}" for one in ([unit] if unit else [agent.tick_unit, agent.proxy_unit])]
    if since:
        argv.append(f"--since={since}")
    # Read forwards from --since, journalctl would give the first lines, not the last.
    newest_first = commands.run([*argv, "--reverse"]).stdout.rstrip()
    return bootstrap_grant.scrub(agent, "\n".join(reversed(re.split(r"\n(?=\S)", newest_first))))


def last_words(agent: Agent) -> str:
    """The output of the latest tick, and what it probably means."""
    commands.run(["journalctl", "--sync"], check=False)
    run = systemd.systemctl(
        "show", "--property=InvocationID", "--value", "--", agent.tick_unit
    ).stdout.strip()
    argv = ["journalctl", "--quiet", "--output=cat", "--lines=10", f"_SYSTEMD_INVOCATION_ID={run}"]
    text = commands.run(argv, check=False).stdout.strip() if run else ""
    # The journal cannot always tell which unit a process that has already ended belonged to.
    return _hinted(bootstrap_grant.scrub(agent, text) or logs(agent, 10, unit=agent.tick_unit))


def _hinted(text: str) -> str:
    if _NO_INTERCEPT.search(text):
        return f"{text}\nNothing may be intercepting tenancy's port. Check deployd:tenancy:port: {PORT_HINT}"
    return text


def tick(agent: Agent) -> None:
    if failure := systemd.run_once(agent.tick_unit, Deadline(agent.timeouts.tick)):
        raise EstateError(f"{failure}\n{last_words(agent)}".strip())


def ask(agent: Agent) -> tuple[str, str]:
    """The output of the status command, and what is wrong with it."""
    try:
        done = commands.run(agent.status_command, agent.timeouts.status, check=False)
    except EstateError as err:
        return "", str(err)
    output = bootstrap_grant.scrub(agent, done.output_tail(40))
    if done.status:
        return output, _hinted(f"The status command exited {done.status}: {output}")
    if agent.status_pattern and not re.search(agent.status_pattern, done.stdout, re.MULTILINE):
        return output, f"The status does not match deployd:status_pattern: {output}"
    return output, ""


def written_config(agent: Agent) -> Any:
    """None if the file is missing, or is not YAML."""
    try:
        return salt.utils.yaml.safe_load(Path(agent.config_file).read_text())
    except (OSError, ValueError, salt.utils.yaml.YAMLError):
        return None


def needs_proxy(agent: Agent) -> bool:
    """On a host that is held or was put back, pillar's transport is not yet the agent's."""
    content = written_config(agent)
    written = content.get("transport") if isinstance(content, dict) else None
    return (written if written in ("sdk", "proxy") else agent.transport) == "proxy"


def status(agent: Agent) -> dict[str, Any]:
    version, whole = dpkg.installed(agent.package)
    timer, tick_unit, proxy = systemd.unit_properties(agent.timer_unit, agent.tick_unit, agent.proxy_unit)
    output, complaint = ask(agent) if whole else ("", "")
    tick_failed = tick_unit["ActiveState"] == "failed"
    problems = {
        f"{agent.package} is {'only half installed' if version else 'not installed'}.": not whole,
        f"{agent.timer_unit} is off.": whole and timer["ActiveState"] != "active",
        f"{agent.proxy_unit} is off.": whole and proxy["ActiveState"] != "active" and needs_proxy(agent),
        "The last tick failed.": whole and tick_failed,
        complaint: bool(complaint),
    }
    return {
        "result": not any(problems.values()),
        "version": version,
        "problems": [text for text, found in problems.items() if found],
        "timer": timer["ActiveState"],
        "last_tick": tick_unit["ExecMainExitTimestamp"] or None,
        "has_token": agent.has_token,
        "output": output,
    }


def check_health(agent: Agent) -> str:
    found = status(agent)
    if not found["result"]:
        raise EstateError(" ".join(found["problems"]))
    return f"{agent.package} {found['version']} is healthy."
