"""The variables that tell git how to reach each repository. No password is on a command line or on disk."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit


@dataclass
class Access:
    _bundle: Path | None = None  # of CAs, for git and for Terraform
    _settings: list[tuple[str, str]] = field(default_factory=list)
    _secrets: dict[str, str] = field(default_factory=dict)

    def set(self, key: str, value: str) -> None:
        self._settings.append((key, value))

    def log_in(self, url: str, username: str, password: str) -> None:
        """Git offers it to that URL alone. The empty helper keeps the user's own from storing it."""
        parts, name = urlsplit(url), f"ESTATE_GIT_{len(self._secrets)}"
        self._secrets[name] = f"username={username}\npassword={password}"
        key = f"credential.{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}.helper"
        self.set(key, "")
        self.set(key, f'!f() {{ printf "%s\\n" "${name}"; }}; f')

    def variables(self) -> dict[str, str]:
        """After any settings that the minion's own environment has."""
        start = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
        found = {"GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_COUNT": str(start + len(self._settings))}
        for number, (key, value) in enumerate(self._settings, start):
            found |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        trust = dict.fromkeys(("GIT_SSL_CAINFO", "SSL_CERT_FILE"), str(self._bundle)) if self._bundle else {}
        return found | trust | self._secrets


def clone_url(url: str) -> str:
    """As the agent writes it. Azure DevOps takes no suffix."""
    host = urlsplit(url).hostname or ""
    is_azure = host == "dev.azure.com" or host.endswith(".visualstudio.com")
    return url if is_azure or url.endswith(".git") else f"{url.rstrip('/')}.git"
