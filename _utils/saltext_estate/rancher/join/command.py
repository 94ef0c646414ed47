"""Takes apart the command that Rancher offers for a node. No part of it ever meets a shell. Pure."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from saltext_estate.core.errors import EstateError

_VARIABLE = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)
_DOCKER_FLAGS = ("-d", "--privileged", "--restart=unless-stopped", "--net=host")
_VALUES = {
    "--server": r"https://[\w.:\[\]/-]+",
    "--token": r"[A-Za-z0-9]{16,}",
    "--ca-checksum": r"[0-9a-f]{64}",
    "--label": r"[\w./-]+=[\w.-]*",
}


@dataclass
class Command:
    token: str = field(repr=False)
    server: str
    options: list[str]  # the agent's, without the token
    variables: dict[str, str] = field(repr=False)
    docker: list[str]  # RKE1 only: the options of docker run, and last the image


def _refuse(what: str) -> EstateError:
    return EstateError(f"Rancher's node command has {what}, so it was not run. See rancher.node_command.")


def _take_variables(words: list[str], into: dict[str, str]) -> None:
    while words and _VARIABLE.fullmatch(words[0]):
        name, _, into[name] = words.pop(0).partition("=")


def _take(words: list[str], *patterns: str) -> None:
    for pattern in patterns:
        if not words or not re.fullmatch(pattern, words.pop(0)):
            raise _refuse("a form that is not known")


def _take_docker(words: list[str], variables: dict[str, str]) -> list[str]:
    found = []
    while words[1:] and words[0].startswith("-"):
        if (word := words.pop(0)) == "-e" and _VARIABLE.fullmatch(words[0]):
            _take_variables([words.pop(0)], variables)
        elif word == "-v" and re.fullmatch(r"/[\w./-]+:/[\w./-]+", words[0]):
            found += [word, words.pop(0)]
        elif word in _DOCKER_FLAGS:
            found.append(word)
        else:
            raise _refuse("an option of docker that is not known")
    found += words[:1]
    _take(words, r"\w[\w.:/@-]*")
    return found


def parse(text: str) -> Command:
    try:
        words = shlex.split(text)
    except ValueError:
        raise _refuse("a quote that is not closed") from None
    variables: dict[str, str] = {}
    docker = []
    if words[:3] == ["sudo", "docker", "run"]:
        del words[:3]
        docker = _take_docker(words, variables)
    else:
        _take_variables(words, variables)
        _take(words, "curl", "-fL", r"https://\S+/system-agent-install\.sh", r"\|", "sudo")
        _take_variables(words, variables)
        _take(words, "sh", "-s", "-")
    pairs = list(zip(words[::2], words[1::2], strict=False))
    if len(words) % 2 or not all(re.fullmatch(_VALUES.get(flag, "(?!)"), value) for flag, value in pairs):
        raise _refuse("an option or a value that is not known")
    if not {"--server", "--token"} <= (given := dict(pairs)).keys():
        raise _refuse("no server or no token")
    options = [word for pair in pairs if pair[0] != "--token" for word in pair]
    return Command(given["--token"], given["--server"].rstrip("/"), options, variables, docker)


def variables_in(text: str) -> list[dict[str, str]]:
    """Return the variables of a command in any form, as ``agentEnvVars`` lists them."""
    try:
        words = shlex.split(text)
    except ValueError:
        words = text.split()
    assignments = [word.partition("=") for word in words if _VARIABLE.fullmatch(word)]
    return [{"name": name, "value": value} for name, _, value in assignments]


def flags(name: str, node: Mapping[str, Any]) -> list[str]:
    """For one node. ``node`` is its pillar, as plain data."""
    found = [*(f"--{role}" for role in node["roles"]), "--node-name", name]
    for key in ("address", "internal_address"):
        found += [f"--{key.replace('_', '-')}", node[key]] if node.get(key) else []
    for key, value in node["labels"].items():
        found += ["--label", f"{key}={value}"]
    for taint in node["taints"]:
        found += ["--taints", taint if "=" in taint else taint.replace(":", "=:")]
    return found
