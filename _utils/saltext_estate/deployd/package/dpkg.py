"""
Queries, installs and removes the agent's Debian package.

Salt's ``pkg.installed`` is not used because it cannot downgrade from a file.
"""

from __future__ import annotations

import logging
import re
from pathlib import Path
from typing import NamedTuple

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands, systemd
from saltext_estate.core.waiting import Deadline
from saltext_estate.deployd.config import AgentSettings

log = logging.getLogger(__name__)

_NO_PROMPTS = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1"}


class InstalledPackage(NamedTuple):
    """What dpkg knows of a package. ``version`` is None if it is not installed."""

    version: str | None
    is_complete: bool  # also false after an install that failed or was killed


def upstream_release(debian_version: str) -> str:
    """Return a version as the registry usually names it, without Debian's epoch and revision."""
    return re.sub(r"^\d+:|-\d[\w.+~]*$", "", debian_version).replace("~", "-")


def is_same_release(debian_version: str | None, release: str) -> bool:
    """Return whether dpkg's version is ``release``, with or without Debian's epoch and revision."""
    if debian_version is None:
        return False
    return release.replace("~", "-") in (debian_version.replace("~", "-"), upstream_release(debian_version))


def architecture() -> str:
    """Return this host's Debian architecture, such as ``amd64``."""
    return commands.run(["dpkg", "--print-architecture"]).stdout.strip()


def query_installed(name: str) -> InstalledPackage:
    """Return the installed version of the package ``name``, and whether its install finished."""
    result = commands.run(["dpkg-query", "-W", "-f=${db:Status-Status} ${Version}", "--", name], check=False)
    if result.status > 1:
        raise EstateError(f"dpkg-query failed: {result.output_tail()}")
    status, _, version = result.stdout.partition(" ")
    if status in ("", "not-installed", "config-files"):
        return InstalledPackage(None, False)
    return InstalledPackage(version, status in ("installed", "triggers-pending", "triggers-awaited"))


def check_deb_file(path: Path, source: str, name: str, version: str, arch: str) -> None:
    """Raise EstateError unless the file is this package, version and architecture. ``source`` names it."""
    argv = ["dpkg-deb", "-W", "--showformat=${Package} ${Version} ${Architecture}"]
    result = commands.run([*argv, path], check=False)
    fields = result.stdout.split()
    if result.status or len(fields) != 3:
        raise EstateError(f"{source} is not a package that dpkg can read.")
    actual_name, actual_version, actual_arch = fields
    if (
        actual_name != name
        or not is_same_release(actual_version, version)
        or actual_arch not in (arch, "all")
    ):
        raise EstateError(f"{source} holds {' '.join(fields)}, not {name} {version} for {arch}.")


def _run_apt(agent: AgentSettings, *arguments: str | Path) -> None:
    timeout = agent.timeouts.install
    options = [
        f"-oDPkg::Lock::Timeout={timeout / 2:.0f}",
        "-oDpkg::Options::=--force-confold",
        "-oDpkg::Use-Pty=0",
    ]
    commands.run(["apt-get", "--yes", "-qq", *options, *arguments], timeout, env=_NO_PROMPTS)


def install(agent: AgentSettings, deb_file: Path) -> None:
    """Install, upgrade or downgrade the agent from ``deb_file``, once no tick is running."""
    systemd.wait_until_idle(agent.tick_unit, Deadline(agent.timeouts.tick))
    installed = query_installed(agent.package)
    try:
        if installed.version and not installed.is_complete:
            # After an interrupted install, apt insists on configuring every package. dpkg repairs just one.
            log.debug("Using dpkg, since %s %s is half installed", agent.package, installed.version)
            commands.run(
                ["dpkg", "--force-confold", "--install", deb_file], agent.timeouts.install, env=_NO_PROMPTS
            )
        else:
            _run_apt(agent, "--allow-downgrades", "--no-remove", "install", deb_file)
    finally:
        systemd.systemctl("daemon-reload", check=False)


def remove(agent: AgentSettings, purge: bool = False) -> None:
    """
    Remove the agent's package, once no tick is running.

    If other packages depend on it, dpkg refuses, whereas apt would remove those too.
    """
    systemd.wait_until_idle(agent.tick_unit, Deadline(agent.timeouts.tick))
    options = ["--force-remove-reinstreq", "--purge" if purge else "--remove"]
    commands.run(["dpkg", *options, "--", agent.package], agent.timeouts.install, env=_NO_PROMPTS)
    systemd.systemctl("daemon-reload")
