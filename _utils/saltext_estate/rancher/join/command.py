"""
Parses the shell command that Rancher offers for registering a node.

No part of the command is ever given to a shell, and a command of an unknown form is refused. Nothing here
does any I/O.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from saltext_estate.core.errors import EstateError

_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)
_ALLOWED_DOCKER_FLAGS = ("-d", "--privileged", "--restart=unless-stopped", "--net=host")
# The agent's options that are allowed, each with the pattern of its value.
_AGENT_OPTION_PATTERNS = {
    "--server": r"https://[\w.:\[\]/-]+",
    "--token": r"[A-Za-z0-9]{16,}",
    "--ca-checksum": r"[0-9a-f]{64}",
    "--label": r"[\w./-]+=[\w.-]*",
}


@dataclass
class NodeCommand:
    """The parts of a node command. The field names are keys of the invitation that is sent to a node."""

    token: str = field(repr=False)
    server: str  # Rancher's URL
    options: list[str]  # the agent's options, without the token
    variables: dict[str, str] = field(repr=False)  # the agent's environment
    docker: list[str]  # for RKE1 only: the options of docker run, and last the image


def parse(text: str) -> NodeCommand:
    """Parse either form of the command: ``docker run`` for RKE1, or ``curl | sh`` for RKE2 and K3s."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise _refusal("an unclosed quote") from error
    variables: dict[str, str] = {}
    docker_arguments = []
    if words[:3] == ["sudo", "docker", "run"]:
        del words[:3]
        docker_arguments = _pop_docker_arguments(words, variables)
    else:
        _pop_assignments(words, variables)
        _pop_expected(words, "curl", "-fL", r"https://\S+/system-agent-install\.sh", r"\|", "sudo")
        _pop_assignments(words, variables)
        _pop_expected(words, "sh", "-s", "-")
    pairs = list(zip(words[::2], words[1::2], strict=False))
    if len(words) % 2 or not all(_is_allowed_agent_option(flag, value) for flag, value in pairs):
        raise _refusal("an unknown option or value")
    values_by_flag = dict(pairs)
    if not {"--server", "--token"} <= values_by_flag.keys():
        raise _refusal("no server or no token")
    options = [word for pair in pairs if pair[0] != "--token" for word in pair]
    server_url = values_by_flag["--server"].rstrip("/")
    return NodeCommand(values_by_flag["--token"], server_url, options, variables, docker_arguments)


def _refusal(problem: str) -> EstateError:
    return EstateError(f"Rancher's node command has {problem}, so it was not run. See rancher.node_command.")


def _is_allowed_agent_option(flag: str, value: str) -> bool:
    return flag in _AGENT_OPTION_PATTERNS and bool(re.fullmatch(_AGENT_OPTION_PATTERNS[flag], value))


def _pop_assignments(words: list[str], variables: dict[str, str]) -> None:
    """Move the ``NAME=VALUE`` words at the start of ``words`` into ``variables``."""
    while words and _ASSIGNMENT.fullmatch(words[0]):
        name, _, value = words.pop(0).partition("=")
        variables[name] = value


def _pop_expected(words: list[str], *patterns: str) -> None:
    """Remove one word for each pattern from the start of ``words``, or refuse the command."""
    for pattern in patterns:
        if not words or not re.fullmatch(pattern, words.pop(0)):
            raise _refusal("an unknown form")


def _pop_docker_arguments(words: list[str], variables: dict[str, str]) -> list[str]:
    """Remove and return the options of ``docker run`` and the image. Each ``-e`` goes into ``variables``."""
    arguments = []
    while words[1:] and words[0].startswith("-"):
        flag = words.pop(0)
        if flag == "-e" and _ASSIGNMENT.fullmatch(words[0]):
            _pop_assignments([words.pop(0)], variables)
        elif flag == "-v" and re.fullmatch(r"/[\w./-]+:/[\w./-]+", words[0]):
            arguments += [flag, words.pop(0)]
        elif flag in _ALLOWED_DOCKER_FLAGS:
            arguments.append(flag)
        else:
            raise _refusal("an unknown docker option")
    arguments += words[:1]  # the image
    _pop_expected(words, r"\w[\w.:/@-]*")
    return arguments


def find_variables(text: str) -> list[dict[str, str]]:
    """Return the variables of a command in any form, as ``agentEnvVars`` lists them."""
    try:
        words = shlex.split(text)
    except ValueError:
        words = text.split()
    assignments = [word.partition("=") for word in words if _ASSIGNMENT.fullmatch(word)]
    return [{"name": name, "value": value} for name, _, value in assignments]


def build_node_flags(name: str, node: Mapping[str, Any]) -> list[str]:
    """Return the agent's flags for one node. ``node`` is the node's pillar, as plain data."""
    flags = [*(f"--{role}" for role in node["roles"]), "--node-name", name]
    for key in ("address", "internal_address"):
        if node.get(key):
            flags += [f"--{key.replace('_', '-')}", node[key]]
    for key, value in node["labels"].items():
        flags += ["--label", f"{key}={value}"]
    for taint in node["taints"]:
        # Rancher drops a taint that has no equals sign.
        flags += ["--taints", taint if "=" in taint else taint.replace(":", "=:")]
    return flags
