"""The model of pillar ``estate``, which declares the stages and who is notified."""

from __future__ import annotations

from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any

from pydantic import Field, field_validator

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import Diagnostics, did_you_mean
from saltext_estate.core.config.validation import Model, Text, Texts, pattern_validator
from saltext_estate.core.notifications.config import NotifyConfig
from saltext_estate.core.providers.discovery import all_providers
from saltext_estate.core.runtime.pillar_loader import Pillar

KEY = "estate"
MAX_STAGES = 50

StageName = Annotated[str, pattern_validator(r"\w[\w.-]*", "a name of letters, digits, _, . and -")]


class StageConfig(Model):
    """One system, on some or all of its hosts."""

    system: Text | None = None
    """A system, such as `nodegrid`, `nodegrid.proxies` or `rancher`. By default the stage's name."""
    hosts: Annotated[Texts, Field(min_length=1)] | None = None
    """Ids or globs. By default, every host that has the system's pillar and that no other stage names."""
    after: Texts = []
    """The stages that must succeed before this one starts."""
    pillar_id: Text | None = None
    """The id whose pillar has `deployd:rollout`, `k8s_bringup:run` or `nodegrid:fleet`. By default the master's."""  # noqa: E501
    accept_keys: bool = False
    """For `rancher`: accept a node's minion key if it matches the key inside the node's VM."""


class EstateConfig(NotifyConfig):
    """The settings of the `estate` runner, in the pillar of the master's id."""

    stages: dict[StageName, StageConfig] = {}
    """The stages by name. Hosts that no stage takes come after all of them."""

    @field_validator("stages", mode="before")
    @classmethod
    def _normalise_stages(cls, value: Any) -> Any:
        """Limit the number of stages, and give the defaults to a stage that is only a name."""
        if isinstance(value, list):
            raise ValueError('need a mapping by name, without "- ". The key after gives the order.')
        if not isinstance(value, dict):
            return value
        if len(value) > MAX_STAGES:
            raise ValueError(f"got {len(value)} stages, and the limit is {MAX_STAGES}.")
        return {name: {} if stage is None else stage for name, stage in value.items()}


def check(pillar: Pillar, diagnostics: Diagnostics) -> EstateConfig | None:
    """Add the errors of pillar ``estate`` to ``diagnostics``, and return its settings if they parse."""
    settings = validation.load(EstateConfig, pillar.get(KEY), KEY, diagnostics, None)
    if not settings:
        return None
    providers = all_providers()
    for name, stage in settings.stages.items():
        location = f"pillar {KEY}:stages:{name}"
        system = stage.system or name
        if system not in providers:
            hint = did_you_mean(system, providers)
            diagnostics.error(f"{location}:system", f"need one of {', '.join(providers)}.{hint}")
        elif name in providers and name != system:
            diagnostics.error(location, f"a stage of {system} cannot have the name of another system.")
        elif stage.accept_keys and not providers[system].accepts_keys:
            diagnostics.error(f"{location}:accept_keys", f"a stage of {system} does not accept keys.")
        for earlier in stage.after:
            if earlier not in settings.stages:
                hint = did_you_mean(earlier, settings.stages)
                diagnostics.error(f"{location}:after", f"there is no stage {earlier}.{hint}")
    try:
        TopologicalSorter({name: stage.after for name, stage in settings.stages.items()}).prepare()
    except CycleError as error:
        cycle = " comes before ".join(error.args[1])
        diagnostics.error(f"pillar {KEY}:stages", f"{cycle}, which is a cycle. Correct their after keys.")
    return settings
