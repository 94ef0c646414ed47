"""The model of pillar ``nodegrid:fleet``."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from saltext_estate.core.config.validation import FilePath, Model, Seconds
from saltext_estate.core.waves.config import Waves

MAX_CONCURRENCY = 256


class FleetConfig(Model):
    """The settings of the `nodegrid` runner, in the pillar of the master's id."""

    concurrency: Annotated[int, Field(ge=1, le=MAX_CONCURRENCY, strict=True)] = 32
    """How many devices the master, and each gateway, works on at once."""
    timeout: Seconds = 1800
    """Seconds for the work on one device, outside waves."""
    backups: FilePath | None = None
    """The git repository of backups. By default `/var/lib/saltext-estate/nodegrid-backups`."""
    apply: Waves | None = None
    """The waves of `nodegrid.apply`. By default there is one, of all devices."""
    upgrade: Waves | None = None
    """The waves of `nodegrid.upgrade`. By default there is one, in batches of 10%."""
