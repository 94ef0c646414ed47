"""The model of pillar ``nodegrid:proxies``: the devices for which a host runs a ``salt-proxy``."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from saltext_estate.core.config.diagnostics import format_names
from saltext_estate.core.config.validation import FilePath, Model, pattern_validator, wrap_in_list

_RESERVED_OPTIONS = ("id", "multiprocessing", "proxy")


def _check_not_reserved(options: dict[str, Any]) -> dict[str, Any]:
    reserved = [key for key in _RESERVED_OPTIONS if key in options]
    if reserved:
        raise ValueError(f"{format_names(reserved)} cannot be set here.")
    return options


Id = Annotated[
    str, pattern_validator(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}", "one id, of letters, digits and . _ -")
]
# A Jinja loop over nothing leaves its key empty.
Ids = Annotated[list[Id], BeforeValidator(lambda ids: [] if ids is None else wrap_in_list(ids))]
Options = Annotated[dict[str, Any], AfterValidator(_check_not_reserved)]


class Proxies(Model):
    """The `salt-proxy` services of this host."""

    devices: Ids = Field(default_factory=list)
    """The ids of the devices that get a proxy here."""
    config: Options = Field(default_factory=dict)
    """Salt options for each proxy. By default, it reaches the master as this minion does."""
    device_config: dict[Id, Options] = Field(default_factory=dict)
    """Further Salt options for single proxies, by id."""
    absent: Ids = Field(default_factory=list)
    """The ids whose proxies are stopped and removed. Their keys stay."""
    program: FilePath | None = None
    """The path of `salt-proxy`. By default, the one that came with this minion."""

    @model_validator(mode="after")
    def _check_ids_agree(self) -> Proxies:
        contradictory_ids = sorted(set(self.devices) & set(self.absent))
        if contradictory_ids:
            raise ValueError(f"devices and absent both name {format_names(contradictory_ids)}. Keep one.")
        unknown_ids = sorted(self.device_config.keys() - {*self.devices, *self.absent})
        if unknown_ids:
            raise ValueError(f"device_config names {format_names(unknown_ids)}, which devices does not.")
        return self
