"""The agent's Debian package. Salt's ``pkg.installed`` cannot downgrade from a file."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands, systemd
from saltext_estate.core.waiting import Deadline
from saltext_estate.deployd.config import Agent

_QUIET = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1"}


class Installed(NamedTuple):
    version: str | None
    whole: bool  # false after an install that failed or was killed


def release(version: str) -> str:
    """The name in the registry, without Debian's epoch and revision."""
    return re.sub(r"^\d+:|-\d[\w.+~]*$", "", version).replace("~", "-")


def same(version: str | None, pinned: str) -> bool:
    return version is not None and pinned.replace("~", "-") in (version.replace("~", "-"), release(version))


def architecture() -> str:
    return commands.run(["dpkg", "--print-architecture"]).stdout.strip()


def installed(name: str) -> Installed:
    done = commands.run(["dpkg-query", "-W", "-f=${db:Status-Status} ${Version}", "--", name], check=False)
    if done.status > 1:
        raise EstateError(f"dpkg-query failed: {done.output_tail()}")
    status, _, version = done.stdout.partition(" ")
    if status in ("", "not-installed", "config-files"):
        return Installed(None, False)
    return Installed(version, status in ("installed", "triggers-pending", "triggers-awaited"))


def check_file(file: Path, source: str, name: str, version: str, arch: str) -> None:
    done = commands.run(
        ["dpkg-deb", "-W", "--showformat=${Package} ${Version} ${Architecture}", file], check=False
    )
    found = done.stdout.split()
    if done.status or len(found) != 3:
        raise EstateError(f"{source} is not a package that dpkg can read.")
    if found[0] != name or not same(found[1], version) or found[2] not in (arch, "all"):
        raise EstateError(f"{source} holds {' '.join(found)}, not {name} {version} for {arch}.")


def _apt(agent: Agent, *arguments: str | Path) -> None:
    limit = agent.timeouts.install
    options = [
        f"-oDPkg::Lock::Timeout={limit / 2:.0f}",
        "-oDpkg::Options::=--force-confold",
        "-oDpkg::Use-Pty=0",
    ]
    commands.run(["apt-get", "--yes", "-qq", *options, *arguments], limit, env=_QUIET)


def install(agent: Agent, file: Path) -> None:
    systemd.wait_until_idle(agent.tick_unit, Deadline(agent.timeouts.tick))
    now = installed(agent.package)
    try:
        if now.version and not now.whole:
            # After an interrupted install apt wants every package configured first. dpkg mends just ours.
            commands.run(["dpkg", "--force-confold", "--install", file], agent.timeouts.install, env=_QUIET)
        else:
            _apt(agent, "--allow-downgrades", "--no-remove", "install", file)
    finally:
        systemd.systemctl("daemon-reload", check=False)


def remove(agent: Agent, purge: bool = False) -> None:
    """By dpkg, which refuses where apt would also remove the packages that depend on ours."""
    systemd.wait_until_idle(agent.tick_unit, Deadline(agent.timeouts.tick))
    action = ["--force-remove-reinstreq", "--purge" if purge else "--remove"]
    commands.run(["dpkg", *action, "--", agent.package], agent.timeouts.install, env=_QUIET)
    systemd.systemctl("daemon-reload")
