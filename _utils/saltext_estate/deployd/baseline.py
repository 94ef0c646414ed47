"""The baseline: what was last rolled out to a host. Highstate keeps a host in a wave at its baseline."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from saltext_estate.core.plan.changes import describe_change

from .agent_files import managed, rendering
from .agent_files.config_secrets import ConfigDocument
from .config import DeploydConfig

# What highstate acts on, besides the version and the files' text. The other keys say how to download, wait
# or clean up, or are credentials, and always come from pillar.
_BASELINE_SETTINGS = {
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
    """A version, its settings and its files. The field names are keys in ``record.json``."""

    version: str
    settings: dict[str, Any]
    texts: dict[str, str | None]  # by the file's name; in the configuration, digests replace secrets
    salt: str  # the cryptographic salt of those digests

    @classmethod
    def from_config(
        cls, config: DeploydConfig, rendered_config: rendering.RenderedConfig, digest_salt: str
    ) -> Baseline:
        """Return the baseline of a host that has what pillar declares."""
        texts = {
            "config": ConfigDocument(rendered_config.text).conceal(rendered_config.sdb_keys, digest_salt),
            **rendering.render_ca_and_units(config),
        }
        return cls(config.version, config.model_dump(include=_BASELINE_SETTINGS), texts, digest_salt)

    def override(self, config: DeploydConfig) -> DeploydConfig:
        """Return a copy of ``config`` that has this baseline's version and settings."""
        return config.model_copy(update={**self.settings, "version": self.version})

    def changes_to(self, new: Baseline, secret_keys: set[str]) -> dict[str, Any]:
        """Return what a rollout from this baseline to ``new`` changes, by step of the formula."""
        changes_by_step: dict[str, Any] = {}
        if new.version != self.version:
            changes_by_step["package"] = {new.settings["package"]: describe_change(self.version, new.version)}
        for name, text in new.texts.items():
            changes = managed.compare_texts(name, self.texts[name], text, secret_keys)
            changes_by_step[managed.step_name(name)] = changes
        if self.texts["ca"] and not new.texts["ca"]:
            changes_by_step["ca"] = {self.settings["ca_file"]: describe_change("managed", "not managed")}
        changes_by_step["settings"] = managed.compare_masked(self.settings, new.settings)
        return {step: changes for step, changes in changes_by_step.items() if changes}
