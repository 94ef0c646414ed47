"""Pillar ``nodegrid:proxies``: the devices for which a host runs a ``salt-proxy``."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.config.validation import FilePath, Model, pattern_validator, wrap_in_list

_FIXED = ("id", "multiprocessing", "proxy")


def _free(options: dict[str, Any]) -> dict[str, Any]:
    if fixed := [key for key in _FIXED if key in options]:
        raise ValueError(f"{format_names(fixed)} cannot be set here.")
    return options


Id = Annotated[
    str, pattern_validator(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}", "one id, of letters, digits and . _ -")
]
# A Jinja loop over nothing leaves its key empty.
Ids = Annotated[list[Id], BeforeValidator(lambda given: [] if given is None else wrap_in_list(given))]
Options = Annotated[dict[str, Any], AfterValidator(_free)]


class Proxies(Model):
    """The `salt-proxy` services of this host."""

    devices: Ids = Field(default_factory=list)
    """The ids of the devices that get a proxy here."""
    config: Options = Field(default_factory=dict)
    """Salt options for each proxy. By default, it reaches the master as this minion does."""
    device_config: dict[Id, Options] = Field(default_factory=dict)
    """Further options, by id."""
    absent: Ids = Field(default_factory=list)
    """The ids whose proxies are stopped and removed. Their keys stay."""
    program: FilePath | None = None
    """`salt-proxy`. By default, the one that came with this minion."""

    @model_validator(mode="after")
    def _consistent(self) -> Proxies:
        if both := sorted(set(self.devices) & set(self.absent)):
            raise ValueError(f"devices and absent both name {format_names(both)}. Keep one.")
        if stray := sorted(self.device_config.keys() - {*self.devices, *self.absent}):
            raise ValueError(f"device_config names {format_names(stray)}, which devices does not.")
        return self
