"""What was last rolled out to a host. Highstate keeps a host in a wave at this."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from saltext_estate.core.output.results import describe_change
from saltext_estate.deployd.agent_files.config_secrets import Document

from .agent_files import managed, rendering
from .config import DeploydConfig

# What highstate acts on, besides the version and the files' text. The other keys say how to download, wait
# or clean up, or are credentials, and always come from pillar.
_SETTINGS = {
    "ca_file",
    "config_file",
    "create_user",
    "env_id",
    "grant_file",
    "group",
    "identity_file",
    "package",
    "proxy_unit",
    "status_command",
    "status_pattern",
    "tick_unit",
    "timer_unit",
    "token_file",
    "transport",
    "user",
}


@dataclass(frozen=True)
class Baseline:
    version: str
    settings: dict[str, Any]
    texts: dict[str, str | None]  # by the file's name; in the configuration, digests stand for secrets
    salt: str  # of those digests

    @classmethod
    def of(cls, wanted: DeploydConfig, config: rendering.ConfigText, salt: str) -> Baseline:
        """Return the baseline of a host that has what pillar declares."""
        texts = {
            "config": Document(config.text).conceal(config.sdb_keys, salt),
            **rendering.other_texts(wanted),
        }
        return cls(wanted.version, wanted.model_dump(include=_SETTINGS), texts, salt)

    def applied_to(self, wanted: DeploydConfig) -> DeploydConfig:
        """Return pillar's settings with this version and these settings in place of its own."""
        return wanted.model_copy(update={**self.settings, "version": self.version})

    def changes_to(self, new: Baseline, secret_keys: set[str]) -> dict[str, Any]:
        """Return what a rollout of ``new`` changes, by step."""
        steps: dict[str, Any] = {}
        if new.version != self.version:
            steps["package"] = {new.settings["package"]: describe_change(self.version, new.version)}
        for name, text in new.texts.items():
            steps[managed.step_of(name)] = managed.text_changes(name, self.texts[name], text, secret_keys)
        if self.texts["ca"] and not new.texts["ca"]:
            steps["ca"] = {self.settings["ca_file"]: describe_change("managed", "left as it is")}
        steps["settings"] = managed.masked_differences(self.settings, new.settings)
        return {step: changes for step, changes in steps.items() if changes}
