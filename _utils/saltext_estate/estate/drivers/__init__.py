"""For each system, a driver that takes a stage through that system's own runner."""

from __future__ import annotations

import importlib

from saltext_estate.core.errors import EstateError
from saltext_estate.estate.pillar_snapshot import PillarSnapshot
from saltext_estate.estate.stages import Stage

from .base import Driver


def of(census: PillarSnapshot, stage: Stage) -> Driver:
    """Only the systems in use are imported, since the master may lack the others' libraries."""
    try:
        module = importlib.import_module(f".{stage.system.replace('.', '_')}", __package__)
    except ImportError as err:
        raise EstateError(
            f"The master needs the Python package {err.name} for {stage.system}. "
            f"Install saltext-estate[{stage.system}] with salt-pip."
        ) from None
    driver: Driver = module.DRIVER(census, stage)
    return driver
