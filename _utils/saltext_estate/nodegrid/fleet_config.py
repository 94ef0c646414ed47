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
    """Devices at once, on the master and on each gateway. Unless it is set, reads may take up to 256."""
    timeout: Seconds = 1800
    """The time limit for one device, in seconds. Waves have a `timeout` of their own."""
    backups: FilePath | None = None
    """The path of the git repository for backups. By default `/var/lib/saltext-estate/nodegrid-backups`."""
    apply: Waves | None = None
    """The waves of `nodegrid.apply`. By default, all devices are changed in one batch."""
    upgrade: Waves | None = None
    """The waves of `nodegrid.upgrade`. By default, batches of 10%, with a `timeout` that fits a flash."""

    @property
    def max_concurrency(self) -> int:
        """The most devices that a task which only reads may take at once."""
        return self.concurrency if "concurrency" in self.model_fields_set else MAX_CONCURRENCY
