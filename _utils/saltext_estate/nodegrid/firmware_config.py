"""The model of pillar ``nodegrid:firmware``."""

from __future__ import annotations

from ..core.config import Model


class Firmware(Model):
    """The firmware that the device should run."""
