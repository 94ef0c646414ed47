"""The model of pillar ``estate``."""

from __future__ import annotations

from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any

from pydantic import Field, field_validator

from saltext_estate.core.config import validation
from saltext_estate.core.config.diagnostics import Diagnostics, did_you_mean
from saltext_estate.core.config.validation import Model, Text, Texts, pattern_validator
from saltext_estate.core.runtime.pillar_loader import Pillar

KEY = "estate"
MOST_STAGES = 50

# What a stage can converge, and what comes before it by default. Any host may be one of the VMs.
DEFAULT_ORDER = {
    "nodegrid": [],
    "nodegrid.proxies": [],
    "infralib": [],
    "proxmox_vm": [],
    "deployd": ["proxmox_vm"],
    "k8s_bringup": ["proxmox_vm"],
    "rancher": ["proxmox_vm"],
}

Name = Annotated[str, pattern_validator(r"\w[\w.-]*", "a name of letters, digits, _, . and -")]


class StageConfig(Model):
    """One system, on some of its hosts or on all."""

    system: Text | None = None
    """`nodegrid`, `nodegrid.proxies`, `deployd`, `k8s_bringup`, `infralib`, `proxmox_vm` or `rancher`. By default the stage's name."""  # noqa: E501
    hosts: Annotated[Texts, Field(min_length=1)] | None = None
    """Ids or globs. By default, all that have the system's pillar and that no other stage names."""
    after: Texts = []
    """The stages that must have ended well before this one starts."""
    pillar_id: Text | None = None
    """Whose pillar has `deployd:rollout`, `k8s_bringup:run` or `nodegrid:fleet`. By default the master's."""
    accept_keys: bool = False
    """For `rancher`: accept a node's minion key if it is the one inside its VM."""


class EstateConfig(Model):
    """The settings of the `estate` runner, in the pillar of the master's id."""

    stages: dict[Name, StageConfig] = {}
    """By name. Whatever no stage takes comes after all of them."""

    @field_validator("stages", mode="before")
    @classmethod
    def _read(cls, value: Any) -> Any:
        if isinstance(value, list):
            raise ValueError('need a mapping by name, without "- ". The key after gives the order.')
        if not isinstance(value, dict):
            return value
        if len(value) > MOST_STAGES:
            raise ValueError(f"got {len(value)} stages, and the limit is {MOST_STAGES}.")
        return {name: {} if stage is None else stage for name, stage in value.items()}


def check(pillar: Pillar, findings: Diagnostics) -> EstateConfig | None:
    if not (settings := validation.load(EstateConfig, pillar.get(KEY), KEY, findings, None)):
        return None
    for name, stage in settings.stages.items():
        where, system = f"pillar {KEY}:stages:{name}", stage.system or name
        if system not in DEFAULT_ORDER:
            hint = did_you_mean(system, DEFAULT_ORDER)
            findings.error(f"{where}:system", f"need one of {', '.join(DEFAULT_ORDER)}.{hint}")
        elif name in DEFAULT_ORDER and name != system:
            findings.error(where, f"a stage of {system} cannot have the name of another system.")
        elif stage.accept_keys and system != "rancher":
            findings.error(f"{where}:accept_keys", "only a stage of rancher accepts keys.")
        for other in (other for other in stage.after if other not in settings.stages):
            findings.error(
                f"{where}:after", f"there is no stage {other}.{did_you_mean(other, settings.stages)}"
            )
    try:
        TopologicalSorter({name: stage.after for name, stage in settings.stages.items()}).prepare()
    except CycleError as err:
        findings.error(f"pillar {KEY}:stages", f"{' comes before '.join(err.args[1])}, which cannot be.")
    return settings
