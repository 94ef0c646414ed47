"""
The model of pillar ``nodegrid:ports``, for the pillar reference, the JSON Schema and the source check.

``desired.py`` reads the ports, since most keys of a port are the device's own fields.
"""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import ConfigDict, Field, SkipValidation

from saltext_estate.core.config.validation import Model, Text, Texts
from saltext_estate.nodegrid.console.config import ConsoleConfig
from saltext_estate.nodegrid.settings.text.lists import PHYSICAL_PORT_PATTERN

from .names import NAME_PATTERN


class PortConfig(Model):
    """One port. Any other key is a field of the port on the device, such as `baud_rate` or `data_logging`."""

    model_config = ConfigDict(extra="allow")

    name: Text | None = Field(default=None, json_schema_extra={"pattern": f"^{NAME_PATTERN}$"})
    """The port's name, usually that of the equipment on it. It must be unique on the unit."""
    groups: Texts | dict[str, dict[str, Any]] | None = None
    """The groups that get a read-write session, or by group the fields of its grant, such as `session`."""
    console: ConsoleConfig | None = None
    """Overrides `nodegrid:console` for this port."""


Ports = Annotated[
    dict[str, PortConfig],
    SkipValidation,
    Field(json_schema_extra={"propertyNames": {"pattern": f"^{PHYSICAL_PORT_PATTERN}$"}}),
]


def device_field_at(path: tuple[Any, ...]) -> Any:
    """Return the field of a port or of a grant that the pillar path leads to, or None for any other path."""
    match path:
        case ("nodegrid", "ports", _, "groups", str(), name, *_):
            return name
        case ("nodegrid", "ports", _, name, *_) if name not in PortConfig.model_fields:
            return name
    return None
