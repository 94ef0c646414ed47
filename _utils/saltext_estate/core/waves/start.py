"""Starts a run from a runner's arguments."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .. import config, progress
from ..results import Report
from .config import Waves
from .run import Run, Work


def run(
    opts: Mapping[str, Any],
    runner: str,
    scope: str,
    settings: Waves,
    hosts: Mapping[str, list[str]],
    work: Work,
    *,
    approve: Any,
    test: Any,
) -> Report:
    approved, dry = (
        config.argument("approve", config.names, approve),
        config.argument("test", config.flag, test),
    )
    with progress.told(opts, runner) as tell:
        waves = Run(runner, scope, Path(opts["cachedir"]), settings, hosts, work, tell)
        return waves.preview() if dry else waves.carry_out(approved)
