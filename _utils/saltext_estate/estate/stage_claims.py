"""Keeps applies, stages and ``estate.forget`` from working on the same thing at once."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path

from saltext_estate.core.providers.discovery import find_provider
from saltext_estate.core.providers.stage import Snapshot, Stage
from saltext_estate.core.waves import claims


def claim_stages(stages: Iterable[Stage], snapshot: Snapshot, holder: str) -> AbstractContextManager[None]:
    """Return a block in which no other ``estate.apply`` can start these stages."""
    names = [f"the stage {stage.name}" for stage in stages]
    return claims.claim(Path(snapshot.opts["cachedir"], "estate", "claims"), names, holder)


def claim_hosts(
    stages: Iterable[Stage], snapshot: Snapshot, holder: str, other_names: Iterable[str] = ()
) -> AbstractContextManager[None]:
    """Return a block in which no other stage can use the hosts of these stages, or ``other_names``."""
    hosts = [host for stage in stages for host in find_provider(stage.system).claimed_hosts(stage, snapshot)]
    return claims.claim(Path(snapshot.opts["cachedir"], "estate", "turns"), [*hosts, *other_names], holder)
