"""
The changes that more than one step describes, so that each has one address and one set of fingerprints.

A resumed rollout meets a change again in the record, after the package or file itself has been changed.
"""

from __future__ import annotations

from collections.abc import Mapping

from saltext_estate.core.plan.changes import Action, Change, Diff, describe_change
from saltext_estate.core.plan.recorder import Recorder

from .agent_files.managed import ManagedFile
from .config import AgentSettings, DeploydConfig

SYSTEM = "deployd"

AGENT = "agent"
PACKAGE = "package"

MINTED = "minted"  # what a plan binds in place of a grant that does not exist yet


def describe_install(recorder: Recorder, config: DeploydConfig, old: str | None, new: str | None) -> Change:
    """Describe installing ``config.version``. ``old`` and ``new`` are the versions to show."""
    return recorder.describe(
        Action.UPDATE if old else Action.CREATE,
        PACKAGE,
        config.package,
        {config.package: describe_change(old, new)},
        desired={"version": config.version, "source": [config.base_url, config.deb_url, config.sha256]},
    )


def describe_write(
    recorder: Recorder,
    action: Action,
    file: ManagedFile,
    text: str | None,
    attributes: Mapping[str, Diff],
    *,
    bind_attributes: bool,
) -> Change:
    """
    Describe giving a file this text.

    With ``bind_attributes``, a plan also binds which keys differ, so it never undoes a later manual edit.
    """
    keys = dict.fromkeys(attributes if bind_attributes else (), True)
    desired = {**keys, "(content)": [text, file.mode, file.group]}
    return recorder.describe(action, "file", str(file.path), attributes, desired=desired)


def describe_grant(
    recorder: Recorder, agent: AgentSettings, grant: str, attributes: Mapping[str, Diff]
) -> Change:
    """Describe delivering ``grant``, which is pillar's or ``MINTED``."""
    return recorder.describe(Action.CREATE, "grant", agent.grant_file, attributes, desired={"grant": grant})


def describe_agent_run(recorder: Recorder, agent: AgentSettings, attributes: Mapping[str, Diff]) -> Change:
    """
    Describe the tick, health check and confirmation that follow any change.

    They share one fingerprint, so that a plan with a change also allows finishing it after an interruption.
    """
    return recorder.describe(Action.UPDATE, AGENT, agent.package, attributes, desired={"(run)": True})


def describe_tick(recorder: Recorder, agent: AgentSettings) -> Change:
    """Describe running the agent once."""
    return describe_agent_run(recorder, agent, {agent.tick_unit: describe_change("idle", "ran")})
