"""Runs git, configured through environment variables, so that no password is on a command line or on disk."""

from __future__ import annotations

import logging
import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from saltext_estate.core.errors import EstateError
from saltext_estate.core.host import commands
from saltext_estate.core.redaction import mask_urls

log = logging.getLogger(__name__)

MAX_FETCH_BYTES = 2 * 2**30


@dataclass
class GitAccess:
    """Collects the git settings and logins that a program needs to reach the repositories."""

    _ca_bundle: Path | None = None  # trusted by both git and Terraform
    _settings: list[tuple[str, str]] = field(default_factory=list)
    _login_variables: dict[str, str] = field(default_factory=dict)

    def add_setting(self, key: str, value: str) -> None:
        """Add a setting, as ``git -c key=value`` would."""
        self._settings.append((key, value))

    def add_login(self, url: str, username: str, password: str) -> None:
        """Add a login that git offers only to ``url``."""
        parts = urlsplit(url)
        variable = f"ESTATE_GIT_{len(self._login_variables)}"
        self._login_variables[variable] = f"username={username}\npassword={password}"
        key = f"credential.{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}.helper"
        self.add_setting(key, "")  # turns off the user's own helpers, which would store the password
        self.add_setting(key, f'!f() {{ printf "%s\\n" "${variable}"; }}; f')

    def variables(self) -> dict[str, str]:
        """Return the environment variables. The settings come after any in the minion's own environment."""
        first_index = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        variables = {"GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_COUNT": str(first_index + len(self._settings))}
        for index, (key, value) in enumerate(self._settings, first_index):
            variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
        if self._ca_bundle:
            variables |= dict.fromkeys(("GIT_SSL_CAINFO", "SSL_CERT_FILE"), str(self._ca_bundle))
        return variables | self._login_variables


@dataclass(frozen=True)
class BareRepository:
    """A repository at ``path`` that fetches from ``url``, or pushes to it."""

    url: str
    path: Path
    variables: Mapping[str, str] = field(repr=False)
    timeout: float

    def _drop_oversized_packs(self) -> bool:
        """Delete what a fetch has left when it reached its limit, and return whether there was any."""
        drafts = self.path.glob("objects/pack/tmp_*")
        oversized = [draft for draft in drafts if draft.stat().st_size >= MAX_FETCH_BYTES]
        for draft in oversized:
            draft.unlink()
        return bool(oversized)

    def run(self, command: str, *arguments: str, stdin: bytes = b"") -> bytes:
        """Run a git command, and return its standard output. Raises EstateError if it fails."""
        program = commands.find_program("git")
        if not program:
            raise EstateError("Install git on this minion.")
        argv = [program, f"--git-dir={self.path}", "-c", "fetch.unpackLimit=1", command, *arguments]
        if command == "fetch":  # git has no limit of its own, but writes all that it gets into one file
            argv = ["sh", "-c", f'ulimit -f {MAX_FETCH_BYTES // 512}; exec "$@"', "sh", *argv]
        try:
            process = subprocess.run(
                argv,
                input=stdin,
                capture_output=True,
                timeout=self.timeout,
                env={**os.environ, "LC_ALL": "C", **self.variables},
                check=False,
            )
        except subprocess.TimeoutExpired as error:
            raise EstateError(f"{self.url}: git had not ended after {self.timeout:g} s.") from error
        log.debug("git %s for %s exited %d", command, mask_urls(self.url), process.returncode)
        stderr = process.stderr.decode(errors="replace")
        if process.returncode and command == "fetch" and self._drop_oversized_packs():
            raise EstateError(
                f"{self.url} is larger than {MAX_FETCH_BYTES // 2**20:,} MiB, the limit of a fetch."
            )
        if process.returncode:
            raise EstateError(
                f"{self.url}: git {command} failed: {' '.join(stderr.strip().splitlines()[-5:])}"
            )
        return process.stdout


def clone_url(url: str) -> str:
    """Return a source's URL with ``.git`` appended, as the agent writes it. Azure DevOps takes no suffix."""
    host = urlsplit(url).hostname or ""
    is_azure = host == "dev.azure.com" or host.endswith(".visualstudio.com")
    return url if is_azure or url.endswith(".git") else f"{url.rstrip('/')}.git"


def list_remote_refs(
    module_source: str, ref: str, variables: Mapping[str, str], timeout: float
) -> str | None:
    """Return git's lines for ``ref`` in an external module's repository, or None if that cannot be read."""
    url = re.split(r"(?<!:)//|\?", module_source.removeprefix("git::"))[0]
    if urlsplit(url).password:  # it would be on the command line
        return None
    argv = [commands.find_program("git") or "git", "ls-remote", "--", url, ref]
    result = commands.run(argv, timeout, check=False, env=variables)
    return None if result.status else result.stdout
