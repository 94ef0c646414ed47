"""Records which scopes a saved plan has finished, so that a rerun resumes and none runs twice."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from saltext_estate.core.providers.stage import Stage
from saltext_estate.core.providers.stage_run import StageResults
from saltext_estate.core.waves.journal import Journal


class PlanJournal:
    """The journal of one stage of one saved plan."""

    def __init__(self, opts: Mapping[str, Any], plan_id: str, stage_name: str) -> None:
        self._journal = Journal(
            Path(opts["cachedir"], "estate", "applies", plan_id, quote(stage_name, safe=""))
        )
        self.finished: set[tuple[str, ...]] = {  # each is a host and a scope
            tuple(pair)
            for entry in self._journal.earlier_entries
            if entry.get("event") == "finished"
            for pair in entry["scopes"]
        }

    def _add(self, event: str, scopes: Iterable[tuple[str, str]]) -> None:
        scopes = list(scopes)
        if scopes:
            self._journal.add(event, scopes=scopes)

    def record_start(self, stage: Stage) -> None:
        """Record that work on the stage's scopes starts."""
        self._journal.begin("estate.apply")
        self._add("started", ((host, scope) for host, scopes in stage.scopes.items() for scope in scopes))

    def record_results(self, results: StageResults) -> None:
        """Record the scopes that have succeeded."""
        self._add(
            "finished",
            (
                (host, scope)
                for host, by_scope in results.items()
                for scope, result in by_scope.items()
                if result.ok
            ),
        )
